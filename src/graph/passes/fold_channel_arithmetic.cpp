#include <algorithm>
#include <cmath>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {
namespace {

/// Takes x in output channel k to x * scales[k] + shifts[k].
struct Affine {
  std::vector<double> scales, shifts;

  bool scales_anything() const {
    return std::ranges::any_of(scales, [](double scale) { return scale != 1; });
  }
};

/// `before`, and then what `user` does to the value `id`, if that is affine in each channel and finite.
std::optional<Affine> followed_by(Affine before, const Graph& graph, const Node& user, ValueId id) {
  const auto* binary = std::get_if<Binary>(&user.op);
  if (binary == nullptr || graph.type(user.output) != graph.type(id)) return std::nullopt;
  const bool leads = user.inputs[0] == id;
  const std::optional<Array>& constant = graph.value(user.inputs[leads ? 1 : 0]).constant;
  if (!constant || constant->size() != constant->shape()[3]) return std::nullopt;

  for (int64_t k = 0; k < std::ssize(before.scales); ++k) {
    const double value = constant->real(k % constant->shape()[3]);
    double scale = 1, shift = 0;
    if (binary->kind == Binary::Kind::add) {
      shift = value;
    } else if (binary->kind == Binary::Kind::subtract) {
      scale = leads ? 1 : -1;
      shift = -scale * value;
    } else if (binary->kind == Binary::Kind::multiply) {
      scale = value;
    } else if (binary->kind == Binary::Kind::divide && leads) {
      scale = 1 / value;
    } else {
      return std::nullopt;
    }
    if (!std::isfinite(scale) || !std::isfinite(shift)) return std::nullopt;
    before.scales[k] *= scale;
    before.shifts[k] = before.shifts[k] * scale + shift;
  }
  return before;
}

/// What a float Conv2d does after summing, unless its bias is known only at run time.
std::optional<Affine> own_bias(const Graph& graph, const Node& node) {
  const TensorType& result = graph.type(node.output);
  if (!std::holds_alternative<Conv2d>(node.op) || result.quantization ||
      result.dtype != graph.type(node.inputs[0]).dtype)
    return std::nullopt;
  Affine affine{std::vector<double>(result.shape[3], 1), std::vector<double>(result.shape[3])};
  if (node.inputs.size() == 2) return affine;
  const std::optional<Array>& bias = graph.value(node.inputs[2]).constant;
  if (!bias) return std::nullopt;
  for (int64_t k = 0; k < result.shape[3]; ++k) affine.shifts[k] = bias->real(k);
  return affine;
}

Array scaled(const Array& filter, int axis, const std::vector<double>& scales) {
  Array result{filter.dtype(), filter.shape()};
  const int64_t run = strides_of(filter.shape())[axis];
  for (int64_t at = 0, count = filter.size(); at < count;) {
    for (const double scale : scales) {
      for (const int64_t end = at + run; at < end; ++at) result.set_real(at, filter.real(at) * scale);
    }
  }
  return result;
}

ValueId add_folded(const Graph& graph, const Node& node, const Affine& affine, Rewriter& rewriter) {
  const Value& filter = graph.value(node.inputs[1]);
  Graph& result = rewriter.graph();
  const int axis = std::get<Conv2d>(node.op).filter_layout.o;
  const ValueId weights = filter.constant && affine.scales_anything()
                              ? result.add_constant(filter.name, scaled(*filter.constant, axis, affine.scales))
                              : rewriter.get(node.inputs[1]);
  const std::string bias_name = node.inputs.size() == 3 ? graph.value(node.inputs[2]).name : node.name + "/bias";
  const ValueId bias =
      result.add_constant(bias_name, Array::of(filter.type.dtype, {std::ssize(affine.shifts)}, affine.shifts));
  return rewriter.replace(node, node.op, {rewriter.get(node.inputs[0]), weights, bias});
}

}  // namespace

Graph fold_channel_arithmetic(const Graph& graph) {
  Rewriter rewriter{graph};
  const std::vector<const Node*> user = sole_users(graph);
  for (const Node& node : graph.nodes()) {
    if (rewriter.has(node.output)) continue;
    std::optional<Affine> affine = own_bias(graph, node), longer = affine;
    std::vector<ValueId> folded, passed;
    const DType dtype = graph.type(node.output).dtype;
    for (ValueId last = node.output; longer && user[last] != nullptr; last = user[last]->output) {
      // A 16-bit batch norm works in float32, and can be folded once it is back in the layer's own type.
      const DType next = graph.type(user[last]->output).dtype;
      if (!is_any<Convert>(user[last]->op) || (next != dtype && next != DType::float32))
        longer = followed_by(*longer, graph, *user[last], last);
      if (!longer || (longer->scales_anything() && !graph.value(node.inputs[1]).constant)) break;
      passed.push_back(user[last]->output);
      if (next != dtype) continue;
      affine = longer;
      folded.insert(folded.end(), passed.begin(), passed.end());
      passed.clear();
    }
    const ValueId image = affine && !folded.empty() ? add_folded(graph, node, *affine, rewriter) : rewriter.copy(node);
    for (const ValueId id : folded) rewriter.set(id, image);
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
