// A whole target for a new vector CPU, as a table. docs/extending.md goes through it.

#include <fmt/core.h>

#include "driver/host.h"
#include "driver/verify.h"
#include "import/import.h"
#include "targets/cpu/generic.h"
#include "targets/cpu/strategies.h"

namespace convmill {
namespace {

/// Each lane adds two products of int16. On a real CPU this would be its own intrinsic.
constexpr const char* dot_pairs =
    R"(static inline @ints @dot_pairs(@ints sum, const int16_t *pixel, const int16_t *weights, int count) {
  for (int k = 0; k < count; ++k) sum[k] += pixel[0] * weights[2 * k] + pixel[1] * weights[2 * k + 1];
  return sum;
})";

std::optional<cpu::Text> spell(const cpu::Isa& isa, const cpu::VectorOp& op) {
  if (op.kind == cpu::VectorOp::Kind::dot && op.dot.data == DType::int16) {
    return cpu::Text{
        .code = cpu::for_each_register(op.count, "$sum# = @dot_pairs($sum#, $pixel, $weights + 2 * %o, %n);"),
        .helpers = {dot_pairs},
        .mnemonic = "dot_pairs"};
  }
  return cpu::generic_text(isa, op);
}

const cpu::Isa& vec4() {
  static const cpu::Isa isa = cpu::with_instructions(
      {.name = "vec4",
       .lanes = 4,
       .registers = 16,
       .memory = cpu::generic_memory,
       .dots = {{.data = DType::float32, .weights = DType::float32},
                {.data = DType::int16, .weights = DType::int16, .depth = 2}},
       .core = {.l1_bytes = 20 << 10, .l2_bytes = 160 << 10, .fetch_cycles = 1, .most_pixels = 6}},
      spell);
  return isa;
}

Target vec4_target(const TargetOptions& options) {
  Target target = cpu::vector_target(vec4(), options);
  target.summary = "any CPU, with the vectors of gcc or clang";
  target.dialect = cpu::generic_dialect(vec4(), "", {"-O2"});
  target.runner = OnHost{};
  target.configured = vec4_target;
  return target;
}

/// Compiles a model, and does what `convmill verify` does.
int try_out(const char* file) {
  const Compilation compilation = compile(import_model(file), vec4_target({}), {});
  for (const Step& step : compilation.program.steps)
    if (step.macs > 0) fmt::print("{}: {}\n", step.name, step.fallback ? *step.fallback : mnemonics(step.kernel).at(0));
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
