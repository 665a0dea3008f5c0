#include "driver/stages.h"

#include <gmock/gmock.h>

#include "driver/verify.h"
#include "driver/verify_stages.h"
#include "graph/networks.h"
#include "import/import.h"
#include "lower/conv.h"
#include "schedule/schedule.h"

namespace convmill {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Compilation two_convolutions(const std::string& target, int64_t channels = 3) {
  graph::Network net;
  const graph::ValueId first = net.conv(net.input({1, 12, 12, channels}), channels, 3, "first");
  return compile(net.finish({net.conv(first, 5, 1, "second")}), {.target = target});
}

std::string wrong_stage(const Compilation& compilation) {
  return first_wrong_stage(compilation, random_inputs(compilation.optimized, 0)).value_or("");
}

TEST(Stages, EveryTargetsLoopsAgreeWithTheReference) {
  const graph::Graph model = import_model(CONVMILL_ROOT "/examples/shapes/shapes.tflite");
  for (const Target& target : all_targets())
    EXPECT_EQ(wrong_stage(compile(model, {.target = target.name})), "") << target.name;
  const Compilation in_bands = compile(model, {.target = "cortex-m4", .for_target = {.optimize = Optimize::ram}});
  EXPECT_THAT(in_bands.program.chains, Not(testing::IsEmpty()));
  EXPECT_EQ(wrong_stage(in_bands), "");
}

/// Splits the filters by 3, and then forgets the shorter last tile.
Scheduled without_its_tail(const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  const ConvLoops loops;
  const ir::Var tile{"tile"};
  lowered.kernel =
      ir::Schedule{lowered.kernel}.split(loops.k, tile, loops.k, 3).reorder({tile, loops.n, loops.y, loops.x}).kernel();
  lowered.kernel.body.at(0).as<ir::For>()->extent = ConvShape::of(graph, layer.head()).out_channels / 3;
  return lowered;
}

TEST(Stages, ABrokenScheduleIsNamed) {
  Target target = target_named("c");
  target.strategies.push_back({"threes", is_conv, without_its_tail});
  EXPECT_THAT(wrong_stage(compile(two_convolutions("c").imported, target, {})),
              HasSubstr("layer 1 (second): the schedule of the strategy 'threes' differs from its plain loops"));
}

TEST(Stages, ABrokenLoweringIsNamed) {
  Compilation compilation = two_convolutions("x86-avx2");
  ir::Kernel& kernel = compilation.program.steps[1].kernel;
  kernel.body.clear();
  kernel.plain = nullptr;
  EXPECT_THAT(wrong_stage(compilation), HasSubstr("layer 1 (second): its plain loops differ from the reference"));
}

TEST(Stages, ShowWhatTheStrategyReallyDid) {
  const Compilation compilation = two_convolutions("x86-avx2", 64);
  const Step &winograd = compilation.program.steps[0], &direct = compilation.program.steps[1];
  EXPECT_THAT(show(winograd, Stage::loops), AllOf(HasSubstr("for point <"), Not(HasSubstr("avx2."))));
  EXPECT_THAT(show(winograd, Stage::schedule), testing::StartsWith("strategy winograd\n  split("));
  EXPECT_THAT(show(direct, Stage::schedule), AllOf(HasSubstr("  pack(kernel, ["), HasSubstr("  vectorize(lane)\n")));
  EXPECT_THROW(show(compilation, Stage::threads), UsageError);
  EXPECT_THAT(show(two_convolutions("cuda-sm80"), Stage::threads), HasSubstr(" threads\nkernel "));
}

}  // namespace
}  // namespace convmill
