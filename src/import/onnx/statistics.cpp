#include "import/onnx/statistics.h"

#include <limits>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/norms.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/tensors.h"

namespace convmill::importer::onnx {
namespace {

using Reducer = graph::Reduction::Kind;

/// Before opset 13, all the axes from `axis` on count as one. QLinearSoftmax says which opset it follows.
template <class Operation>
ValueId along_softmax_axis(Node& node, const Operation& operation) {
  const ValueId data = node.input(0);
  const int64_t opset = node.attributes.integer("opset", node.opset);
  const int axis = normalize_axis(node.attributes.integer("axis", opset < 13 ? 1 : -1), node.rank(data));
  if (opset >= 13 || axis == node.rank(data) - 1) return operation(data, axis);
  const Shape shape = node.shape(data);
  return node.reshape(operation(node.reshape(data, flattened(shape, axis)), 1), shape);
}

std::vector<int64_t> reduced_axes(Node& node) {
  const std::vector<int64_t> axes = node.moved_integers("axes", 1);
  const bool none_means_all = !node.attributes.flag("noop_with_empty_axes");
  return axes.empty() && none_means_all ? other_axes({}, node.rank(node.input(0))) : axes;
}

ValueId reduced(Node& node, std::optional<Reducer> kind, ValueId data) {
  return reduce(node, kind, data, reduced_axes(node), node.attributes.flag("keepdims", true));
}

ValueId place_of_largest(Node& node, ValueId data) {
  const int axis = normalize_axis(node.attributes.integer("axis", 0), node.rank(data));
  const bool takes_last = node.attributes.flag("select_last_index");
  const ValueId place = reduce(node, Reducer::arg_max, takes_last ? flip(node, data, {axis}) : data, {axis},
                               node.attributes.flag("keepdims", true), graph::Element{DType::int64});
  if (!takes_last) return place;
  return binary_step(node, graph::Binary::Kind::subtract,
                     node.add_number(DType::int64, static_cast<double>(node.shape(data)[axis] - 1)), place);
}

/// Those from `axis` on.
std::vector<int64_t> normalized_axes(Node& node) {
  const int rank = node.rank(node.input(0));
  std::vector<int64_t> axes = other_axes({}, rank);
  axes.erase(axes.begin(), axes.begin() + normalize_axis(node.attributes.integer("axis", -1), rank));
  return axes;
}

double epsilon_of(Node& node) { return node.attributes.real("epsilon", 1e-5); }

/// Statistics are float32, which is as exact as any 16-bit type asks.
void check_stash_type(Node& node) {
  const DType dtype = dtype_of(node.attributes.integer("stash_type", 1));
  if (!is_float(dtype) || dtype == DType::float64) throw refusal("the stash_type {} is not supported", name_of(dtype));
}

/// `standard` times input 1 and plus input 2, which lie along the channels.
ValueId with_channel_terms(Node& node, ValueId standard) {
  const auto term = [&](size_t k) { return aligned_at(node, node.input(k), 1, node.rank(standard)); };
  const ValueId product = binary_step(node, graph::Binary::Kind::multiply, standard, term(1));
  return binary_step(node, graph::Binary::Kind::add, product, term(2));
}

}  // namespace

ValueId softmax(Node& node) {
  return along_softmax_axis(node, [&](ValueId data, int axis) { return node.add(graph::Softmax{axis}, {data}); });
}

ValueId log_softmax_of(Node& node) {
  return along_softmax_axis(node, [&](ValueId data, int axis) { return log_softmax(node, data, axis); });
}

ValueId reduce_mean(Node& node) { return reduced(node, std::nullopt, node.input(0)); }
ValueId reduce_sum(Node& node) { return reduced(node, Reducer::sum, node.input(0)); }
ValueId reduce_max(Node& node) { return reduced(node, Reducer::max, node.input(0)); }
ValueId reduce_l1(Node& node) { return reduced(node, Reducer::sum, absolute(node, node.input(0))); }

ValueId reduce_min(Node& node) {
  return reversed_order(node, reduced(node, Reducer::max, reversed_order(node, node.input(0))));
}

ValueId reduce_prod(Node& node) {
  const bool keeps_axes = node.attributes.flag("keepdims", true);
  return reduced_axes(node).empty() ? node.input(0) : constant_product(node, node.input(0), keeps_axes);
}

ValueId reduce_l2(Node& node) {
  return euclidean_length(node, node.input(0), reduced_axes(node), node.attributes.flag("keepdims", true));
}

ValueId reduce_sum_square(Node& node) {
  return reduced(node, Reducer::sum, binary_step(node, graph::Binary::Kind::multiply, node.input(0), node.input(0)));
}

/// The largest value is taken out first, so that no power overflows. An infinite one counts as the largest float32.
ValueId reduce_log_sum_exp(Node& node) {
  using enum graph::Binary::Kind;
  constexpr float most = std::numeric_limits<float>::max();
  return in_float32(node, node.input(0), [&](ValueId data) {
    const ValueId largest = node.add_step(graph::Clamp{.low = -most, .high = most},
                                          {reduce(node, Reducer::max, data, reduced_axes(node), true)});
    const ValueId powers =
        node.add_step(graph::Unary{graph::Unary::Kind::exp}, {binary_step(node, subtract, data, largest)});
    const ValueId excess = node.add_step(graph::Unary{graph::Unary::Kind::log}, {reduced(node, Reducer::sum, powers)});
    return binary_step(node, add, excess, node.reshape(largest, node.shape(excess)));
  });
}

ValueId arg_max(Node& node) { return place_of_largest(node, node.input(0)); }
ValueId arg_min(Node& node) { return place_of_largest(node, reversed_order(node, node.input(0))); }

/// Training mode takes the data's own statistics. Exporters use it to standardise weights. Before opset 14 it is told
/// by `is_test` or, for want of that, by further outputs.
ValueId batch_normalization(Node& node) {
  const ValueId data = node.input(0);
  node.attributes.ignore("momentum");  // It bears on those outputs alone.
  const bool by_channel = node.attributes.flag("spatial", true);
  const bool is_test = node.attributes.flag("is_test", node.opset >= 14 || node.output_count == 1);
  if (node.attributes.flag("training_mode") || !is_test) {
    if (!by_channel) throw refusal("spatial is 0, which is not supported in training mode");
    return with_channel_terms(node, standardized(node, data, other_axes({1}, node.rank(data)), epsilon_of(node)));
  }
  const BatchNorm norm{node.input(1), node.input(2), node.input(3), node.input(4), epsilon_of(node)};
  return batch_norm(node, data, normalize_axis(1, node.rank(data)), norm);
}

ValueId layer_normalization(Node& node) {
  check_stash_type(node);
  const ValueId standard = standardized(node, node.input(0), normalized_axes(node), epsilon_of(node));
  const ValueId result = binary_step(node, graph::Binary::Kind::multiply, standard, node.input(1));
  return node.optional_input(2) ? binary_step(node, graph::Binary::Kind::add, result, node.input(2)) : result;
}

ValueId rms_normalization(Node& node) {
  check_stash_type(node);
  const ValueId unit = over_root_mean_square(node, node.input(0), normalized_axes(node), epsilon_of(node));
  return binary_step(node, graph::Binary::Kind::multiply, cast(node, unit, node.dtype(node.input(1))), node.input(1));
}

ValueId instance_normalization(Node& node) {
  const std::vector<int64_t> pixels = other_axes({0, 1}, node.rank(node.input(0)));
  return with_channel_terms(node, standardized(node, node.input(0), pixels, epsilon_of(node)));
}

/// Before opset 21, the scale and the bias have a value for each group.
ValueId group_normalization(Node& node) {
  check_stash_type(node);
  const Shape shape = node.shape(node.input(0));
  const int64_t groups = node.attributes.integer("num_groups");
  const ValueId standard =
      standardized_groups(node, node.input(0), normalize_axis(1, node.rank(node.input(0))), groups, epsilon_of(node));
  if (node.opset >= 21) return with_channel_terms(node, standard);
  return node.reshape(with_channel_terms(node, node.reshape(standard, infer_extent(shape, {shape[0], groups, -1}))),
                      shape);
}

/// A row of zeros stays as it is.
ValueId lp_normalization(Node& node) {
  const int64_t order = node.attributes.integer("p", 2), axis = node.attributes.integer("axis", -1);
  if (order != 1 && order != 2) throw refusal("p is {}, but must be 1 or 2", order);
  return in_float32(node, node.input(0), [&](ValueId data) {
    const ValueId length = order == 2 ? euclidean_length(node, data, {axis}, true)
                                      : reduce(node, Reducer::sum, absolute(node, data), {axis}, true);
    const ValueId one = node.add_scalar(node.dtype(data), 1);
    const ValueId divisor = where(node, cast(node, length, DType::boolean), length, one);
    return binary(node, graph::Binary::Kind::divide, data, divisor);
  });
}

ValueId lrn(Node& node) {
  Attributes& attributes = node.attributes;
  const LocalNorm norm{attributes.integer("size"), attributes.real("bias", 1), attributes.real("alpha", 1e-4),
                       attributes.real("beta", 0.75)};
  return local_norm(node, node.input(0), 1, norm);
}

}  // namespace convmill::importer::onnx
