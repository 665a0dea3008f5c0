#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "emit/c_kernel.h"
#include "targets/wasm/wasm.h"

namespace convmill::wasm {
namespace {

std::string_view typed_array(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return "Uint8Array";
    case DType::int8: return "Int8Array";
    case DType::int16: return "Int16Array";
    case DType::int32: return "Int32Array";
    case DType::int64: return "BigInt64Array";
    case DType::float16:
    case DType::bfloat16: return "Uint16Array";
    case DType::float32: return "Float32Array";
    default: return "Float64Array";
  }
}

constexpr std::string_view module_format =
    R"(// {name}, compiled by convmill for the target {target}. Build the code that it loads with
//   clang {flags} {name}.c{weights} -o {name}.wasm

// Each tensor's `offset` counts from the start of the arena.
export const inputs = [
{inputs}];
export const outputs = [
{outputs}];

async function read(source) {{
  if (!(source instanceof URL) && typeof source !== 'string') return source;
  if (source.protocol === 'file:') return (await import('node:fs/promises')).readFile(source);
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot load ${{source}}: status ${{response.status}}`);
  return response.arrayBuffer();
}}

// `source` is the URL of {name}.wasm, or its bytes. Gives a function that takes a typed array for each input, and
// returns a list with a new typed array for each output.
export async function load(source = new URL('{name}.wasm', import.meta.url)) {{
  const code = (await WebAssembly.instantiate(await read(source))).instance.exports;
  const arena = Math.ceil(code.__heap_base.value / {align}) * {align};
  code.memory.grow(Math.max(0, Math.ceil((arena + {bytes} - code.memory.buffer.byteLength) / 65536)));
  const view = (tensor) => new tensor.type(code.memory.buffer, arena + tensor.offset, tensor.length);
  return (...given) => {{
    if (given.length !== inputs.length) throw new TypeError(`{name} takes ${{inputs.length}} inputs, not ${{given.length}}`);
    inputs.forEach((tensor, k) => {{
      const isClamped = tensor.type === Uint8Array && given[k] instanceof Uint8ClampedArray;
      if (!(given[k] instanceof tensor.type || isClamped) || given[k].length !== tensor.length)
        throw new TypeError(`the input ${{tensor.name}} must be a ${{tensor.type.name}} of ${{tensor.length}} values`);
      view(tensor).set(given[k]);
    }});
    const status = code.{name}_run(...[...inputs, ...outputs].map((tensor) => arena + tensor.offset), arena);
    if (status !== 0) throw new RangeError(`{name}_run returned ${{status}}, which {name}.h explains`);
    return outputs.map((tensor) => view(tensor).slice());
  }};
}}
)";

}  // namespace

std::string module_text(const Program& program) {
  std::string inputs, outputs;
  int64_t end = program.arena_bytes;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const auto& [name, type, in_arena, is_batched] = program.ports[k];
    const int64_t offset = in_arena.value_or(round_up(end, program.arena_align));
    end = std::max(end, offset + type.bytes());
    (k < program.input_count ? inputs : outputs) += fmt::format(
        "  {{name: {}, type: {}, shape: [{}], length: {}, offset: {}{}}},\n",
        nlohmann::json(name).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace), typed_array(type.dtype),
        fmt::join(type.shape, ", "), element_count(type.shape), offset,
        type.quantization ? fmt::format(", scale: {}, zeroPoint: {}", double{type.scale()}, type.zero_point()) : "");
  }
  const std::string flags =
      fmt::format("{} {}", fmt::join(program.dialect.cflags, " "), fmt::join(program.dialect.ldflags, " "));
  return fmt::format(module_format, fmt::arg("flags", with_prefix(flags, program.name)),
                     fmt::arg("weights", program.weight_bytes() > 0 ? " " + program.name + "_weights.c" : ""),
                     fmt::arg("name", program.name), fmt::arg("target", program.target), fmt::arg("inputs", inputs),
                     fmt::arg("outputs", outputs), fmt::arg("align", program.arena_align), fmt::arg("bytes", end));
}

}  // namespace convmill::wasm
