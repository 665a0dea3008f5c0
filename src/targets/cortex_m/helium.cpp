#include <fmt/format.h>

#include "lower/quantized.h"
#include "targets/cortex_m/schedules.h"
#include "targets/cpu/generic.h"

namespace convmill::cortex_m {
namespace {

using cpu::Text;
using cpu::VectorOp;
using ir::Op;
using Kind = VectorOp::Kind;

constexpr const char* prologue = R"(
/* gcc would copy a register before each of these. The results are the low byte or half of each lane. */
@INLINE int32x4_t @saturate_int16(int32x4_t a) {
  __asm__("vqmovnb.s32 %q0, %q0" : "+w"(a));
  return a;
}
@INLINE int32x4_t @saturate_int8(int32x4_t a) {
  __asm__("vqmovnb.s16 %q0, %q1" : "=w"(a) : "w"(@saturate_int16(a)));
  return a;
}
@INLINE int32x4_t @saturate_uint8(int32x4_t a) {
  __asm__("vqmovunb.s16 %q0, %q1" : "=w"(a) : "w"(@saturate_int16(a)));
  return a;
}
/* Floats move as bytes, which a core with only integer vectors can do too. */
@INLINE @floats @floats_at(const float *from, int count) {
  return (@floats)(count == 4 ? vldrbq_u8((const uint8_t *)from) : vldrbq_z_u8((const uint8_t *)from, vctp32q((uint32_t)count)));
}
)";

/// A function of float vectors, with plain C for a core that lacks them. No text here or in the generic ones that it
/// takes may compare vectors with C's own operators, which gcc 12 gets wrong for Helium.
std::string float_helper(std::string_view head, std::string_view vectors, std::string_view each_lane) {
  return fmt::format("@INLINE {} {{\n#if __ARM_FEATURE_MVE & 2\n  {}\n#else\n  {}\n#endif\n}}", head, vectors,
                     each_lane);
}

/// `a` if it is beyond `b`, and otherwise `b`, as when either is a NaN.
std::string or_last_helper(bool is_higher) {
  return float_helper(
      fmt::format("@floats @{}_or_last(@floats a, @floats b)", is_higher ? "higher" : "lower"),
      fmt::format(
          "return (@floats)vpselq_f32((float32x4_t)a, (float32x4_t)b, vcmpgtq_f32((float32x4_t){}, (float32x4_t){}));",
          is_higher ? 'a' : 'b', is_higher ? 'b' : 'a'),
      fmt::format("for (int k = 0; k < 4; ++k) b[k] = a[k] {} b[k] ? a[k] : b[k];\n  return b;",
                  is_higher ? '>' : '<'));
}

std::string fused_helper() {
  return float_helper("@floats @multiply_add(@floats a, @floats b, @floats c)",
                      "return (@floats)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);",
                      "return a * b + c;");
}

/// Helium cannot divide. A product with the reciprocal, corrected once by its exact remainder, is the rounded quotient
/// all the same. The correction of an infinite one is a NaN, which vminnm and vmaxnm pass over.
Text steps_text(const VectorOp& op) {
  const bool to_even = op.op == ir::Op::rint;
  const std::string_view name = to_even ? "count_steps_to_even" : "count_steps";
  const std::string rounded =
      fmt::format(R"(for (int k = 0; k < 4; ++k) {{
    const float q = a[k] / scale, most = 131072;
    steps[k] = q != q ? 0 : (int32_t)((q < -most ? -most : q > most ? most : q) + {});
  }}
  return steps;)",
                  to_even ? "12582912.0f - 12582912.0f" : "(q < 0 ? -0.49999997f : 0.49999997f)");
  static_assert(beyond_any_type == 131072);
  return {cpu::for_each_register(op.count, fmt::format("$to# = @{}($a#, $scale);", name)),
          {fmt::format(R"(@INLINE @ints @{}(@floats a, float scale) {{
  @ints steps = {{0}};
#if __ARM_FEATURE_MVE & 2
  if (scale > 1e-25f && scale < 1e25f) {{
    const float32x4_t near = vmulq_n_f32((float32x4_t)a, 1 / scale);
    const float32x4_t exact = vfmaq_n_f32(near, vfmaq_n_f32((float32x4_t)a, near, -scale), 1 / scale);
    const int32x4_t whole = vcvt{}q_s32_f32(vmaxnmq_f32(exact, vminnmq_f32(exact, near)));
    return (@ints)vminq_s32(vmaxq_s32(whole, vdupq_n_s32(-131072)), vdupq_n_s32(131072));
  }}
#endif
  {}
}})",
                       name, to_even ? 'n' : 'a', rounded)}};
}

/// The text of one operation, where Helium has a better one than the generic.
class HeliumSpeller {
 public:
  explicit HeliumSpeller(const VectorOp& op) : op_{op} {}

  std::optional<Text> text() const {
    switch (op_.kind) {
      case Kind::load: return is_float(op_.dtype) ? float_load() : giving(moved("$from + %o"));
      case Kind::load_as_floats: return with_conversion(moved("$from + %o"));
      case Kind::to_floats: return with_conversion("(int32x4_t)$a#");
      case Kind::store: return op_.dtype == DType::float16 ? std::nullopt : std::optional{store("(int32x4_t)$from#")};
      case Kind::store_saturated: return store(fmt::format("@saturate_{}((int32x4_t)$from#)", name_of(op_.dtype)));
      case Kind::look_up:
        return Text{store(fmt::format("(int32x4_t){}", gathered())).code, {}, "vldr" + std::string{width()}};
      case Kind::gather: return giving(gathered(), "vldr" + std::string{width()});
      case Kind::broadcast: return is_float(op_.dtype) ? std::nullopt : std::optional{giving("vdupq_n_s32($value)")};
      case Kind::apply: return is_float(op_.dtype) ? float_apply() : integer_apply(false);
      case Kind::apply_scalar: return integer_apply(true);
      case Kind::multiply_add_scalar: return giving("vmlaq_n_s32((int32x4_t)$c#, (int32x4_t)$a#, $b)", "vmla");
      case Kind::multiply_add:
        return is_float(op_.dtype) ? std::optional{fused("$to# = @multiply_add($a#, $b#, $c#);")} : std::nullopt;
      case Kind::fma: return fused("$sum# = @multiply_add($a#, $b#, $sum#);");
      case Kind::dot:
        return Text{
            each("$sum# = @fused_by(@floats_at($weights + %o, %n), $pixel, $sum#);"),
            {float_helper("@floats @fused_by(@floats a, float b, @floats c)",
                          "return (@floats)vfmaq_n_f32((float32x4_t)c, (float32x4_t)a, b);", "return a * b + c;")},
            "vfma"};
      case Kind::limit:
        return Text{each(fmt::format("$to# = $bound == $bound ? @{}_or_last(@splat($bound), $a#) : @splat($bound);",
                                     op_.op == Op::max ? "higher" : "lower")),
                    {or_last_helper(op_.op == Op::max)}};
      case Kind::reduce_run: return op_.op == Op::max ? std::optional{largest_of_run()} : std::nullopt;
      case Kind::reduce_lanes:
        return Text{each(
            "*$sum = " + whole_or_part(op_.op == Op::max ? "vmaxvq" : "vaddvaq", "p", "*$sum, (int32x4_t)$a#") + ";")};
      case Kind::count_steps: return steps_text(op_);
      default: return {};
    }
  }

 private:
  std::string each(const std::string& statement) const { return cpu::for_each_register(op_.count, statement); }
  Text giving(const std::string& value, std::string mnemonic = {}) const {
    return {each("$to# = (@ints)" + value + ";"), {}, std::move(mnemonic)};
  }
  Text fused(const std::string& statement) const { return {each(statement), {fused_helper()}, "vfma"}; }

  char width() const { return size_of(op_.dtype) == 1 ? 'b' : size_of(op_.dtype) == 2 ? 'h' : 'w'; }
  bool is_unsigned() const { return op_.dtype == DType::uint8 || op_.dtype == DType::float16; }
  /// An intrinsic, in its predicated form where a register is not full. C compilers settle the test.
  std::string whole_or_part(const std::string& name, std::string_view part, const std::string& arguments) const {
    std::string whole = fmt::format("{}_{}32({})", name, is_unsigned() ? 'u' : 's', arguments);
    if (op_.count % 4 == 0) return whole;
    return fmt::format("(%n == 4 ? {} : {}_{}_{}32({}, vctp32q(%n)))", whole, name, part, is_unsigned() ? 'u' : 's',
                       arguments);
  }
  std::string moved(const std::string& address) const {
    return whole_or_part(fmt::format("vldr{}q", width()), "z", address);
  }

  Text store(const std::string& value) const {
    if (op_.dtype == DType::float32)
      return {
          each("if (%n == 4) vstrbq_u8((uint8_t *)($to + %o), (uint8x16_t)$from#); else "
               "vstrbq_p_u8((uint8_t *)($to + %o), (uint8x16_t)$from#, vctp32q(%n));")};
    return {each(whole_or_part(fmt::format("vstr{}q", width()), "p",
                               "$to + %o, " + (is_unsigned() ? "(uint32x4_t)" + value : value)) +
                 ";")};
  }
  std::string gathered() const {
    const std::string name = fmt::format("vldr{}q_gather_{}offset", width(), width() == 'b' ? "" : "shifted_");
    return whole_or_part(name, "z", "$table, (uint32x4_t)$index#");
  }

  Text float_load() const {
    if (op_.dtype == DType::float32) return {each("$to# = @floats_at($from + %o, %n);")};
    return {each("$to# = @of_halves((@ints)" + moved("$from + %o") + ");"),
            {float_helper("@floats @of_halves(@ints a)",
                          R"(/* The GNU assembler, 2.40 at least, encodes this wrongly for any other register. */
  register @ints halves __asm__("q0") = a;
  __asm__("vcvtb.f32.f16 q0, q0" : "+w"(halves));
  return (@floats)halves;)",
                          "const @ints size = a & 0x7fff;\n  const @floats wide = (@floats)(size << 13) * 0x1p112f;\n"
                          "  return (@floats)((@ints)wide | (@ints)((@words)(a >> 15) << 31) | (((0x7bff - size) >> "
                          "31) & 0x7f800000));")}};
  }
  Text with_conversion(const std::string& integers) const {
    return {each("$to# = @of_ints((@ints)" + integers + ");"),
            {float_helper("@floats @of_ints(@ints a)", "return (@floats)vcvtq_f32_s32((int32x4_t)a);",
                          "return __builtin_convertvector(a, @floats);")}};
  }

  std::optional<Text> float_apply() const {
    if (op_.op != Op::min && op_.op != Op::max) return {};
    const std::string_view side = op_.op == Op::max ? "higher" : "lower";
    return Text{
        each(fmt::format("$to# = @nan_or($a#, @{}_or_last($a#, $b#));", side)),
        {or_last_helper(op_.op == Op::max),
         float_helper(
             "@floats @nan_or(@floats a, @floats b)",
             "return (@floats)vpselq_f32((float32x4_t)b, (float32x4_t)a, vcmpeqq_f32((float32x4_t)a, (float32x4_t)a));",
             "for (int k = 0; k < 4; ++k) b[k] = a[k] == a[k] ? b[k] : a[k];\n  return b;")}};
  }

  /// The last vector starts early rather than end late.
  Text largest_of_run() const {
    Text text = float_apply().value();
    text.code = fmt::format("*$sum = @max_run(*$sum, $from, {});", op_.count);
    text.helpers.emplace_back(R"(@INLINE float @max_run(float a, const float *from, int count) {
  @floats all = @splat(a);
  for (int k = 0; k < count && count >= 4; k += 4) {
    const @floats next = @floats_at(from + (k + 4 <= count ? k : count - 4), 4);
    all = @nan_or(all, @higher_or_last(all, next));
  }
  for (int k = 0; k < count && k < 4; ++k) {
    const float b = count < 4 ? from[k] : all[k];
    a = a > b || a != a ? a : b;
  }
  return a;
})");
    return text;
  }

  std::optional<Text> integer_apply(bool by_scalar) const {
    const auto call = [&](std::string_view name) {
      return giving(by_scalar ? fmt::format("{}q_n_s32((int32x4_t)$a#, $b)", name)
                              : fmt::format("{}q_s32((int32x4_t)$a#, (int32x4_t)$b#)", name),
                    std::string{name});
    };
    switch (op_.op) {
      case Op::add: return call("vadd");
      case Op::subtract: return call("vsub");
      case Op::multiply: return call("vmul");
      case Op::min: return call("vmin");
      case Op::max: return call("vmax");
      case Op::multiply_upper: return call("vmulh");
      case Op::multiply_high: return call("vqrdmulh");
      case Op::shift_right:
        return giving(by_scalar ? "vshlq_r_s32((int32x4_t)$a#, -($b))" : "vshlq_s32((int32x4_t)$a#, (int32x4_t)-$b#)");
      // One less, for a negative number that is shifted at all, makes its ties go down.
      default:
        return giving(
            by_scalar
                ? "vrshlq_n_s32(vqaddq_s32((int32x4_t)$a#, vshrq_n_s32((int32x4_t)(($b) > 0 ? $a# : $a# ^ $a#), 31)), "
                  "-($b))"
                : "vrshlq_s32(vqaddq_s32((int32x4_t)$a#, vshrq_n_s32((int32x4_t)($a# & -$b#), 31)), (int32x4_t)-$b#)");
    }
  }

  const VectorOp& op_;
};

std::optional<Text> spell_helium(const cpu::Isa& isa, const VectorOp& op) {
  if (std::optional<Text> text = cpu::function_text(op, cpu::generic_vocabulary())) {
    text->helpers.insert(text->helpers.begin(),
                         {cpu::generic_arithmetic(), fused_helper(), or_last_helper(false), or_last_helper(true)});
    return text;
  }
  const bool is_needless = op.kind == Kind::prefetch || op.kind == Kind::transpose ||
                           op.kind == Kind::multiply_add_short || op.kind == Kind::round_through ||
                           (op.kind == Kind::look_up && op.times == 1) ||
                           (op.kind == Kind::store && op.dtype == DType::float16);
  if (is_needless) return {};
  std::optional<Text> text = HeliumSpeller{op}.text();
  return text ? text : generic_text(isa, op);
}

cpu::Isa helium_table() {
  cpu::Isa isa{.name = "helium",
               .lanes = 4,
               .registers = 8,
               .widest = 8,
               .memory = cpu::generic_memory,
               .dots = {{.data = DType::float32, .weights = DType::float32}},
               .narrow_float = DType::float16};
  // An operand that all lanes share stays in a general register, which spares one of the few vectors.
  const auto add = [&](Kind kind, DType dtype, Op op = Op::add) { isa.own_operations.push_back({kind, 0, dtype, op}); };
  add(Kind::apply_scalar, DType::int32, Op::add);
  add(Kind::multiply_add_scalar, DType::int32);
  for (const Op op : {Op::subtract, Op::multiply, Op::multiply_high, Op::shift_right, Op::round_shift})
    add(Kind::apply_scalar, DType::int32, op);
  for (const Kind kind : {Kind::look_up, Kind::gather})
    for (const DType dtype : {DType::int8, DType::uint8, DType::int16, DType::int32})
      if (kind == Kind::gather || dtype != DType::int32)
        isa.own_operations.push_back({.kind = kind, .dtype = dtype, .times = 32});
  for (const Op op : {Op::add, Op::max}) add(Kind::reduce_lanes, DType::int32, op);
  add(Kind::store_saturated, DType::int16);
  add(Kind::load_as_floats, DType::int8);
  return isa;
}

}  // namespace

const cpu::Isa& helium() {
  static const cpu::Isa isa = cpu::with_instructions(helium_table(), spell_helium);
  return isa;
}

std::string helium_prologue() {
  return cpu::generic_dialect(helium(), "#include <arm_mve.h>\n", {}).prologue + prologue;
}

}  // namespace convmill::cortex_m
