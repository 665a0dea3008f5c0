#include "emit/c_expr.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/print.h"
#include "ir/simplify.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

using namespace ir;

constexpr int unary_precedence = 5;

/// The body of the helper function for an operation that C lacks. Its operands are `a` and `b`.
std::string_view helper_body(Op op, DType dtype) {
  switch (op) {
    case Op::min: return is_float(dtype) ? "return a < b || a != a ? a : b;" : "return a < b ? a : b;";
    case Op::max: return is_float(dtype) ? "return a > b || a != a ? a : b;" : "return a > b ? a : b;";
    case Op::divide: return "return a / b - (a % b < 0);";
    case Op::remainder: return "return a % b + (a % b < 0 ? b : 0);";
    case Op::multiply_high: return "return (int32_t)(((int64_t)a * b + INT32_C(0x40000000)) >> 31);";
    case Op::multiply_upper: return "return (int32_t)((int64_t)a * b >> 32);";
    case Op::round_shift:
      return "const uint32_t size = ((a < 0 ? 0 - (uint32_t)a : (uint32_t)a) + (UINT32_C(1) << b >> 1)) >> b;\n"
             "  return (int32_t)(a < 0 ? 0 - size : size);";
    case Op::exclusive_or: return "return a ^ b;";
    case Op::leading_zeros: return "int32_t zeros = 32;\n  for (; a > 0; a >>= 1) --zeros;\n  return zeros;";
    default: throw InternalError{"no C helper for '{}'", info_of(op).spelling};
  }
}

bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }

/// The body of the helper that gives the float for the bits `a`.
std::string_view widening_body(DType from, bool is_cuda) {
  if (from == DType::bfloat16)
    return is_cuda ? "return __uint_as_float((uint32_t)a << 16);"
                   : "union { uint32_t bits; float value; } wide = {(uint32_t)a << 16};\n  return wide.value;";
  if (is_cuda) return "float wide;\n  asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(wide) : \"h\"(a));\n  return wide;";
  return R"(const uint32_t size = a & 0x7fffu;
  union { uint32_t bits; float value; } wide = {(size << 13) + (size < 0x7c00 ? 0x38000000u : 0x70000000u)};
  if (size < 0x400) wide.value = (float)size / 16777216;
  return a >> 15 ? -wide.value : wide.value;)";
}

/// The reverse, which rounds ties to even.
std::string narrowing_body(DType to, bool is_cuda) {
  if (is_cuda)
    return fmt::format("uint16_t bits;\n  asm(\"cvt.rn.{}.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(a));\n  return bits;",
                       to == DType::float16 ? "f16" : "bf16");
  const std::string start = "union { float value; uint32_t bits; } wide = {a};\n  if (a != a) return 0x7fff;\n  ";
  if (to == DType::bfloat16) return start + "return (uint16_t)((wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16);";
  return start + R"(const uint32_t sign = wide.bits >> 16 & 0x8000, size = wide.bits &= 0x7fffffff;
  wide.value += 0.5f; /* leaves a subnormal result in the low bits */
  if (size < 0x38800000) return (uint16_t)(sign | (wide.bits - 0x3f000000));
  return (uint16_t)(sign | (size < 0x477ff000 ? (size - 0x37fff001 + (size >> 13 & 1)) >> 13 : 0x7c00));)";
}

/// From sm_80 on, the minimum or maximum that passes NaN on is one instruction.
std::string cuda_extremum_body(Op op) {
  return fmt::format(R"(#if __CUDA_ARCH__ >= 800
  asm("{}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  {}
#endif)",
                     op == Op::min ? "min" : "max", helper_body(op, DType::float32));
}

/// nvcc would branch round the load, and so keep later loads from starting early. \100 is the sign of a predicate.
constexpr const char* predicated_read = R"(template <class Element>
static __device__ inline Element @read_if(bool is_there, const Element *address, Element fill) {
  uint32_t bits = 0;
  memcpy(&bits, &fill, sizeof fill);
#define @READ(type) asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; \100p " @LD_GLOBAL "." type " %0, [%1]; }" \
                                 : "+r"(bits) : "l"(__cvta_generic_to_global(address)), "r"((int)is_there))
  if (sizeof fill == 1) @READ("u8");
  if (sizeof fill == 2) @READ("u16");
  if (sizeof fill == 4) @READ("u32");
#undef @READ
  memcpy(&fill, &bits, sizeof fill);
  return fill;
})";

class ExprPrinter {
 public:
  ExprPrinter(const Scope& scope, Prelude& prelude) : scope_{scope}, prelude_{prelude} {}

  /// In parentheses if it binds less tightly than `least`.
  std::string print(const Expr& expr, int least = 0) {
    return std::visit(
        Overloaded{[&](const Integer& node) { return c_literal(expr.dtype(), node.value); },
                   [&](const Real& node) {
                     return is_narrow_float(expr.dtype()) ? fmt::format("{:#x}", to_bits16(expr.dtype(), node.value))
                                                          : c_literal(node.value, prelude_);
                   },
                   [](const Var& node) { return node.name; }, [&](const Load& node) { return read(node); },
                   [&](const Apply& node) { return operation(expr.dtype(), node, least); }},
        expr.node().kind);
  }

  std::string element(const Ref& ref) {
    const BufferInfo& buffer = *ref.buffer;
    if (buffer.memory.is_register())
      throw InternalError{"{} is a register, and no instruction's operand", to_string(ref)};
    if (buffer.shape.empty() && buffer.memory == stack_memory) return buffer.name;
    return fmt::format("{}[{}]", buffer.name, print(flat_offset(ref, scope_).to_expr(scope_)));
  }

 private:
  std::string read(const Load& node) {
    if (!node.fill) return element(node.ref);
    Expr inside = integer(DType::boolean, 1);
    for (const int axis : node.checked) inside = both(inside, is_inside(node.ref, axis));
    return choice(simplify(inside, scope_), load(node.ref), *node.fill);
  }

  /// Fills the pattern's places with these texts. A list in braces is evaluated from left to right, and a call's
  /// arguments in any order; and that is the order of the helpers that they define.
  static std::string filled(std::string_view pattern, const std::array<std::string, 3>& texts) {
    return fmt::format(fmt::runtime(pattern), texts[0], texts[1], texts[2]);
  }

  std::string choice(const Expr& condition, const Expr& a, const Expr& b) {
    const auto* read = a.as<Load>();
    if (!prelude_.is_cuda || read == nullptr || read->fill || read->ref.buffer->memory != main_memory ||
        size_of(a.dtype()) > 4 || std::ranges::any_of(read->ref.indices, has_load) || has_load(b))
      return filled("({} ? {} : {})", {print(condition), print(a), print(b)});
    prelude_.add(predicated_read);
    return fmt::format("@read_if<{}>", c_type(a.dtype())) +
           filled("({}, &{}, {})", {print(condition), print(a), print(b)});
  }

  std::string operation(DType dtype, const Apply& node, int least) {
    const Expr &a = node.args.front(), &b = node.args.back();
    const OpInfo& info = info_of(node.op);
    if (const auto text = prelude_.has_arm_dsp && dtype == DType::int32 ? arm_instruction(node) : std::nullopt)
      return *text;
    switch (node.op) {
      case Op::cast: return conversion(dtype, a);
      case Op::select: return choice(a, node.args[1], b);
      case Op::shift_left: return filled("({} << {})", {print(a, unary_precedence), print(b, unary_precedence)});
      case Op::shift_right: return filled("({} >> {})", {print(a, unary_precedence), print(b, unary_precedence)});
      case Op::pow: prelude_.uses_math = true; return filled("powf({}, {})", {print(a), print(b)});
      case Op::exp:
      case Op::rint:
      case Op::floor:
      case Op::log:
      case Op::sqrt:
      case Op::tanh:
      case Op::erf:
      case Op::sin:
      case Op::cos:
      case Op::atan:
      case Op::round: prelude_.uses_math = true; return fmt::format("{}f({})", info.spelling, print(a));
      case Op::divide:
      case Op::remainder:
        if (is_float(dtype) || scope_.bounds(a).low >= 0) break;
        return helper(node.op == Op::divide ? "floor_divide" : "floor_remainder", dtype, node);
      default:
        if (info.precedence == 0) return helper(info.spelling, dtype, node);
    }
    const std::string text =
        filled("{} {} {}", {print(a, info.precedence), std::string{info.spelling}, print(b, info.precedence + 1)});
    return info.precedence < least ? "(" + text + ")" : text;
  }

  std::optional<std::string> arm_instruction(const Apply& node) {
    const auto* product = node.op == Op::add ? as_op(node.args[0], Op::multiply_upper) : nullptr;
    if (product == nullptr) return saturation(node);
    define(DType::int32, "@smmla", "int32_t a, int32_t b, int32_t c",
           "__asm__(\"smmla %0, %1, %2, %3\" : \"=r\"(a) : \"r\"(a), \"r\"(b), \"r\"(c));\n  return a;");
    return filled("@smmla({}, {}, {})", {print(product->args[0]), print(product->args[1]), print(node.args[1])});
  }

  /// For limits that are those of a number of bits. The instruction can also shift first.
  std::optional<std::string> saturation(const Apply& node) {
    const auto* raised = node.op == Op::min ? as_op(node.args[0], Op::max) : nullptr;
    const int64_t high = as_integer(node.args.back()).value_or(0),
                  low = raised != nullptr ? as_integer(raised->args[1]).value_or(1) : 1;
    if (high <= 0 || (high & (high + 1)) != 0 || (low != 0 && low != -high - 1)) return {};
    const auto* shift = as_op(raised->args[0], Op::shift_right);
    const int64_t places = shift != nullptr ? as_integer(shift->args[1]).value_or(0) : 0;
    const int bits = std::popcount(static_cast<uint64_t>(high - low));
    const std::string name = fmt::format("@{}sat{}_asr{}", low < 0 ? 's' : 'u', bits, places);
    define(DType::int32, name, "int32_t a",
           fmt::format("__asm__(\"{}sat %0, #{}, %1{}\" : \"=r\"(a) : \"r\"(a));\n  return a;", low < 0 ? 's' : 'u',
                       bits, places > 0 ? fmt::format(", asr #{}", places) : ""));
    return fmt::format("{}({})", name, print(places > 0 ? shift->args[0] : raised->args[0]));
  }

  std::string conversion(DType to, const Expr& value) {
    const DType from = value.dtype();
    if (!is_narrow_float(to) && !is_narrow_float(from))
      return fmt::format("({}){}", c_type(to), print(value, unary_precedence));
    if (to != DType::float32 && from != DType::float32) return conversion(to, cast(DType::float32, value));
    const std::string name = fmt::format("@{}_of_{}", name_of(to), name_of(from));
    define(to, name, fmt::format("{} a", c_type(from)),
           to == DType::float32 ? std::string{widening_body(from, prelude_.is_cuda)}
                                : narrowing_body(to, prelude_.is_cuda));
    return fmt::format("{}({})", name, print(value));
  }

  void define(DType result, const std::string& name, const std::string& parameters, std::string_view body) {
    prelude_.add(fmt::format("static {}inline {} {}({}) {{\n  {}\n}}", prelude_.is_cuda ? "__device__ " : "",
                             c_type(result), name, parameters, body));
  }

  std::string helper(std::string_view operation, DType dtype, const Apply& node) {
    const std::string name = fmt::format("@{}_{}", operation, name_of(dtype));
    const bool is_extremum = dtype == DType::float32 && (node.op == Op::min || node.op == Op::max);
    define(dtype, name, fmt::format(fmt::runtime(node.args.size() == 1 ? "{0} a" : "{0} a, {0} b"), c_type(dtype)),
           prelude_.is_cuda && is_extremum ? cuda_extremum_body(node.op) : std::string{helper_body(node.op, dtype)});
    std::vector<std::string> args;
    for (const Expr& arg : node.args) args.push_back(print(arg));
    return fmt::format("{}({})", name, fmt::join(args, ", "));
  }

  const Scope& scope_;
  Prelude& prelude_;
};

}  // namespace

void Prelude::add(const std::string& helper) {
  if (std::ranges::count(helpers, helper) == 0) helpers.push_back(helper);
}

std::string Prelude::text() const {
  std::string all;
  for (const std::string& helper : helpers) all += "\n" + helper + "\n";
  return all;
}

std::string_view c_type(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8: return "uint8_t";
    case DType::int8: return "int8_t";
    case DType::int16: return "int16_t";
    case DType::int32: return "int32_t";
    case DType::int64: return "int64_t";
    case DType::float16:
    case DType::bfloat16: return "uint16_t";
    case DType::float32: return "float";
    case DType::float64: return "double";
  }
  throw InternalError{"a type of no known kind"};
}

std::string c_literal(DType dtype, int64_t value) {
  if (dtype == DType::int64) return value == INT64_MIN ? "INT64_MIN" : fmt::format("INT64_C({})", value);
  return value == INT32_MIN ? "INT32_MIN" : std::to_string(value);
}

std::string c_literal(double value, Prelude& prelude) {
  if (std::isfinite(value)) return float_text(value) + "f";
  prelude.uses_math = true;
  return std::isnan(value) ? "NAN" : value > 0 ? "INFINITY" : "-INFINITY";
}

std::string c_expr(const Expr& expr, const Scope& scope, Prelude& prelude) {
  return ExprPrinter{scope, prelude}.print(expr);
}

std::string c_element(const Ref& ref, const Scope& scope, Prelude& prelude) {
  return ExprPrinter{scope, prelude}.element(ref);
}

}  // namespace convmill
