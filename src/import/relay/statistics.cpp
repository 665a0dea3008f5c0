#include "import/relay/statistics.h"

#include "import/common/composites.h"
#include "import/common/norms.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::relay {
namespace {

std::vector<int64_t> reduced_axes(Node& node) {
  const std::vector<int64_t> axes = node.attributes.integers("axis");
  return node.attributes.flag("exclude") || axes.empty() ? other_axes(axes, node.rank(node.input(0))) : axes;
}

ValueId reduced_value(Node& node, graph::Reduction::Kind kind, ValueId data) {
  if (node.attributes.flag("select_last_index")) throw refusal("select_last_index is not supported");
  const auto element =
      kind == graph::Reduction::Kind::arg_max ? std::optional{graph::Element{DType::int32}} : std::nullopt;
  return reduce(node, kind, data, reduced_axes(node), node.attributes.flag("keepdims"), element);
}

double epsilon_of(Node& node) { return node.attributes.real("epsilon", 1e-5); }

/// `value` times argument 1 and plus argument 2, which lie along `axis`, unless the call turns them off.
ValueId scaled_and_centred(Node& node, ValueId value, int axis) {
  const auto term = [&](size_t k) { return aligned_at(node, node.input(k), axis, node.rank(value)); };
  if (node.attributes.flag("scale", true)) value = binary_step(node, graph::Binary::Kind::multiply, value, term(1));
  return node.attributes.flag("center", true) ? binary_step(node, graph::Binary::Kind::add, value, term(2)) : value;
}

}  // namespace

ValueId reduced(Node& node, graph::Reduction::Kind kind) { return reduced_value(node, kind, node.input(0)); }

ValueId softmax(Node& node) { return node.add(graph::Softmax{node.axis(-1)}, {node.input(0)}); }
ValueId log_softmax_of(Node& node) { return log_softmax(node, node.input(0), node.axis(-1)); }

ValueId reduce_mean(Node& node) {
  return reduce(node, std::nullopt, node.input(0), reduced_axes(node), node.attributes.flag("keepdims"));
}

ValueId reduce_min(Node& node) {
  return reversed_order(node, reduced_value(node, graph::Reduction::Kind::max, reversed_order(node, node.input(0))));
}

ValueId arg_min(Node& node) {
  return reduced_value(node, graph::Reduction::Kind::arg_max, reversed_order(node, node.input(0)));
}

ValueId batch_normalization(Node& node) {
  BatchNorm norm{.mean = node.input(3), .variance = node.input(4), .epsilon = epsilon_of(node)};
  if (node.attributes.flag("scale", true)) norm.gamma = node.input(1);
  if (node.attributes.flag("center", true)) norm.beta = node.input(2);
  return batch_norm(node, node.input(0), node.axis(1), norm);
}

ValueId layer_normalization(Node& node) {
  return scaled_and_centred(node, standardized(node, node.input(0), {node.axis(-1)}, epsilon_of(node)), node.axis(-1));
}

ValueId instance_normalization(Node& node) {
  const std::vector<int64_t> pixels = other_axes({0, node.axis(1)}, node.rank(node.input(0)));
  return scaled_and_centred(node, standardized(node, node.input(0), pixels, epsilon_of(node)), node.axis(1));
}

ValueId group_normalization(Node& node) {
  if (node.axis(1) != 1) throw refusal("the channels must be axis 1");
  const int64_t groups = node.attributes.integer("num_groups");
  return scaled_and_centred(node, standardized_groups(node, node.input(0), 1, groups, epsilon_of(node)), 1);
}

ValueId lrn(Node& node) {
  Attributes& attributes = node.attributes;
  const LocalNorm norm{attributes.integer("size", 5), attributes.real("bias", 2), attributes.real("alpha", 1e-4),
                       attributes.real("beta", 0.75)};
  if (norm.size % 2 == 0) throw refusal("size is {}, but must be odd", norm.size);
  return local_norm(node, node.input(0), node.axis(1), norm);
}

}  // namespace convmill::importer::relay
