#include "targets/wasm/wasm.h"

#include <fmt/core.h>

#include "targets/cpu/generic.h"
#include "targets/cpu/strategies.h"

/// WebAssembly's SIMD128. Relaxed SIMD is left out: its multiply-add and its dot product of bytes may give other
/// results on another machine.
namespace convmill::wasm {
namespace {

using cpu::for_each_register;
using cpu::Text;
using cpu::VectorOp;
using ir::Op;
using enum DType;

constexpr const char* bytes_helper = R"(@INLINE v128_t @bytes(const void *from, size_t count) {
  v128_t bytes = wasm_i32x4_splat(0);
  if (count == 4) return wasm_v128_load32_zero(from);
  if (count == 8) return wasm_v128_load64_zero(from);
  memcpy(&bytes, from, count);
  return bytes;
})";

/// The upper halves of four products, to which `half` is added and which are then shifted left by `bits`.
constexpr const char* upper_helper = R"(@INLINE @ints @upper_halves(@ints a, @ints b, int64_t half, int bits) {
  const v128_t low = wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(a, b), wasm_i64x2_splat(half));
  const v128_t high = wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(a, b), wasm_i64x2_splat(half));
  return wasm_i32x4_shuffle(wasm_i64x2_shl(low, bits), wasm_i64x2_shl(high, bits), 1, 3, 5, 7);
})";

Text packed_store(const VectorOp& op) {
  return {
      fmt::format("{{ const v128_t halves = wasm_i16x8_narrow_i32x4($from[0], $from[{}]), bytes = "
                  "wasm_{}8x16_narrow_i16x8(halves, halves); "
                  "memcpy($to, &bytes, {}); }}",
                  (op.count - 1) / 4, op.dtype == int8 ? 'i' : 'u', op.count)};
}

std::optional<Text> own_text(const VectorOp& op) {
  using Kind = VectorOp::Kind;
  const auto each = [&](const std::string& statement, std::vector<std::string> helpers = {},
                        std::string mnemonic = {}) {
    return Text{for_each_register(op.count, statement), std::move(helpers), std::move(mnemonic)};
  };
  const auto adding_pairs = [&](std::string_view a, std::string_view b) {
    return each(fmt::format("$sum# = wasm_i32x4_add($sum#, wasm_i32x4_dot_i16x8({}, {}));", a, b), {bytes_helper},
                "i32x4.dot_i16x8_s");
  };
  switch (op.kind) {
    case Kind::dot:
      if (is_float(op.dot.data)) return {};
      return adding_pairs("wasm_v128_load32_splat($pixel)", "@bytes($weights + 2 * %o, 4 * %n)");
    // With zeros in the weights' upper halves, a dot product of pairs is one product.
    case Kind::multiply_add_short:
      return adding_pairs("$a#", "wasm_u32x4_extend_low_u16x8(@bytes($weights + %o, 2 * %n))");
    case Kind::load:
      if (size_of(op.dtype) > 1) return {};
      return each(
          fmt::format(
              "$to# = wasm_{0}32x4_extend_low_{0}16x8(wasm_{0}16x8_extend_low_{0}8x16(@bytes($from + %o, %n)));",
              op.dtype == int8 ? 'i' : 'u'),
          {bytes_helper});
    case Kind::store_saturated:
    case Kind::store_in_range: return packed_store(op);
    // pmin and pmax, which are one instruction on x86, give their first operand if either is a NaN.
    case Kind::limit:
      return each(fmt::format(
          "$to# = $bound == $bound ? (@floats)wasm_f32x4_p{}((v128_t)$a#, (v128_t)@splat($bound)) : @splat($bound);",
          info_of(op.op).spelling));
    case Kind::apply: break;
    default: return {};
  }
  switch (op.op) {
    case Op::min:
    case Op::max:
      return each(fmt::format(
          fmt::runtime(is_float(op.dtype) ? "$to# = (@floats)(wasm_f32x4_p{}((v128_t)$a#, (v128_t)$b#) | ($b# != $b#));"
                                          : "$to# = wasm_i32x4_{}($a#, $b#);"),
          info_of(op.op).spelling));
    case Op::sqrt: return each("$to# = (@floats)wasm_f32x4_sqrt((v128_t)$a#);");
    case Op::multiply_upper: return each("$to# = @upper_halves($a#, $b#, 0, 0);", {upper_helper});
    case Op::multiply_high: return each("$to# = @upper_halves($a#, $b#, 1 << 30, 1);", {upper_helper});
    default: return {};
  }
}

/// The figures are for an engine on x86-64, which keeps two of the 16 registers for itself.
const cpu::Isa& simd128() {
  static const cpu::Isa isa = cpu::with_instructions(
      {.name = "simd128",
       .lanes = 4,
       .registers = 14,
       .widest = 8,
       .memory = cpu::generic_memory,
       .dots = {{.data = float32, .weights = float32, .working = 2},
                {.data = int16, .weights = int16, .depth = 2, .working = 2}},
       .scaling = ShortScaling::upper_half_one_shift,
       .core = {.l1_bytes = 20 << 10, .l2_bytes = 160 << 10, .fetch_cycles = 0.8, .most_pixels = 6}},
      [](const cpu::Isa& table, const VectorOp& op) {
        if (op.kind == VectorOp::Kind::prefetch) return std::optional{Text{"(void)$start, (void)($bytes);"}};
        std::optional<Text> text = own_text(op);
        return text ? text : generic_text(table, op);
      });
  return isa;
}

/// Runs a WASI program on the files of the current folder.
constexpr const char* wasi_launcher = R"(const args = process.argv.slice(1);
const wasi = new (require('node:wasi').WASI)({version: 'preview1', args, preopens: {'.': '.'}, returnOnExit: true});
const code = new WebAssembly.Module(require('node:fs').readFileSync(args[0]));
process.exitCode = wasi.start(new WebAssembly.Instance(code, {wasi_snapshot_preview1: wasi.wasiImport}));)";

}  // namespace

Target simd_target(const TargetOptions& options) {
  Target target = cpu::vector_target(simd128(), options);
  target.name = "wasm-simd";
  target.summary = "WebAssembly with SIMD128";
  target.dialect = cpu::generic_dialect(simd128(), "#include <wasm_simd128.h>\n",
                                        {"-O2", "--target=wasm32-wasi", "-msimd128", "-mbulk-memory"});
  target.dialect.ldflags = {"-nostartfiles", "-Wl,--no-entry,--export=@run,--export=__heap_base,-S"};
  target.dialect.companion = {".mjs", module_text};
  target.runner = OnHost{.is_supported = false,
                         .cross = CrossTools{.compiler = {"clang"},
                                             .launcher = {"node", "--no-warnings", "--no-liftoff",
                                                          "--no-turbo-fast-api-calls", "-e", wasi_launcher},
                                             .machine = "Node",
                                             .packages = "clang lld wasi-libc libclang-rt-dev-wasm32 nodejs"}};
  target.configured = simd_target;
  target.has_threads = false;
  return target;
}

}  // namespace convmill::wasm
