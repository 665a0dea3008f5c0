#include <gmock/gmock.h>

#include "ir/parse.h"
#include "schedule/schedule.h"

namespace convmill::ir {
namespace {

constexpr const char* row_sums = R"(kernel row_sums(x: int32[4, 6], y: int32[4]) {
  for i < 4 { y[i] = 0 for j < 6 { y[i] += x[i, j] } for none < 3 { y[i] += 0 } }
})";

template <class Failure>
void expect_failure(const std::function<void(Schedule&)>& primitives, const std::string& message) {
  Schedule s{parse_kernel(row_sums)};
  EXPECT_THAT([&] { primitives(s); }, testing::ThrowsMessage<Failure>(testing::HasSubstr(message)));
}

TEST(Names, AnUnknownLoopIsABug) {
  const Var row{"i"}, column{"j"}, typo{"ii"}, made{"made"};
  const auto extent_of_typo = [&](const SiteNest& nest) -> std::shared_ptr<const Instruction> {
    nest.extent(typo);
    return nullptr;
  };
  const std::vector<std::function<void(Schedule&)>> mistakes{
      [&](Schedule& s) { s.partition(typo); },
      [&](Schedule& s) { s.partition({column, typo}); },
      [&](Schedule& s) { s.unroll({column, typo}); },
      [&](Schedule& s) { s.reorder({typo, row}); },
      [&](Schedule& s) { s.fuse(row, typo, made); },
      [&](Schedule& s) { s.prove_parallel({typo}); },
      [&](Schedule& s) { s.split_sum(row, typo, "parts"); },
      [&](Schedule& s) { s.pack("x", {row, typo}, {.name = "packed"}); },
      [&](Schedule& s) { s.gather("x", row, {{typo}}, {.name = "tile"}); },
      [&](Schedule& s) { s.scatter("y", row, {{typo}}, {.name = "tile"}); },
      [&](Schedule& s) { s.tensorize(row, extent_of_typo); }};
  for (const auto& mistake : mistakes)
    expect_failure<InternalError>(mistake, "there is no loop ii; the loops are i, j, none");
  expect_failure<InternalError>([&](Schedule& s) { s.split(column, made, typo, 2).unroll({column}); }, "no loop j;");
}

TEST(Names, AnUnknownBufferIsABug) {
  const Var row{"i"}, made{"made"};
  const std::vector<std::function<void(Schedule&)>> mistakes{
      [&](Schedule& s) { s.stage("z", row, {.name = "copy"}); }, [&](Schedule& s) { s.place("z", arena_memory); },
      [&](Schedule& s) { s.narrow_sum("z"); }, [&](Schedule& s) { s.preload("z", row); },
      [&](Schedule& s) { s.split(row, row, made, 3, Tail::overrun, "z"); }};
  for (const auto& mistake : mistakes) expect_failure<InternalError>(mistake, " z; the buffers are x, y");
}

TEST(Names, ALoopThatWasSimplifiedAwayIsRefused) {
  expect_failure<ScheduleError>([](Schedule& s) { s.unroll({Var{"none"}}); }, "nothing is left of the loop none");
}

TEST(Names, ACopyComesWithItsLoops) {
  Schedule s{parse_kernel(row_sums)};
  const Staged row = s.stage("x", Var{"i"}, {.name = "row"});
  EXPECT_EQ(s.buffer(row.buffer)->shape, (Shape{1, 6}));
  EXPECT_EQ(loop_vars(s.kernel().body), (std::vector<Var>{{"i"}, row.loops.at(0), row.loops.at(1), {"j"}}));
}

}  // namespace
}  // namespace convmill::ir
