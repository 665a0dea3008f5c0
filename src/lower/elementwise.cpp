#include "lower/elementwise.h"

#include <cmath>

#include "lower/quantized.h"
#include "support/error.h"

namespace convmill {
namespace {

using namespace ir;
using graph::Binary;
using graph::Element;

Op op_of(Binary::Kind kind) {
  switch (kind) {
    case Binary::Kind::add: return Op::add;
    case Binary::Kind::subtract: return Op::subtract;
    case Binary::Kind::multiply: return Op::multiply;
    case Binary::Kind::divide: return Op::divide;
    case Binary::Kind::minimum: return Op::min;
    case Binary::Kind::maximum: return Op::max;
  }
  throw InternalError{"a binary operator of no known kind"};
}

/// `a` and `b` are unpacked.
Expr binary(Op op, const Expr& a, const Element& a_type, const Expr& b, const Element& b_type, const Element& result) {
  if (is_float(result.dtype)) return apply(op, {a, b});
  if (op == Op::multiply) return rescale(a * b, Multiplier::of(a_type.scale() * b_type.scale() / result.scale()));
  const int64_t headroom = result.dtype == DType::int16 ? 1 << 15 : 1 << 20;
  const double common = 2.0 * std::max(a_type.scale(), b_type.scale());
  const auto aligned = [&](const Expr& value, const Element& type) {
    return rescale(value * headroom, Multiplier::of(type.scale() / common));
  };
  return rescale(apply(op, {aligned(a, a_type), aligned(b, b_type)}),
                 Multiplier::of(common / (static_cast<double>(headroom) * result.scale())));
}

/// The bounds come first, so that a NaN passes through.
Expr clamp(const graph::Clamp& range, const Expr& stored, const Element& type) {
  const DType working = is_float(type.dtype) ? DType::float32 : DType::int32;
  const auto bound = [&](float value) { return cast(working, quantize(real(DType::float32, value), type)); };
  Expr value = cast(working, stored);
  if (range.low != -INFINITY) value = max(bound(range.low), value);
  if (range.high != INFINITY) value = min(bound(range.high), value);
  return cast(type.dtype, value);
}

Expr convert(const Expr& value, const Element& from, const Element& to) {
  if (is_float(from.dtype)) return quantize(value, to);
  if (is_float(to.dtype)) return repack(cast(DType::float32, value) * real(DType::float32, from.scale()), to);
  return repack(rescale(value, Multiplier::of(static_cast<double>(from.scale()) / to.scale())), to);
}

}  // namespace

Expr lower_elementwise(const graph::Graph& graph, const graph::Node& node, const std::vector<Expr>& inputs) {
  const Element &first = graph.type(node.inputs.front()), &last = graph.type(node.inputs.back());
  const Element& result = graph.type(node.output);
  if (const auto* range = std::get_if<graph::Clamp>(&node.op)) return clamp(*range, inputs[0], result);
  if (const auto* op = std::get_if<Binary>(&node.op))
    return repack(binary(op_of(op->kind), unpack(inputs[0], first), first, unpack(inputs[1], last), last, result),
                  result);
  return convert(unpack(inputs[0], first), first, result);
}

}  // namespace convmill
