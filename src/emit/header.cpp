#include "emit/header.h"

#include <fmt/format.h>

#include "emit/c_kernel.h"
#include "emit/status.h"
#include "support/text.h"

namespace convmill {
namespace {

constexpr const char* status_declaration = R"(
/* Waits for the stream, and says how the last run with this arena went: 0, a cudaError_t, or one of the errors above,
   after which the outputs may hold anything. */
int @status(const void *arena, cudaStream_t stream);
)";

constexpr const char* reset_declaration =
    R"(/* Starts a stream. Its state has @STATE_SIZE bytes, at a multiple of @ARENA_ALIGN, and lasts from each run to the
   next. Streams may share an arena. */
void @reset(void *state);

)";

constexpr std::string_view batch_declaration = R"(
/* The same for a batch of any size. The samples of a tensor follow each other, and the macros above describe one.{} */
{};
)";

std::string port_macros(const Program& program, size_t index) {
  const ProgramPort& port = program.ports[index];
  std::string text = fmt::format("\n/* {}: {} */\n", program.port_name(index), identifier(port.name));
  const auto define = [&](std::string_view suffix, const auto& value) {
    text += fmt::format("#define @{}_{} {}\n", upper_case(program.port_name(index)), suffix, value);
  };
  define("SIZE", element_count(port.type.shape));
  define("BYTES", port.type.bytes());
  define("RANK", port.type.shape.size());
  if (!port.type.shape.empty()) define("SHAPE", fmt::format("{{{}}}", fmt::join(port.type.shape, ", ")));
  if (port.type.quantization) {
    Prelude unused;
    define("SCALE", c_literal(port.type.scale(), unused));
    define("ZERO_POINT", fmt::format("({})", port.type.zero_point()));
  }
  if (index >= program.input_count && program.row_counts.contains(index - program.input_count))
    text += fmt::format("/* output{} says how many of its rows are valid. */\n",
                        program.row_counts.at(index - program.input_count));
  if (port.offset) define("OFFSET", *port.offset);
  return text;
}

}  // namespace

std::string run_signature(const Program& program, std::string_view function, std::string parameters) {
  for (size_t k = 0; k < program.ports.size(); ++k) parameters += program.port_declaration(k) + ", ";
  return fmt::format("int {}_{}({}{}{})", program.name, function, parameters, program.memories("void *"),
                     program.dialect.is_cuda ? ", cudaStream_t stream" : "");
}

std::string c_header(const Program& program) {
  const bool is_cuda = program.dialect.is_cuda;
  std::string ports, shared, batch;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    ports += port_macros(program, k);
    if (!program.ports[k].is_batched) shared += fmt::format("\n   One {} serves all samples.", program.port_name(k));
  }
  if (program.runs_batches())
    batch = fmt::format(batch_declaration, shared, run_signature(program, "run_batch", "size_t count, "));
  const std::string text = fmt::format(
      R"(/* {name}, compiled by convmill for the target {target}. */
#ifndef @H
#define @H

{runtime}#include <stdint.h>

#define @ARENA_SIZE {size}
#define @ARENA_ALIGN {align}
{state}#define @LAYER_COUNT {layers}

{statuses}{ports}
#ifdef __cplusplus
extern "C" {{
#endif

{load}{reset}/* {action} The arena has @ARENA_SIZE bytes, which may hold anything, at a multiple of
   @ARENA_ALIGN. {rule} */
{signature};
{batch}{wait}
#ifdef __cplusplus
}}
#endif

#endif
)",
      fmt::arg("name", program.name), fmt::arg("target", program.target), fmt::arg("size", program.arena_bytes),
      fmt::arg("align", program.arena_align), fmt::arg("layers", program.steps.size()), fmt::arg("ports", ports),
      fmt::arg("rule", program.ports.back().offset
                           ? "Pass the arena plus its offset for each tensor; the inputs are overwritten."
                           : "No output may overlap another argument."),
      fmt::arg("runtime", is_cuda         ? "#include <cuda_runtime_api.h>\n"
                          : batch.empty() ? ""
                                          : "#include <stddef.h>\n"),
      fmt::arg("batch", batch),
      fmt::arg("load", is_cuda ? "/* Readies the current GPU and copies the weights to it. Returns 0, or a "
                                 "cudaError_t. */\nint @load(void);\n\n"
                               : ""),
      fmt::arg("action", is_cuda ? "Launches the model in the stream, and returns 0 or a cudaError_t. All pointers are "
                                   "the GPU's, at multiples\n   of 16."
                                 : "Runs the model and returns 0, or one of the errors above, after which the outputs "
                                   "may hold\n   anything."),
      fmt::arg("state", program.state_bytes > 0 ? fmt::format("#define @STATE_SIZE {}\n", program.state_bytes) : ""),
      fmt::arg("reset", program.state_bytes > 0 ? reset_declaration : ""), fmt::arg("statuses", status_macros()),
      fmt::arg("wait", is_cuda && !possible_failures(program).empty() ? status_declaration : ""),
      fmt::arg("signature", run_signature(program)));
  return with_prefix(text, program.name);
}

}  // namespace convmill
