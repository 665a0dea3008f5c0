#include "graph/batch.h"

#include <algorithm>
#include <array>

#include "graph/print.h"
#include "support/overloaded.h"

namespace convmill::graph {
namespace {

/// Where a tensor has its samples: position p along `axis` belongs to sample `p / run % batch`.
struct Samples {
  int axis;
  int64_t run;
  bool operator==(const Samples&) const = default;
};

bool is_in_order(const std::vector<int64_t>& positions) {
  for (int64_t k = 0; k < std::ssize(positions); ++k)
    if (positions[k] != k) return false;
  return true;
}

/// The attributes of an operator, without those that follow the extent of one axis.
std::pair<std::string, std::vector<std::vector<int64_t>>> attributes_beside(Op op, int axis) {
  if (auto* gather = std::get_if<Gather>(&op)) {
    if (axis >= 0) gather->positions[axis].clear();
    return {"", gather->positions};
  }
  if (auto* conv = std::get_if<Conv2d>(&op)) conv->groups = 1;
  return {std::string{name_of(op)} + attributes_of(op), {}};
}

/// Follows the samples through both graphs. A tensor without `Samples` is the same for any batch.
class SampleTracker {
 public:
  SampleTracker(const Graph& two, const Graph& three) : two_{two}, three_{three} {}

  bool holds() {
    if (two_.values().size() != three_.values().size() || two_.nodes().size() != three_.nodes().size() ||
        !two_.roles.states.empty() || !two_.roles.row_counts.empty())
      return false;
    for (const Port& port : two_.inputs())
      if (growing_axis(port.value) == 0) samples_[port.value] = outermost(port.value);
    for (size_t k = 0; k < two_.nodes().size(); ++k)
      if (!follows(two_.nodes()[k], three_.nodes()[k])) return false;
    return std::ranges::all_of(two_.outputs(), [&](const Port& port) {
      return growing_axis(port.value) == 0 && samples_of(port.value) == outermost(port.value);
    });
  }

 private:
  static constexpr int none = -1, irregular = -2;

  /// The one axis whose extent is in proportion to the batch.
  int growing_axis(ValueId id) const {
    const Shape &small = two_.type(id).shape, &large = three_.type(id).shape;
    if (small.size() != large.size()) return irregular;
    int found = none;
    for (int axis = 0; axis < std::ssize(small); ++axis) {
      if (small[axis] == large[axis]) continue;
      if (found != none || small[axis] * 3 != large[axis] * 2) return irregular;
      found = axis;
    }
    return found;
  }

  Samples outermost(ValueId id) const { return {growing_axis(id), two_.type(id).shape[growing_axis(id)] / 2}; }

  std::optional<Samples> samples_of(ValueId id) const {
    return samples_.contains(id) ? std::optional{samples_.at(id)} : std::nullopt;
  }

  /// A constant may grow with the batch, as a class token does, if each sample gets the same.
  bool admits(ValueId id) {
    const int axis = growing_axis(id);
    const std::optional<Array>&small = two_.value(id).constant, &large = three_.value(id).constant;
    if (!small || !large) return !small && !large && axis != irregular && samples_.contains(id) == (axis != none);
    if (axis < 0) return axis == none && *small == *large;
    samples_[id] = outermost(id);
    const size_t run = outermost(id).run * strides_of(small->shape())[axis] * size_of(small->dtype());
    for (size_t at = 0; at < small->bytes().size() / 2; at += run) {
      const std::string sample{small->bytes().substr(2 * at, run)};
      if (small->bytes().substr(2 * at, 2 * run) != sample + sample ||
          large->bytes().substr(3 * at, 3 * run) != sample + sample + sample)
        return false;
    }
    return true;
  }

  bool follows(const Node& node, const Node& twin) {
    const int axis = growing_axis(node.output);
    if (axis == irregular || node.op.index() != twin.op.index() || node.inputs != twin.inputs ||
        node.output != twin.output || attributes_beside(node.op, axis) != attributes_beside(twin.op, axis) ||
        !std::ranges::all_of(node.inputs, [&](ValueId id) { return admits(id); }))
      return false;
    const bool reads_samples = std::ranges::any_of(node.inputs, [&](ValueId id) { return samples_.contains(id); });
    if (axis == none) return !reads_samples && !is_any<Loop>(node.op);
    const std::optional<int64_t> run = run_after(node, twin, axis);
    if (run) samples_[node.output] = {axis, *run};
    return run.has_value();
  }

  /// The run of samples along `axis` of a node's result, unless the node mixes them.
  std::optional<int64_t> run_after(const Node& node, const Node& twin, int axis) const {
    using Run = std::optional<int64_t>;
    const std::optional<Samples> data = samples_of(node.inputs[0]);
    const auto kept_if = [&](bool holds) { return holds && data && data->axis == axis ? Run{data->run} : Run{}; };
    const auto common = [&] {
      std::optional<Samples> found;
      for (const ValueId input : node.inputs) {
        if (!samples_.contains(input)) continue;
        if (samples_.at(input).axis != axis || (found && found != samples_.at(input))) return Run{};
        found = samples_.at(input);
      }
      return found ? Run{found->run} : Run{};
    };
    return std::visit(
        Overloaded{
            [&](const Conv2d& conv) {
              if (samples_.contains(node.inputs[1])) return run_after_products(node, conv, axis);
              const Shape& filter = two_.type(node.inputs[1]).shape;
              const std::array is_pointwise{true, filter[conv.filter_layout.h] == 1 && conv.rows == Slide{},
                                            filter[conv.filter_layout.w] == 1 && conv.columns == Slide{}, false};
              return kept_if(is_pointwise.at(axis));
            },
            [&](const Reshape&) {
              if (!data) return Run{};
              const int64_t elements = data->run * strides_of(two_.type(node.inputs[0]).shape)[data->axis];
              const Shape& shape = two_.type(node.output).shape;
              const int64_t stride = strides_of(shape)[axis];
              return elements % stride == 0 && shape[axis] % (2 * elements / stride) == 0 ? Run{elements / stride}
                                                                                          : Run{};
            },
            [&](const Gather& gather) {
              const std::vector<int64_t>&small = gather.positions[axis],
                    &large = std::get<Gather>(twin.op).positions[axis];
              const auto repeats = [](const auto& list) { return std::ranges::count(list, 0) == std::ssize(list); };
              if (!data && repeats(small) && repeats(large)) return Run{outermost(node.output).run};
              return kept_if(is_in_order(small) && is_in_order(large) &&
                             std::ssize(small) == two_.type(node.inputs[0]).shape[axis]);
            },
            [&](const Transpose&) { return data ? Run{data->run} : Run{}; },
            [&](const Pad& pad) { return kept_if(pad.before[axis] == 0 && pad.after[axis] == 0); },
            [&](const Softmax& softmax) { return kept_if(softmax.axis != axis); },
            [&](const Concat& concat) { return concat.axis != axis ? common() : Run{}; },
            [&](const FloatRescale& rescale) {
              return kept_if(rescale.axis != axis || rescale.multipliers.size() == 1);
            },
            [&](const Take&) { return kept_if(axis != 2 && !samples_.contains(node.inputs[1])); },
            [&](const auto&) {
              if (is_elementwise(node.op)) return common();
              // An axis that grows was not reduced.
              return kept_if(is_any<Mean, Reduction, Sigmoid>(node.op) ||
                             (axis == 0 && is_any<Pool2d, Bilinear>(node.op)) ||
                             (is_any<Normalize>(node.op) && axis + 1 < std::ssize(two_.type(node.output).shape)));
            }},
        node.op);
  }

  /// A product of two tensors is a convolution with groups for each sample.
  std::optional<int64_t> run_after_products(const Node& node, const Conv2d& conv, int axis) const {
    const Shape& shape = two_.type(node.inputs[1]).shape;
    const int64_t in = shape[conv.filter_layout.i], out = shape[conv.filter_layout.o] / conv.groups;
    const Samples filter = samples_.at(node.inputs[1]);
    const bool pairs_up = node.inputs.size() == 2 && axis == 3 && filter.axis == conv.filter_layout.o &&
                          filter.run % out == 0 && samples_of(node.inputs[0]) == Samples{3, filter.run / out * in};
    return pairs_up ? std::optional{filter.run} : std::nullopt;
  }

  const Graph &two_, &three_;
  std::map<ValueId, Samples> samples_;
};

}  // namespace

bool keeps_samples_apart(const Graph& two, const Graph& three) { return SampleTracker{two, three}.holds(); }

}  // namespace convmill::graph
