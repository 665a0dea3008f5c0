#include "graph/print.h"

#include <fmt/format.h>

#include "support/overloaded.h"
#include "support/text.h"

namespace convmill::graph {
namespace {

std::string to_string(const Slide& rows, const Slide& columns) {
  std::string text;
  if (rows.stride != 1 || columns.stride != 1) text += fmt::format(", strides=({}, {})", rows.stride, columns.stride);
  if (rows.dilation != 1 || columns.dilation != 1)
    text += fmt::format(", dilations=({}, {})", rows.dilation, columns.dilation);
  if (rows.pads() || columns.pads())
    text += fmt::format(", padding=(({}, {}), ({}, {}))", rows.pad_before, rows.pad_after, columns.pad_before,
                        columns.pad_after);
  return text;
}

std::string attributes(const Conv2d& conv) {
  std::string layout(4, 'O');
  layout[conv.filter_layout.h] = 'H';
  layout[conv.filter_layout.w] = 'W';
  layout[conv.filter_layout.i] = 'I';
  std::string text = ", filter=" + layout + to_string(conv.rows, conv.columns);
  if (conv.groups != 1) text += fmt::format(", groups={}", conv.groups);
  if (conv.rounds_scale_product) text += ", rounds_scale_product";
  return text;
}

std::string attributes(const Pool2d& pool) {
  std::string text = fmt::format(", window=({}, {}){}", pool.height, pool.width, to_string(pool.rows, pool.columns));
  if (pool.overhang[0] + pool.overhang[1] != 0) text += fmt::format(", overhang=({})", fmt::join(pool.overhang, ", "));
  if (pool.count_padding) text += ", count_padding";
  return text;
}

/// A list with its middle left out, if it is long.
template <class T>
std::string abridged(const std::vector<T>& list) {
  if (list.size() <= 5) return fmt::format("({})", fmt::join(list, ", "));
  return fmt::format("({}, ..., {})", fmt::join(list.begin(), list.begin() + 3, ", "), list.back());
}

std::string attributes(const Gather& gather) {
  std::string text;
  for (const std::vector<int64_t>& positions : gather.positions) text += ", " + abridged(positions);
  return text;
}

std::string definition(const Graph& graph, ValueId id, std::string_view meaning) {
  const Value& value = graph.value(id);
  return fmt::format("%{} = {}: {}  # {}\n", id, meaning, graph::to_string(value.type), printable(value.name));
}

}  // namespace

std::string attributes_of(const Op& op) {
  return std::visit(
      Overloaded{
          [](const Conv2d& conv) { return attributes(conv); },
          [](const Pool2d& pool) { return attributes(pool); },
          [](const Clamp& clamp) { return fmt::format(", low={}, high={}", clamp.low, clamp.high); },
          [](const Convert& convert) { return std::string{convert.ties_to_even ? ", ties=even" : ""}; },
          [](const Softmax& softmax) { return fmt::format(", axis={}, beta={}", softmax.axis, softmax.beta); },
          [](const Mean& mean) { return fmt::format(", axes=({})", fmt::join(mean.axes, ", ")); },
          [](const Reduction& reduction) { return fmt::format(", axes=({})", fmt::join(reduction.axes, ", ")); },
          [](const Lookup& lookup) { return ", table=" + abridged(lookup.table); },
          [](const Curve& curve) { return fmt::format(", pieces={}", curve.above.size() + curve.below.size()); },
          [](const Rescale& rescale) {
            return fmt::format(", ties={}, zero_points=({}, {})", rescale.ties == Rescale::Ties::up ? "up" : "away",
                               rescale.data_zero, rescale.result_zero);
          },
          [](const FloatRescale& rescale) {
            return fmt::format(", in={}, ties={}, multipliers={}, zero_points=({}, {})", name_of(rescale.arithmetic),
                               rescale.ties == Rescale::Ties::up ? "up" : "away", abridged(rescale.multipliers),
                               abridged(rescale.data_zeros), rescale.result_zero);
          },
          [](const Check& check) { return ", least=" + abridged(check.least) + ", most=" + abridged(check.most); },
          [](const Bilinear& bilinear) {
            return ", rows=" + abridged(bilinear.rows) + ", columns=" + abridged(bilinear.columns);
          },
          [](const Sigmoid& sigmoid) { return fmt::format(", integer_bits={}", sigmoid.integer_bits); },
          [](const Unfold& unfold) {
            return fmt::format(", taps={}{}, groups={}", unfold.taps, to_string(unfold.slide, {}), unfold.groups);
          },
          [](const TopK& top) { return std::string{top.smallest ? ", smallest" : ""}; },
          [](const Suppress& op) { return fmt::format(", overlap={}, least_score={}", op.overlap, op.least_score); },
          [](const Scatter& scatter) {
            return scatter.kind ? fmt::format(", by={}", name_of(Binary{*scatter.kind})) : "";
          },
          [](const Loop& loop) { return fmt::format(", steps={}, carried={}", loop.steps, loop.carried); },
          [](const LoopResult& result) { return fmt::format(", output={}", result.output); },
          [](const Assign& assign) { return assign.steps > 1 ? fmt::format(", loop_steps={}", assign.steps) : ""; },
          [](const Append& append) { return fmt::format(", axis={}", append.axis); },
          [](const Gather& gather) { return attributes(gather); },
          [](const Concat& concat) { return fmt::format(", axis={}", concat.axis); },
          [](const Transpose& transpose) { return fmt::format(", axes=({})", fmt::join(transpose.axes, ", ")); },
          [](const Pad& pad) {
            return fmt::format(", before=({}), after=({}), value={}", fmt::join(pad.before, ", "),
                               fmt::join(pad.after, ", "), pad.value);
          },
          [](const auto& /*plain*/) { return std::string{}; }},
      op);
}

std::string_view name_of(const Op& op) {
  static constexpr std::array binaries{"add",     "subtract", "multiply", "divide",      "minimum",
                                       "maximum", "power",    "prelu",    "shift_right", "squared_difference"};
  static constexpr std::array unaries{"exp",        "log",   "sqrt",  "tanh", "erf", "logistic",
                                      "hard_swish", "floor", "round", "sin",  "cos", "atan"};
  static constexpr std::array relations{"less", "less_equal", "equal"};
  static constexpr std::array reductions{"sum", "reduce_max", "arg_max"};
  return std::visit(
      Overloaded{[](const Conv2d&) { return "conv2d"; },
                 [](const Pool2d& pool) { return pool.kind == Pool2d::Kind::max ? "max_pool" : "average_pool"; },
                 [](const Binary& binary) { return binaries.at(static_cast<size_t>(binary.kind)); },
                 [](const Unary& unary) { return unaries.at(static_cast<size_t>(unary.kind)); },
                 [](const Reduction& reduction) { return reductions.at(static_cast<size_t>(reduction.kind)); },
                 [](const Compare& compare) { return relations.at(static_cast<size_t>(compare.kind)); },
                 [](const Sigmoid& sigmoid) { return sigmoid.is_tanh ? "fixed_tanh" : "fixed_logistic"; },
                 [](const Unfold&) { return "unfold"; },
                 [](const TopK&) { return "top_k"; },
                 [](const Suppress&) { return "suppress"; },
                 [](const Scatter&) { return "scatter"; },
                 [](const Loop&) { return "loop"; },
                 [](const LoopResult&) { return "loop_result"; },
                 [](const Copy&) { return "copy"; },
                 [](const Assign&) { return "assign"; },
                 [](const Stack&) { return "stack"; },
                 [](const Append&) { return "append"; },
                 [](const Select&) { return "select"; },
                 [](const Take&) { return "take"; },
                 [](const Check&) { return "check"; },
                 [](const FloatRescale&) { return "float_rescale"; },
                 [](const Curve&) { return "curve"; },
                 [](const Rescale&) { return "rescale"; },
                 [](const Lookup&) { return "lookup"; },
                 [](const Cast&) { return "cast"; },
                 [](const Bilinear&) { return "bilinear"; },
                 [](const Gather&) { return "gather"; },
                 [](const Concat&) { return "concat"; },
                 [](const Clamp&) { return "clamp"; },
                 [](const Convert&) { return "convert"; },
                 [](const Softmax&) { return "softmax"; },
                 [](const Mean&) { return "mean"; },
                 [](const Reshape&) { return "reshape"; },
                 [](const Transpose&) { return "transpose"; },
                 [](const Pad&) { return "pad"; },
                 [](const Normalize&) { return "normalize"; }},
      op);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const Port& input : graph.caller_inputs()) text += definition(graph, input.value, "input");
  for (size_t k = 0; k < graph.roles.states.size(); ++k)
    text += definition(graph, graph.state(k), fmt::format("state, next %{}", graph.next_state(k)));
  std::vector<bool> shown(graph.values().size());
  const auto show_constant = [&](ValueId id) {
    if (graph.value(id).constant && !shown[id]) text += definition(graph, id, "constant");
    shown[id] = true;
  };
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) show_constant(input);
    text +=
        definition(graph, node.output,
                   fmt::format("{}(%{}{})", name_of(node.op), fmt::join(node.inputs, ", %"), attributes_of(node.op)));
  }
  for (const Port& output : graph.caller_outputs()) {
    show_constant(output.value);
    text += fmt::format("output %{}  # {}\n", output.value, printable(output.name));
  }
  return text;
}

}  // namespace convmill::graph
