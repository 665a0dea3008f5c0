#include <gmock/gmock.h>

#include "ir/interpret.h"
#include "ir/print.h"
#include "schedule/schedule.h"

namespace convmill::ir {
namespace {

using testing::HasSubstr;

/// y[f] = the sum over t of x[t] * w[f, t], with constant weights.
struct SmallDense {
  const Var f{"f"}, t{"t"};
  const Buffer x = make_buffer("x", DType::int8, {6}), y = make_buffer("y", DType::int32, {2});
  const Buffer w = make_constant("w", Array::of(DType::int8, {2, 4}, {1, -2, 3, 4, 50, 60, -70, 80}));
  const Kernel kernel{
      "dense",
      {x, w, y},
      {For{
          f,
          2,
          {Store{{y, {f}}, 0},
           For{t,
               4,
               {Reduce{
                   Op::add, {y, {f}}, cast(DType::int32, load({x, {t}})) * cast(DType::int32, load({w, {f, t}}))}}}}}}};

  static Array run(const Kernel& scheduled) {
    Array result{DType::int32, {2}};
    interpret(scheduled.body, {{"x", Array::of(DType::int8, {6}, {1, 10, 100, -1, 7, 7})}, {"y", result}});
    return result;
  }
  const Array expected = Array::of(DType::int32, {2}, {277, -6430});
};

TEST(Encode, ChecksEveryElementOfTheTable) {
  const SmallDense dense;
  // The table has the weights transposed, plus 128.
  const Operand x = operand(Role::in, "x", DType::int8, {4}), table = operand(Role::in, "table", DType::uint8, {4, 2}),
                out = operand(Role::out, "out", DType::int32, {2});
  const Var a{"a"}, b{"b"};
  const Reduce step{Op::add, out.at(a), cast(DType::int32, x(b)) * (cast(DType::int32, table(b, a)) - 128)};
  const auto dot = std::make_shared<const Instruction>(Instruction{
      .name = "dot", .operands = {x, table, out}, .meaning = {For{a, 2, {Store{out.at(a), 0}, For{b, 4, {step}}}}}});
  const auto encoded = [&](int64_t fault) {
    const auto encoder = [&](const SiteNest& nest) {
      std::vector<int64_t> bytes;
      for (int64_t at = 0; at < 8; ++at) bytes.push_back(nest.weights(dense.f)(at % 2, at / 2) + 128);
      bytes.back() += fault;
      return bytes;
    };
    return Schedule{dense.kernel}.encode(dense.f, [&](const SiteNest&) { return Encoding{dot, encoder}; }).kernel();
  };
  EXPECT_EQ(SmallDense::run(encoded(0)), dense.expected);
  EXPECT_EQ(encoded(0).parameters.back()->data,
            Array::of(DType::uint8, {1, 8}, {129, 178, 126, 188, 131, 58, 132, 208}));
  EXPECT_THROW(encoded(1), ScheduleError);
}

TEST(Linearize, GivesZerosToWhatTheWalkMeetsAgainOrDoesNotNeed) {
  const SmallDense dense;
  const Var v{"v"}, lane{"lane"};
  const auto walked = [&](const Expr& offset) {
    return Schedule{dense.kernel}.linearize(dense.t, {{v, lane}, {2, 3}, offset}, "packed").kernel();
  };
  EXPECT_EQ(walked(v + lane).parameters.back()->data,
            Array::of(DType::int32, {2, 2, 3}, {1, -2, 3, 0, 0, 4, 50, 60, -70, 0, 0, 80}));
  EXPECT_EQ(SmallDense::run(walked(v * 3 + lane)), dense.expected);
  EXPECT_THAT([&] { walked(lane); }, testing::ThrowsMessage<ScheduleError>(HasSubstr("misses an element")));
  EXPECT_THAT([&] { walked(v * 4 + lane); }, testing::ThrowsMessage<ScheduleError>(HasSubstr("leaves x")));
}

TEST(Preload, CopiesTheRowThatAnIterationReads) {
  const SmallDense dense;
  Schedule s{dense.kernel};
  s.preload("w", dense.f);
  const Kernel& kernel = s.kernel();
  EXPECT_THAT(to_string(kernel), HasSubstr("near_w[preload1] = w[f, preload1]"));
  EXPECT_EQ(SmallDense::run(kernel), dense.expected);
  const Var all{"all"};
  EXPECT_THROW(Schedule{dense.kernel}.split(dense.f, all, dense.f, 2).preload("w", all), ScheduleError);
}

TEST(Tabulate, LooksUpAFunctionOfAByteAndAChannel) {
  const Var p{"p"}, c{"c"};
  const Buffer x = make_buffer("x", DType::int8, {128, 2}), y = make_buffer("y", DType::int32, {128, 2});
  const Buffer slopes = make_constant("slopes", Array::of(DType::int32, {2}, {3, -5}));
  const Expr value = max(cast(DType::int32, load({x, {p, c}})) * load({slopes, {c}}) + 1, -100) / 7;
  const Kernel plain{"prelu", {x, slopes, y}, nest({{p, c}}, x->shape, {Store{{y, {p, c}}, value}})};
  Array bytes{DType::int8, x->shape};
  for (int64_t at = 0; at < bytes.size(); ++at) bytes.set_integer(at, at);
  const auto results = [&](const Kernel& kernel) {
    Array array{DType::int32, y->shape};
    interpret(kernel.body, {{"x", bytes}, {"y", array}});
    return array;
  };
  for (const bool loads_starts : {false, true}) {
    const Kernel tabled = Schedule{plain}.tabulate({3, 512, loads_starts}).kernel();
    EXPECT_EQ(tabled.parameters.back()->bytes(), 512);
    EXPECT_EQ(results(tabled), results(plain));
  }
  EXPECT_EQ(to_string(Schedule{plain}.tabulate({3, 511}).kernel()), to_string(plain));
}

TEST(Compress, TakesTheSmallestFormThatChangesNoValue) {
  const auto stored_as = [](const std::function<double(int)>& value) {
    const Var row{"row"}, at{"at"};
    Array weights{DType::float32, {2, 20}}, copy{DType::float32, {2, 20}};
    for (int index = 0; index < 40; ++index) weights.set_real(index, value(index));
    const Buffer w = make_constant("w", weights), y = make_buffer("y", DType::float32, w->shape);
    Schedule s{{"copy", {w, y}, nest({{row, at}}, w->shape, {Store{{y, {row, at}}, load({w, {row, at}})}})}};
    interpret(s.compress("w", {0}).kernel().body, {{"y", copy}});
    EXPECT_EQ(copy, weights);
    return s.buffer("w")->dtype;
  };
  EXPECT_EQ(
      stored_as([](int index) { return static_cast<float>(127 - index % 20 * 11) * (index < 20 ? 0.0137F : 0.91F); }),
      DType::int8);
  EXPECT_EQ(stored_as([](int index) { return round_to(DType::float16, 1.0 / (index + 3)); }), DType::float16);
  EXPECT_EQ(stored_as([](int index) { return 1.0 / (index + 3); }), DType::float32);
}

}  // namespace
}  // namespace convmill::ir
