// These tests start no C compiler and no emulator, so they are quick enough to run under the sanitizers too.

#include <gmock/gmock.h>

#include <sstream>

#include "driver/verify.h"
#include "driver/verify_stages.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "support/error.h"
#include "support/text.h"
#include "targets/cpu/generic.h"

namespace convmill {
namespace {

/// Has a layer for each of the usual strategies, with borders and with channels that fill no whole vector.
graph::Graph small_network(const graph::Element& element) {
  using namespace graph;
  Network net{1, element};
  const Slide same{.pad_before = 1, .pad_after = 1}, halving{.stride = 2};
  const ValueId stem = net.add(Clamp{.low = 0}, {net.conv(net.input({1, 6, 5, 3}), 9, 3)});
  const ValueId depthwise =
      net.add(Conv2d{.rows = same, .columns = same, .groups = 9}, {stem, net.constant({9, 3, 3, 1})});
  const ValueId residual = net.add(Binary{}, {stem, net.conv(depthwise, 9)});
  const ValueId pooled = net.add(Pool2d{.height = 2, .width = 2, .rows = halving, .columns = halving}, {residual});
  return net.finish({net.add(Mean{{1, 2}}, {pooled})});
}

void expect_every_stage_works(const graph::Graph& model, const CompileOptions& options) {
  const Compilation compilation = compile(model, options);
  EXPECT_EQ(first_wrong_stage(compilation, random_inputs(model, 0)), std::nullopt);
  std::ostringstream files;
  for (const OutputFile& file : make_package(compilation.program).files) file.write(files);
  EXPECT_THAT(files.str(), testing::HasSubstr(compilation.program.steps.at(0).kernel.name));
}

class EachTarget : public testing::TestWithParam<size_t> {
 protected:
  const std::string name_ = all_targets()[GetParam()].name;
  const graph::Element bytes_ = graph::quantized(DType::int8, 0.05F, -9);
};

TEST_P(EachTarget, SchedulesAndEmitsASmallNetwork) {
  expect_every_stage_works(small_network({}), {.target = name_});
  expect_every_stage_works(small_network(bytes_), {.target = name_});
}

TEST_P(EachTarget, SchedulesAndEmitsARandomGraphInTheLeastRam) {
  expect_every_stage_works(graph::random_network(GetParam(), bytes_).graph,
                           {.target = name_, .for_target = {.optimize = Optimize::ram}});
}

INSTANTIATE_TEST_SUITE_P(Targets, EachTarget, testing::Range(size_t{0}, all_targets().size()),
                         [](const auto& each) { return identifier(all_targets()[each.param].name); });

TEST(InstructionSet, MustHaveATextForEachDotInItsTable) {
  const cpu::Isa table{.name = "new",
                       .lanes = 4,
                       .registers = 16,
                       .memory = cpu::generic_memory,
                       .dots = {{.data = DType::float32, .weights = DType::float32},
                                {.data = DType::uint8, .weights = DType::int8, .depth = 4}}};
  EXPECT_THAT([&] { with_instructions(table, cpu::generic_text); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr("new lists a dot of 4 uint8 values")));
}

}  // namespace
}  // namespace convmill
