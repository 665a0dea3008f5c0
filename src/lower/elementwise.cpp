#include "lower/elementwise.h"

#include <cmath>

#include "lower/quantized.h"
#include "lower/quantized_sum.h"
#include "support/error.h"

namespace convmill {
namespace {

using namespace ir;
using graph::Binary;
using graph::Compare;
using graph::Element;
using graph::Unary;

Op op_of(Binary::Kind kind) {
  switch (kind) {
    case Binary::Kind::add: return Op::add;
    case Binary::Kind::subtract: return Op::subtract;
    case Binary::Kind::multiply: return Op::multiply;
    case Binary::Kind::divide: return Op::divide;
    case Binary::Kind::minimum: return Op::min;
    case Binary::Kind::maximum: return Op::max;
    case Binary::Kind::power: return Op::pow;
    default: throw InternalError{"a binary operator that is no single operation"};
  }
}

/// `a` and `b` are unpacked, and so is the result.
Expr product(const Expr& a, const Element& a_type, const Expr& b, const Element& b_type, const Element& result) {
  if (is_float(result.dtype)) return a * b;
  return rescale(a * b, Multiplier::of(a_type.scale() * b_type.scale() / result.scale()));
}

/// Here the result is as it is stored.
Expr binary(Op op, const Expr& a, const Element& a_type, const Expr& b, const Element& b_type, const Element& result) {
  if (op == Op::multiply) return repack(product(a, a_type, b, b_type, result), result);
  if (b.as<Real>() != nullptr && (op == Op::min || op == Op::max)) return repack(apply(op, {b, a}), result);
  if (is_float(result.dtype) || op == Op::min || op == Op::max) return repack(apply(op, {a, b}), result);
  return quantized_sum(op, a, a_type, b, b_type, result);
}

/// On the stored values, and wide enough that nothing overflows before the result wraps.
Expr integer_binary(Binary::Kind kind, const Expr& first, const Expr& second) {
  const bool stays_in_range =
      kind == Binary::Kind::minimum || kind == Binary::Kind::maximum || kind == Binary::Kind::shift_right;
  const DType working = stays_in_range && first.dtype() != DType::int64 ? DType::int32 : DType::int64;
  const Expr a = cast(working, first), b = cast(working, second);
  if (kind == Binary::Kind::divide) return truncated_quotient(a, max(b, 1));
  if (kind == Binary::Kind::shift_right) return apply(Op::shift_right, {a, min(max(b, 0), 8 * size_of(working) - 1)});
  return apply(op_of(kind), {a, b});
}

/// The half is added after all of the shift but its last bit, where it cannot overflow.
Expr rescale_once(const graph::Rescale& op, const std::vector<Expr>& inputs, DType dtype) {
  Expr product = (cast(DType::int64, inputs[0]) - op.data_zero) * cast(DType::int64, inputs[1]);
  if (op.ties == graph::Rescale::Ties::away_from_zero) product = product + apply(Op::shift_right, {product, 63});
  const Expr doubled = apply(Op::shift_right, {product, cast(DType::int64, min(max(inputs[2], 1), 63) - 1)});
  const Expr rounded = apply(Op::shift_right, {doubled + 1, 1}) + op.result_zero;
  return cast(dtype, min(max(rounded, lowest(dtype)), highest(dtype)));
}

/// One of the two terms is always zero. Unlike a choice between them, their sum suits any vector unit.
Expr prelu(const Expr& a, const Element& a_type, const Expr& b, const Element& b_type, const Element& result) {
  const Expr above = max(0, a), below = product(min(0, a), a_type, b, b_type, result);
  return (is_float(result.dtype) ? above : rescale(above, Multiplier::of(a_type.scale() / result.scale()))) + below;
}

Expr relation(Compare::Kind kind, const Expr& a, const Expr& b) {
  if (kind == Compare::Kind::equal) return both(less_equal(a, b), less_equal(b, a));
  return kind == Compare::Kind::less ? less(a, b) : less_equal(a, b);
}

/// A quantised number is compared in steps of 1/256.
Expr comparable(const Expr& stored, const Element& type) {
  if (type.dtype == DType::int64) return stored;
  return type.quantization ? rescale(unpack(stored, type) * 256, Multiplier::of(type.scale())) : unpack(stored, type);
}

/// For the operand of a function whose own error is larger: a division by a constant as a product, which is quicker.
Expr without_division(const Expr& x) {
  const auto* quotient = as_op(x, Op::divide);
  const auto* divisor = quotient != nullptr ? quotient->args[1].as<Real>() : nullptr;
  if (divisor == nullptr || !std::isnormal(static_cast<float>(1 / divisor->value))) return x;
  return quotient->args[0] * real(DType::float32, 1 / divisor->value);
}

Expr unary(Unary::Kind kind, const Expr& x) {
  switch (kind) {
    case Unary::Kind::exp: return apply(Op::exp, {x});
    case Unary::Kind::log: return apply(Op::log, {x});
    case Unary::Kind::sqrt: return apply(Op::sqrt, {x});
    case Unary::Kind::tanh: return apply(Op::tanh, {x});
    case Unary::Kind::erf: return apply(Op::erf, {without_division(x)});
    case Unary::Kind::sin: return apply(Op::sin, {x});
    case Unary::Kind::cos: return apply(Op::cos, {x});
    case Unary::Kind::atan: return apply(Op::atan, {x});
    case Unary::Kind::floor: return apply(Op::floor, {x});
    case Unary::Kind::round: return apply(Op::rint, {x});
    case Unary::Kind::logistic: return 1 / (1 + apply(Op::exp, {0 - x}));
    case Unary::Kind::hard_swish: return x * (min(6, max(0, x + 3)) * real(DType::float32, 1.0 / 6));
  }
  throw InternalError{"a unary operator of no known kind"};
}

Expr clamp(const graph::Clamp& range, const Expr& stored, const Element& type) {
  const DType working = is_float(type.dtype) ? DType::float32 : DType::int32;
  const auto bound = [&](float value) { return cast(working, quantize(real(DType::float32, value), type)); };
  Expr value = cast(working, stored);
  if (range.low != -INFINITY) value = max(bound(range.low), value);
  if (range.high != INFINITY) value = min(bound(range.high), value);
  return cast(type.dtype, value);
}

/// A float32 cannot hold the highest int32, but rounds it up to the first number that is too high.
Expr truncated(const Expr& value, DType dtype) {
  const auto bound = [](int64_t limit) { return real(DType::float32, static_cast<float>(limit)); };
  const DType working = dtype == DType::int64 ? dtype : DType::int32;
  return cast(dtype,
              select(less_equal(bound(highest(dtype)), value), integer(working, highest(dtype)),
                     select(less(bound(lowest(dtype)), value), cast(working, value), integer(working, lowest(dtype)))));
}

Expr convert(const graph::Convert& op, const Expr& value, const Element& from, const Element& to) {
  if (is_float(from.dtype)) return quantize(value, to, op.ties_to_even ? Op::rint : Op::round);
  if (is_float(to.dtype)) return repack(cast(DType::float32, value) * real(DType::float32, from.scale()), to);
  return repack(rescale(value, Multiplier::of(static_cast<double>(from.scale()) / to.scale())), to);
}

}  // namespace

Expr lower_elementwise(const graph::Graph& graph, const graph::Node& node, const std::vector<Expr>& inputs) {
  const Element &first = graph.type(node.inputs.front()), &last = graph.type(node.inputs.back());
  const Element& result = graph.type(node.output);
  if (const auto* range = std::get_if<graph::Clamp>(&node.op)) return clamp(*range, inputs[0], result);
  if (std::holds_alternative<graph::Cast>(node.op))
    return is_float(first.dtype) ? truncated(unpack(inputs[0], first), result.dtype) : cast(result.dtype, inputs[0]);
  if (const auto* op = std::get_if<graph::Rescale>(&node.op)) return rescale_once(*op, inputs, result.dtype);
  if (const auto* op = std::get_if<Binary>(&node.op); op != nullptr && result.is_unscaled_integer())
    return cast(result.dtype, integer_binary(op->kind, inputs[0], inputs[1]));
  if (const auto* op = std::get_if<Compare>(&node.op))
    return relation(op->kind, comparable(inputs[0], first), comparable(inputs[1], last));
  if (std::holds_alternative<graph::Select>(node.op)) return select(inputs[0], inputs[1], inputs[2]);
  const Expr a = unpack(inputs.front(), first), b = unpack(inputs.back(), last);
  if (const auto* op = std::get_if<Unary>(&node.op)) return repack(unary(op->kind, a), result);
  const auto* op = std::get_if<Binary>(&node.op);
  if (op == nullptr) return convert(std::get<graph::Convert>(node.op), a, first, result);
  if (op->kind == Binary::Kind::prelu) return repack(prelu(a, first, b, last, result), result);
  if (op->kind == Binary::Kind::squared_difference)
    return repack(quantized_squared_difference(a, first, b, last, result), result);
  return binary(op_of(op->kind), a, first, b, last, result);
}

}  // namespace convmill
