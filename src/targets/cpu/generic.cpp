#include "targets/cpu/generic.h"

#include <fmt/format.h>

#include "emit/c_expr.h"
#include "lower/quantized.h"

namespace convmill::cpu {
namespace {

using ir::Op;

constexpr int64_t register_lanes = 4;

constexpr std::string_view generic_prologue = R"(#include <string.h>

#define @INLINE static inline __attribute__((always_inline, unused))
typedef float @floats __attribute__((vector_size(16)));
typedef int32_t @ints __attribute__((vector_size(16)));
typedef uint32_t @words __attribute__((vector_size(16))); /* for arithmetic that wraps */
typedef @floats @float_lanes[{0}];
typedef @ints @int_lanes[{0}];

@INLINE @floats @splat(float a) {{ const @floats all = {{a, a, a, a}}; return all; }}
@INLINE @ints @splat_int(int32_t a) {{ const @ints all = {{a, a, a, a}}; return all; }}
@INLINE @ints @pick(@ints mask, @ints a, @ints b) {{ return (mask & a) | (~mask & b); }}
/* These touch only the first `count` elements. */
@INLINE @floats @load_float32(const float *from, int count) {{
  @floats a = {{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0}};
  if (count == 4) memcpy(&a, from, sizeof a);
  return a;
}}
@INLINE void @store_float32(float *to, @floats a, int count) {{
  memcpy(to, &a, sizeof *to * (size_t)(count == 3 ? 2 : count)); /* three at once would go through the stack */
  if (count == 3) to[2] = a[2];
}}
)";

/// The words of the generic vocabulary that `generic_arithmetic` leaves open.
constexpr const char* generic_words =
    R"(@INLINE @floats @multiply_add(@floats a, @floats b, @floats c) { return a * b + c; }
@INLINE @floats @lower_or_last(@floats a, @floats b) { return (@floats)@pick(a < b, (@ints)a, (@ints)b); }
@INLINE @floats @higher_or_last(@floats a, @floats b) { return (@floats)@pick(a > b, (@ints)a, (@ints)b); })";

/// `@load_TYPE` and `@store_TYPE` for integers.
std::string integer_moves(DType dtype) {
  return fmt::format(R"(typedef {1} @four_{0} __attribute__((vector_size({2})));
@INLINE @ints @load_{0}(const {1} *from, int count) {{
  @four_{0} a = {{0}};
  memcpy(&a, from, sizeof *from * (size_t)count);
  return __builtin_convertvector(a, @ints);
}}
@INLINE void @store_{0}({1} *to, @ints a, int count) {{
  const @four_{0} narrow = __builtin_convertvector(a, @four_{0});
  memcpy(to, &narrow, sizeof *to * (size_t)count);
}})",
                     name_of(dtype), c_type(dtype), register_lanes * size_of(dtype));
}

std::vector<std::string> moves_of(DType dtype) {
  return is_float(dtype) ? std::vector<std::string>{} : std::vector{integer_moves(dtype)};
}

/// A function of two registers of integers that goes lane by lane, through `a` and `b` in 64 bits.
Text by_lane(const VectorOp& op, std::string_view result) {
  const std::string_view name = info_of(op.op).spelling;
  return {for_each_register(op.count, fmt::format("$to# = @{}_lanes($a#, $b#);", name)),
          {fmt::format(R"(@INLINE @ints @{}_lanes(@ints first, @ints second) {{
  for (int k = 0; k < 4; ++k) {{
    const int64_t a = first[k], b = second[k];
    first[k] = (int32_t)({});
  }}
  return first;
}})",
                       name, result)}};
}

/// A NaN in either operand is passed on.
std::string extreme(Op op, DType dtype, std::string_view a, std::string_view b) {
  const char order = op == Op::min ? '<' : '>';
  return is_float(dtype)
             ? fmt::format("(@floats)@pick(({0} {2} {1}) | ({0} != {0}), (@ints){0}, (@ints){1})", a, b, order)
             : fmt::format("@pick({0} {2} {1}, {0}, {1})", a, b, order);
}

std::optional<Text> generic_apply(const VectorOp& op) {
  const auto giving = [&](const std::string& value) {
    return Text{for_each_register(op.count, "$to# = " + value + ";")};
  };
  switch (op.op) {
    case Op::min:
    case Op::max: return giving(extreme(op.op, op.dtype, "$a#", "$b#"));
    case Op::shift_right: return giving("$a# >> ($b# & 31)");
    case Op::multiply_upper: return by_lane(op, "a * b >> 32");
    case Op::multiply_high: return by_lane(op, "(a * b + 0x40000000) >> 31");
    case Op::round_shift: return by_lane(op, "(2 * a + (INT64_C(1) << (b & 31)) - (a < 0)) >> ((b & 31) + 1)");
    case Op::sqrt: return {};
    default:
      return giving(fmt::format(fmt::runtime(is_float(op.dtype) ? "$a# {} $b#" : "(@ints)((@words)$a# {} (@words)$b#)"),
                                info_of(op.op).spelling));
  }
}

/// One load and one multiplication for each product, which serves any dot of depth 1.
std::optional<Text> generic_dot(const VectorOp& op) {
  const Dot& dot = op.dot;
  if (dot.span() > 1 || dot.data != dot.weights || dot.data == DType::float16) return {};
  if (is_float(dot.data))
    return Text{
        for_each_register(op.count, "$sum# += @splat($pixel) * @load_float32($weights + %o, %n);"), {}, "multiply_add"};
  return Text{
      for_each_register(
          op.count,
          fmt::format("$sum# = (@ints)((@words)$sum# + (@words)(@splat_int($pixel) * @load_{}($weights + %o, %n)));",
                      name_of(dot.weights))),
      moves_of(dot.weights), "multiply_add"};
}

Text generic_repeated(const VectorOp& op) {
  std::string code;
  for (int64_t first = 0; first < op.count; first += register_lanes) {
    std::vector<std::string> lanes;
    for (int64_t lane = first; lane < first + register_lanes; ++lane)
      lanes.push_back(fmt::format("($from)[{}]", std::min(lane, op.count - 1) / op.times * op.stride));
    code += fmt::format("{{ const {} part = {{{}}}; $to[{}] = part; }}\n", is_float(op.dtype) ? "@floats" : "@ints",
                        fmt::join(lanes, ", "), first / register_lanes);
  }
  return {code};
}

/// Truncation rounds, once the float just under a half is added. A NaN fails every comparison, and becomes zero.
/// The sign comes from a shift: with a comparison, clang 14 never finishes compiling this for WebAssembly.
/// A sum with 2^23 has no fraction, and takes ties to even.
Text generic_steps(const VectorOp& op) {
  const bool to_even = op.op == ir::Op::rint;
  const std::string_view name = to_even ? "count_steps_to_even" : "count_steps";
  return {for_each_register(op.count, fmt::format("$to# = @{}($a#, $scale);", name)),
          {fmt::format(R"(@INLINE @ints @{}(@floats a, float scale) {{
  const @floats steps = a / scale, size = (@floats)((@ints)steps & INT32_MAX), most = @splat({}.0f);
  const @floats limited = (@floats)@pick(size < most, (@ints)size, (@ints)most & (size >= most));
  const @ints whole = __builtin_convertvector(limited + {}, @ints), sign = (@ints)steps >> 31;
  return (whole ^ sign) - sign;
}})",
                       name, beyond_any_type, to_even ? "8388608.0f - 8388608.0f" : "0.49999997f")}};
}

/// Its sizes are constants wherever it is inlined.
constexpr const char* generic_transpose =
    R"(@INLINE void @transpose(float *to, ptrdiff_t to_stride, const float *from, ptrdiff_t from_stride, int rows, int columns) {
#pragma GCC unroll 4
  for (int block = 0; block < 4; ++block) {
    const int row = block / 2 * 4, column = block % 2 * 4;
    const int down = rows - row < 4 ? rows - row : 4, across = columns - column < 4 ? columns - column : 4;
    @floats a[4];
    if (down <= 0 || across <= 0) continue;
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) a[k] = @load_float32(from + (column + (k < across ? k : 0)) * from_stride + row, down);
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      const @floats line = {a[0][k], a[1][k], a[2][k], a[3][k]};
      if (k < down) @store_float32(to + (row + k) * to_stride + column, line, across);
    }
  }
})";

/// Registers meet first, then the lanes of what is left, and then the odd floats.
Text generic_run(const VectorOp& op) {
  const bool adds = op.op == Op::add;
  const std::string_view name = adds ? "add" : "max";
  return {fmt::format("*$sum = @{}_run(*$sum, $from, {});", name, op.count),
          {fmt::format(R"(@INLINE float @{0}_run(float a, const float *from, int count) {{
  float b;
  int k = 0;
  if (count >= 4) {{
    @floats all = @load_float32(from, 4), next;
#pragma GCC unroll 16
    for (k = 4; k + 4 <= count; k += 4) next = @load_float32(from + k, 4), all = {1};
#pragma GCC unroll 4
    for (int lane = 0; lane < 4; ++lane) b = all[lane], a = {2};
  }}
  for (; k < count; ++k) b = from[k], a = {2};
  return a;
}})",
                       name, adds ? "all + next" : extreme(op.op, op.dtype, "all", "next"),
                       adds ? "a + b" : "a > b || a != a ? a : b")}};
}

}  // namespace

Vocabulary generic_vocabulary() {
  return {.floats = "@floats",
          .integers = "@ints",
          .splat = "@splat",
          .subtract = "@subtract",
          .multiply = "@multiply",
          .divide = "@divide",
          .fma = "@multiply_add",
          .min = "@lower_or_last",
          .max = "@higher_or_last",
          .splat_integer = "@splat_int",
          .add_integers = "@add_ints",
          .subtract_integers = "@subtract_ints",
          .shift_left = "@shift_ints_left",
          .shift_right = "@shift_ints_right",
          .as_integers = "(@ints)",
          .as_floats = "(@floats)"};
}

std::string generic_arithmetic() {
  return R"(@INLINE @floats @subtract(@floats a, @floats b) { return a - b; }
@INLINE @floats @multiply(@floats a, @floats b) { return a * b; }
@INLINE @floats @divide(@floats a, @floats b) { return a / b; }
@INLINE @ints @add_ints(@ints a, @ints b) { return (@ints)((@words)a + (@words)b); }
@INLINE @ints @subtract_ints(@ints a, @ints b) { return (@ints)((@words)a - (@words)b); }
@INLINE @ints @shift_ints_left(@ints a, int bits) { return (@ints)((@words)a << bits); }
@INLINE @ints @shift_ints_right(@ints a, @ints bits) { return a >> bits; })";
}

Dialect generic_dialect(const Isa& isa, const std::string& includes, std::vector<std::string> cflags) {
  return {.prologue = includes + fmt::format(generic_prologue, isa.widest / register_lanes),
          .epilogue = "#undef @INLINE\n",
          .kernel_attributes = "__attribute__((noinline)) ",
          .constant_attributes = "__attribute__((aligned(64))) ",
          .cflags = std::move(cflags)};
}

std::string for_each_register(int64_t count, std::string_view statement) {
  std::vector<std::string> all;
  for (int64_t first = 0; first < count; first += register_lanes) {
    std::string text{statement};
    for (const auto& [mark, word] : std::initializer_list<std::pair<std::string_view, std::string>>{
             {"#", fmt::format("[{}]", first / register_lanes)},
             {"%o", std::to_string(first)},
             {"%n", std::to_string(std::min(register_lanes, count - first))}}) {
      for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) text.replace(at, mark.size(), word);
    }
    all.push_back(std::move(text));
  }
  return fmt::format("{}", fmt::join(all, "\n"));
}

std::optional<Text> function_text(const VectorOp& op, const Vocabulary& words) {
  const std::optional<std::string> name = function_name(op);
  if (!name) return {};
  return Text{for_each_register(op.count, fmt::format("$to# = @{}($a#);", *name)), function_helpers(*name, words)};
}

std::optional<Text> generic_text(const Isa&, const VectorOp& op) {
  using Kind = VectorOp::Kind;
  const auto each = [&](const std::string& statement, std::vector<std::string> helpers = {},
                        std::string mnemonic = {}) {
    return Text{for_each_register(op.count, statement), std::move(helpers), std::move(mnemonic)};
  };
  if (std::optional<Text> text = function_text(op, generic_vocabulary())) {
    text->helpers.insert(text->helpers.begin(), {generic_arithmetic(), generic_words});
    return text;
  }
  const std::string_view type = name_of(op.dtype);
  switch (op.kind) {
    case Kind::dot: return generic_dot(op);
    case Kind::fma: return each("$sum# += $a# * $b#;", {}, "multiply_add");
    case Kind::multiply_add_short:
      return each("$sum# = (@ints)((@words)$sum# + (@words)$a# * (@words)@load_int16($weights + %o, %n));",
                  moves_of(op.dtype), "multiply_add");
    case Kind::broadcast: return each(is_float(op.dtype) ? "$to# = @splat($value);" : "$to# = @splat_int($value);");
    case Kind::load: return each(fmt::format("$to# = @load_{}($from + %o, %n);", type), moves_of(op.dtype));
    case Kind::load_repeated: return generic_repeated(op);
    case Kind::store: return each(fmt::format("@store_{}($to + %o, $from#, %n);", type), moves_of(op.dtype));
    case Kind::apply: return generic_apply(op);
    case Kind::limit: return each(fmt::format("$to# = {};", extreme(op.op, op.dtype, "@splat($bound)", "$a#")));
    case Kind::select_by_sign: return each("$to# = @pick($a# >> 31, $below#, $others#);");
    case Kind::count_steps: return generic_steps(op);
    case Kind::to_floats: return each("$to# = __builtin_convertvector($a#, @floats);");
    case Kind::transpose:
      return Text{fmt::format("@transpose($to, $to.0, $from, $from.0, {}, {});", op.times, op.count),
                  {generic_transpose}};
    case Kind::reduce_run: return generic_run(op);
    case Kind::prefetch:
      return Text{"__builtin_prefetch((const char *)((uintptr_t)$start + (uintptr_t)($bytes)), 0, 2);"};
    default: return {};
  }
}

}  // namespace convmill::cpu
