#include <fmt/format.h>

#include "lower/quantized.h"
#include "targets/arm64/texts.h"

namespace convmill::arm64 {

const char* const prologue = R"(
typedef @ints @int_pairs[8];
typedef int32_t @ints_anywhere __attribute__((vector_size(16), aligned(4), may_alias));
/* The bits of four bytes, in a vector register. */
@INLINE float @word(const void *from) {
  float word;
  memcpy(&word, from, sizeof word);
  return word;
}
@INLINE int8x16_t @bytes(const void *from, size_t count) {
  int8x16_t bytes = vdupq_n_s8(0);
  if (count == 8) return vcombine_s8(vld1_s8((const int8_t *)from), vdup_n_s8(0));
  if (count == 4) return (int8x16_t)vsetq_lane_f32(@word(from), vdupq_n_f32(0), 0);
  memcpy(&bytes, from, count);
  return bytes;
}
)";

std::string register_at(std::string_view pointer, const std::string& offset, int64_t bytes) {
  return fmt::format("@bytes({} + {}, {})", pointer, offset, bytes);
}

namespace {

using cpu::for_each_register;
using ir::Op;
using Kind = VectorOp::Kind;

/// An expression for eight 16-bit lanes from `first`, of integers in memory.
std::string halves_at(std::string_view pointer, const VectorOp& op, int64_t first) {
  const std::string bytes =
      register_at(pointer, std::to_string(first), std::min<int64_t>(op.count - first, 8) * size_of(op.dtype));
  if (size_of(op.dtype) == 2) return "(int16x8_t)" + bytes;
  return fmt::format(fmt::runtime(op.dtype == DType::int8 ? "vmovl_s8(vget_low_s8({}))"
                                                          : "(int16x8_t)vmovl_u8(vget_low_u8((uint8x16_t){}))"),
                     bytes);
}

Text narrow_load(const VectorOp& op) {
  std::string code;
  for (int64_t first = 0; first < op.count; first += 4) {
    const bool is_upper = first % 8 != 0;
    const std::string_view widen = is_float(op.dtype) ? (is_upper ? "vcvt_high_f32_f16((float16x8_t){})"
                                                                  : "vcvt_f32_f16((float16x4_t)vget_low_s16({}))")
                                   : is_upper         ? "vmovl_high_s16({})"
                                                      : "vmovl_s16(vget_low_s16({}))";
    code += fmt::format("$to[{}] = {};\n", first / 4,
                        fmt::format(fmt::runtime(widen), halves_at("$from", op, first / 8 * 8)));
  }
  return {code};
}

/// How a store makes its elements, in formats. `halves` makes 16-bit lanes of two registers; `bytes` makes bytes of two
/// of those in turn, and `few_bytes` of just one.
struct Narrowing {
  std::string halves = "vuzp1q_s16((int16x8_t){}, (int16x8_t){})", bytes = "vuzp1q_s8((int8x16_t){}, (int8x16_t){})",
              few_bytes = "vmovn_s16({})";
};

Text narrow_store(const VectorOp& op, const Narrowing& how) {
  const auto lanes_at = [&](int64_t first) { return fmt::format("$from[{}]", std::min(first, op.count - 1) / 4); };
  const auto halves = [&](int64_t first) {
    return fmt::format(fmt::runtime(how.halves), lanes_at(first), lanes_at(first + 4));
  };
  const auto put = [&](std::string_view type, const std::string& value, int64_t first, int64_t count) {
    return fmt::format("{{ const {0} part = ({0})({1}); memcpy($to + {2}, &part, {3}); }}\n", type, value, first,
                       count * size_of(op.dtype));
  };
  if (size_of(op.dtype) == 1)
    return {op.count > 8 ? put("int8x16_t", fmt::format(fmt::runtime(how.bytes), halves(0), halves(8)), 0, op.count)
                         : put("int8x8_t", fmt::format(fmt::runtime(how.few_bytes), halves(0)), 0, op.count)};
  std::string code;
  for (int64_t first = 0; first < op.count; first += 8)
    code += put("int16x8_t", halves(first), first, std::min<int64_t>(op.count - first, 8));
  return {code};
}

/// Limits 16-bit lanes to a byte's range.
Narrowing saturating(DType dtype, Narrowing how) {
  const bool is_signed = dtype == DType::int8;
  how.bytes = is_signed ? "vqmovn_high_s16(vqmovn_s16({}), {})" : "vqmovun_high_s16(vqmovun_s16({}), {})";
  how.few_bytes = is_signed ? "vqmovn_s16({})" : "vqmovun_s16({})";
  return how;
}

/// Under a ReLU the zero point is the least value, and unsigned saturation does the rest.
Text offset_store(const VectorOp& op) {
  Narrowing rectified = saturating(DType::uint8, {});
  for (std::string* format : {&rectified.bytes, &rectified.few_bytes}) *format += " ^ 0x80";
  const Narrowing general{.halves =
                              "vqaddq_s16(vuzp1q_s16((int16x8_t){}, (int16x8_t){}), vdupq_n_s16((int16_t)($zero)))"};
  Text text = narrow_store(op, saturating(op.dtype, general));
  if (op.dtype != DType::int8) return text;
  return {fmt::format("if ($zero == -128) {}else {}", narrow_store(op, rectified).code, text.code)};
}

std::optional<Text> applied(const VectorOp& op) {
  const auto giving = [&](const std::string& value) {
    return Text{for_each_register(op.count, "$to# = " + value + ";")};
  };
  const std::string_view type = is_float(op.dtype) ? "f32" : "s32";
  switch (op.op) {
    case Op::min: return giving(fmt::format("vminq_{}($a#, $b#)", type));
    case Op::max: return giving(fmt::format("vmaxq_{}($a#, $b#)", type));
    case Op::sqrt: return giving("vsqrtq_f32($a#)");
    case Op::multiply_high: return giving("vqrdmulhq_s32($a#, $b#)");
    // One less, for a negative number that is shifted at all, makes its ties go down.
    case Op::round_shift: return giving("vrshlq_s32(vqaddq_s32($a#, ($a# & vnegq_s32($b#)) >> 31), vnegq_s32($b#))");
    default: return {};
  }
}

constexpr const char* fused_helper =
    "@INLINE @floats @fused(@floats a, @floats b, @floats c) { return vfmaq_f32(c, a, b); }";

const cpu::Vocabulary vocabulary{.floats = "@floats",
                                 .integers = "@ints",
                                 .splat = "@splat",
                                 .subtract = "vsubq_f32",
                                 .multiply = "vmulq_f32",
                                 .divide = "vdivq_f32",
                                 .fma = "@fused",
                                 .min = "vminq_f32",
                                 .max = "vmaxq_f32",
                                 .splat_integer = "@splat_int",
                                 .add_integers = "vaddq_s32",
                                 .subtract_integers = "vsubq_s32",
                                 .shift_left = "vshlq_n_s32",
                                 .shift_right = "@shifted",
                                 .as_integers = "(@ints)",
                                 .as_floats = "(@floats)"};

std::optional<Text> own_text(const VectorOp& op) {
  const auto each = [&](const std::string& statement, std::string mnemonic = {}) {
    return Text{for_each_register(op.count, statement), {}, std::move(mnemonic)};
  };
  if (std::optional<Text> text = function_text(op, vocabulary)) {
    text->helpers.insert(text->helpers.begin(),
                         {fused_helper, "@INLINE @ints @shifted(@ints a, @ints bits) { return a >> bits; }"});
    return text;
  }
  const bool is_narrow = size_of(op.dtype) < 4;
  switch (op.kind) {
    case Kind::dot:
    case Kind::dot_down:
    case Kind::interleave:
    case Kind::deinterleave: return product_text(op);
    case Kind::fma: return each("$sum# = vfmaq_f32($sum#, $a#, $b#);", "fmla");
    case Kind::multiply_add:
      return each(is_float(op.dtype) ? "$to# = vfmaq_f32($c#, $a#, $b#);" : "$to# = vmlaq_s32($c#, $a#, $b#);");
    case Kind::multiply_add_short:
      return each("$sum# = vmlal_s16($sum#, vmovn_s32($a#), vget_low_s16((int16x8_t)@bytes($weights + %o, 2 * %n)));",
                  "smlal");
    case Kind::load:
      // Mostly these start a tile's sums. Loading each afresh leaves the vector pipes free; copying the first would
      // not.
      if (op.dtype == DType::int32 && op.count % 4 == 0)
        return each("$to# = *(const volatile @ints_anywhere *)($from + %o);");
      return is_narrow ? std::optional{narrow_load(op)} : std::nullopt;
    case Kind::store:
      if (op.dtype == DType::float16) return narrow_store(op, {.halves = "vcvt_high_f16_f32(vcvt_f16_f32({}), {})"});
      return is_narrow ? std::optional{narrow_store(op, {})} : std::nullopt;
    case Kind::store_saturated:
      return narrow_store(op, saturating(op.dtype, {.halves = "vqmovn_high_s32(vqmovn_s32({}), {})"}));
    case Kind::store_short: return narrow_store(op, saturating(op.dtype, {}));
    // addhn takes the first 16 bits of the shift.
    case Kind::store_shifted:
      return narrow_store(
          op, saturating(op.dtype, {.halves = "(vaddhn_high_s32(vaddhn_s32({}, @splat_int($offset)), {}, "
                                              "@splat_int($offset)) >> (int16_t)($bits - 16)) + (int16_t)$zero"}));
    case Kind::store_offset: return offset_store(op);
    case Kind::add_sign: return each("$to# = vsraq_n_s32($a#, $a#, 31);");
    case Kind::shift_rounding_up: return each("$to# = vrshlq_s32($a#, (@ints)@bytes($left + %o, 4 * %n));");
    case Kind::multiply_high_by: return each("$to# = vqrdmulhq_s32($a#, (@ints)@bytes($by + %o, 4 * %n));");
    case Kind::round_through: return each("$to# = vcvt_f32_f16(vcvt_f16_f32($a#));");
    case Kind::apply: return applied(op);
    case Kind::limit: return each(fmt::format("$to# = v{}q_f32(@splat($bound), $a#);", info_of(op.op).spelling));
    case Kind::count_steps:
      return each(fmt::format(
          "$to# = vminq_s32(vmaxq_s32(vcvt{1}q_s32_f32($a# / @splat($scale)), @splat_int(-{0})), @splat_int({0}));",
          beyond_any_type, op.op == ir::Op::rint ? 'n' : 'a'));
    default: return {};
  }
}

}  // namespace

std::optional<Text> spell(const cpu::Isa& isa, const VectorOp& op) {
  std::optional<Text> text = own_text(op);
  return text ? text : generic_text(isa, op);
}

}  // namespace convmill::arm64
