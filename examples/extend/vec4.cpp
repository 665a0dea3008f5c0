// A whole target, for the vector extension of gcc and clang. docs/extending.md goes through it.

#include <fmt/core.h>

#include "driver/host.h"
#include "driver/verify.h"
#include "import/import.h"
#include "lower/conv.h"
#include "schedule/schedule.h"

namespace convmill {
namespace {

using namespace ir;

constexpr int64_t lanes = 4;

/// Each lane adds the product of one pixel and its own weight.
Instruction multiply_add() {
  const Operand sum = operand(Role::inout, "sum", DType::float32, {lanes});
  const Operand pixel = operand(Role::in, "pixel", DType::float32, {});
  const Operand weights = operand(Role::in, "weights", DType::float32, {lanes});
  const Var lane{"lane"};
  return {.name = "vec4.multiply_add",
          .mnemonic = "vec4",
          .operands = {sum, pixel, weights},
          .meaning = {For{lane, lanes, {Reduce{Op::add, sum.at(lane), pixel() * weights(lane)}}}},
          .text = "*(@vec4 *)$sum += $pixel * *(const @vec4 *)$weights;",
          .helpers = {"typedef float @vec4 __attribute__((vector_size(16), aligned(4), may_alias));"}};
}

const std::vector<Instruction> instructions{multiply_add()};

/// Four output channels lie along the lanes, and their weights side by side.
Lowered schedule_conv(const graph::Graph& graph, const graph::Layer& layer) {
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Var lane{"lane"};
  Lowered lowered = lower(graph, layer);
  lowered.kernel = Schedule{lowered.kernel}
                       .split(k, k, lane, lanes, Tail::refuse)
                       .pack("kernel", {k, ry, rx, c, lane}, {"weights"})
                       .reorder({ry, rx, c, lane})
                       .tensorize({lane, c}, instructions)
                       .kernel();
  return lowered;
}

Target vec4_target() {
  return {.name = "vec4",
          .summary = "any CPU, with the vectors of gcc or clang",
          .dialect = {.cflags = {"-O2"}},
          .instructions = instructions,
          .strategies = {{"lanes", is_conv, schedule_conv}}};
}

/// Compiles a model, and does what `convmill verify` does.
int try_out(const char* file) {
  const Compilation compilation = compile(import_model(file), vec4_target(), {});
  for (const Step& step : compilation.program.steps)
    if (step.macs > 0) fmt::print("{}: {}\n", step.name, step.fallback.value_or("tensorized"));
  const std::vector<Array> inputs = random_inputs(compilation.optimized, 0);
  const auto found = first_difference(compilation, inputs, HostBuild{compilation}.trace(inputs));
  fmt::print("{}\n", found.value_or("every layer agrees with the reference"));
  return found ? 1 : 0;
}

}  // namespace
}  // namespace convmill

int main(int argc, char** argv) try {
  return convmill::try_out(argc > 1 ? argv[1] : "examples/shapes/shapes.onnx");
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
