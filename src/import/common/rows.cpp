#include "import/common/rows.h"

#include <algorithm>

#include "graph/strided.h"
#include "import/common/composites.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

ModelError needs_fixed_shape() {
  return refusal("it needs a fixed shape, but the length of its data is known only at run time")
      .hint("end the model before this node with --output, which gives the rows and their count");
}

/// The axis of a Reshape's result that holds just the rows along `axis`.
int reshaped_axis(const Shape& from, const Shape& to, int axis) {
  for (int k = 0; k < std::ssize(to); ++k)
    if (to[k] == from[axis] && flattened(to, k) == flattened(from, axis)) return k;
  throw needs_fixed_shape();
}

/// The axis of a node's result that has the rows along `axis` of input k.
int axis_after(const graph::Graph& graph, const graph::Node& node, size_t k, int axis) {
  const graph::Op& op = node.op;
  if (graph::is_any<graph::Reshape>(op))
    return reshaped_axis(graph.type(node.inputs[0]).shape, graph.type(node.output).shape, axis);
  if (const auto* transpose = std::get_if<graph::Transpose>(&op)) return graph::inverse(transpose->axes)[axis];
  if (graph::is_any<graph::Take>(op) && k == 1 && axis == 1) return 2;
  const auto* gather = std::get_if<graph::Gather>(&op);
  const auto* concat = std::get_if<graph::Concat>(&op);
  const auto* reduction = std::get_if<graph::Reduction>(&op);
  const auto* softmax = std::get_if<graph::Softmax>(&op);
  const bool keeps_apart =
      graph::is_elementwise(op) ||
      (gather != nullptr && gather->positions[axis][0] == 0 && graph::common_step(gather->positions[axis]) == 1) ||
      (concat != nullptr && concat->axis != axis) || (softmax != nullptr && softmax->axis != axis) ||
      (reduction != nullptr && std::ranges::count(reduction->axes, axis) == 0);
  if (!keeps_apart) throw needs_fixed_shape();
  return axis;
}

}  // namespace

void VaryingRows::follow(Builder& builder, ValueId first, const std::vector<ValueId>& results) {
  const graph::Graph& graph = builder.graph();
  const std::vector<graph::Node> nodes{std::ranges::lower_bound(graph.nodes(), first, {}, &graph::Node::output),
                                       graph.nodes().end()};
  for (const graph::Node& node : nodes) {
    for (size_t k = 0; k < node.inputs.size() && !graph::is_any<graph::Check>(node.op); ++k) {
      if (!varies(node.inputs[k])) continue;
      const Extent from = extents_.at(node.inputs[k]);
      Extent to{axis_after(graph, node, k, from.axis), from.count};
      const int64_t room = builder.shape(node.inputs[k])[from.axis], kept = builder.shape(node.output)[to.axis];
      if (kept < room)
        to.count = number_step(builder, graph::Binary::Kind::minimum, to.count, static_cast<double>(kept));
      if (kept > room || extents_.try_emplace(node.output, to).first->second != to) throw needs_fixed_shape();
    }
  }
  if (!std::ranges::all_of(results, [&](ValueId result) { return varies(result); })) throw needs_fixed_shape();
}

std::optional<ValueId> VaryingRows::count_of(ValueId output) const {
  if (!varies(output)) return std::nullopt;
  const Extent& extent = extents_.at(output);
  if (extent.axis != 0)
    throw refusal("its extent along axis {} depends on the data, but only the first may", extent.axis)
        .hint("name a tensor before it with --output");
  return extent.count;
}

}  // namespace convmill::importer
