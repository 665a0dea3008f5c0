#include "import/onnx/recurrent.h"

#include <deque>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/recurrent.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "support/text.h"

namespace convmill::importer::onnx {
namespace {

/// What LSTM, GRU and RNN have in common, for one direction. Their weights hold the gates one after another.
class Direction {
 public:
  Direction(Node& node, int64_t index, int64_t count, int64_t gates)
      : node_{node}, index_{index}, count_{count}, gates_{gates} {
    const Shape recurrent = node.shape(node.input(2));
    units_ = recurrent.empty() ? 0 : recurrent.back();
    if (recurrent != Shape{count, gates * units_, node.attributes.integer("hidden_size", units_)})
      throw refusal("R has the shape {}, which does not fit the direction and hidden_size", to_string(recurrent));
  }

  /// The rows of gate k in one of the inputs, which has so many gates.
  ValueId rows(size_t input, int64_t k, int64_t gates) const {
    Shape shape = node_.shape(node_.input(input));
    if (shape.size() < 2 || shape[0] != count_ || shape[1] != gates * units_)
      throw refusal("input {} has the shape {}, which does not fit the direction and hidden_size", input,
                    to_string(shape));
    const ValueId own =
        take(node_, node_.input(input), {{0, {index_}}, {1, slice_of(node_, shape[1], k * units_, (k + 1) * units_)}});
    return node_.reshape(own, squeezed(node_.shape(own), {0}));
  }

  /// The input's biases come first, and then the recurrent ones.
  std::optional<ValueId> bias(int64_t k) const {
    return node_.optional_input(3) ? std::optional{rows(3, k, 2 * gates_)} : std::nullopt;
  }

  Gate gate(int64_t k) const {
    const std::optional<ValueId> a = bias(k), b = bias(gates_ + k);
    return {rows(1, k, gates_), rows(2, k, gates_),
            a && b ? std::optional{binary_step(node_, graph::Binary::Kind::add, *a, *b)} : std::nullopt};
  }

  ValueId initial(size_t input, int64_t batch, bool is_batch_first) const {
    if (!node_.optional_input(input))
      return node_.add_constant(node_.budget().allocate(node_.dtype(node_.input(0)), {batch, units_}));
    const ValueId all = move_axis(node_, node_.input(input), is_batch_first ? 1 : 0, 0);
    if (node_.shape(all) != Shape{count_, batch, units_})
      throw refusal("the initial state has the wrong shape, {}", to_string(node_.shape(node_.input(input))));
    return node_.reshape(slice_along(node_, all, 0, index_, 1), {batch, units_});
  }

  /// Each direction has as many as `usual`. Their parameters come in turn from two lists.
  std::vector<Transfer> activations(const std::vector<std::string>& usual) const {
    std::vector<std::string> names = node_.attributes.texts("activations");
    const size_t first = names.empty() ? 0 : index_ * usual.size();
    if (names.empty()) names = usual;
    if (names.size() < first + usual.size()) throw refusal("there are too few activations");
    std::vector<std::deque<double>> lists;
    for (const char* name : {"activation_alpha", "activation_beta"}) {
      const std::vector<double> list = node_.attributes.reals(name);
      lists.emplace_back(list.begin(), list.end());
    }
    std::vector<Transfer> functions;
    for (size_t k = 0; k < first + usual.size(); ++k) {
      std::vector<double> own;
      for (size_t p = 0; p < parameter_count(names[k]) && !lists[p].empty(); lists[p++].pop_front())
        own.push_back(lists[p].front());
      if (k >= first)
        functions.emplace_back(
            [&node = node_, name = names[k], own](ValueId data) { return named_activation(node, name, data, own); });
    }
    return functions;
  }

  /// A gate's activation, after any `clip` of its sum.
  Transfer clipped(const Transfer& activation) const {
    if (!node_.attributes.has("clip")) return activation;
    const auto limit = static_cast<float>(node_.attributes.real("clip"));
    return [&node = node_, activation, limit](ValueId sum) {
      return activation(node.add_step(graph::Clamp{-limit, limit}, {sum}));
    };
  }

 private:
  Node& node_;
  int64_t index_, count_, gates_, units_ = 0;
};

/// Runs `layer` in each direction, and joins what they give.
ValueId in_directions(Node& node, int64_t gates, size_t states,
                      const std::function<LoopValues(const Direction&, ValueId, const Recurrence&)>& layer) {
  const std::string way = node.attributes.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool is_batch_first = node.attributes.flag("layout");
  node.attributes.ignore("output_sequence");  // Before opset 7 it says whether the first output is there.
  if (node.rank(node.input(0)) != 3)
    throw refusal("X has the shape {}, but must have rank 3", to_string(node.shape(node.input(0))));
  const ValueId sequence = move_axis(node, node.input(0), is_batch_first ? 1 : 0, 0);
  const Shape shape = node.shape(sequence);
  std::optional<ValueId> lengths = node.optional_input(4);
  const auto is_whole = [&](int64_t length) { return length == shape[0]; };
  if (lengths && node.is_constant(*lengths) && std::ranges::all_of(node.long_list(4, "sequence_lens"), is_whole))
    lengths.reset();
  const int64_t count = way == "bidirectional" ? 2 : 1;
  std::vector<Values> results(1 + states);
  for (int64_t index = 0; index < count; ++index) {
    const Direction direction{node, index, count, gates};
    Recurrence how{.is_backwards = index == 1 || way == "reverse", .lengths = lengths};
    for (size_t k = 0; k < states; ++k) how.initial.push_back(direction.initial(5 + k, shape[1], is_batch_first));
    const LoopValues own = layer(direction, sequence, how);
    results[0].push_back(own.stacked[0]);
    for (size_t k = 0; k < states; ++k) results[1 + k].push_back(own.carried[k]);
  }
  for (size_t k = 0; k < states; ++k)
    node.further_results.push_back(stack(node, results[1 + k], is_batch_first ? 1 : 0));
  return move_axis(node, stack(node, results[0], 1), 2, is_batch_first ? 0 : 2);
}

}  // namespace

ValueId lstm_of(Node& node) {
  return in_directions(node, 4, 2, [&](const Direction& own, ValueId sequence, const Recurrence& how) {
    const std::vector<Transfer> functions = own.activations({"Sigmoid", "Tanh", "Tanh"});
    const auto gate = [&](int64_t k) {
      Gate result = own.gate(k);
      if (node.optional_input(7)) result.peephole = own.rows(7, k, 3);
      return result;
    };
    const Lstm layer{.input = gate(0),
                     .forget = node.attributes.flag("input_forget") ? std::nullopt : std::optional{gate(2)},
                     .update = own.gate(3),
                     .output = gate(1),
                     .of_gates = own.clipped(functions[0]),
                     .of_update = own.clipped(functions[1]),
                     .of_cell = functions[2]};
    return lstm(node, layer, sequence, how);
  });
}

ValueId gru_of(Node& node) {
  return in_directions(node, 3, 1, [&](const Direction& own, ValueId sequence, const Recurrence& how) {
    const std::vector<Transfer> functions = own.activations({"Sigmoid", "Tanh"});
    Gru layer{.update = own.gate(0),
              .reset = own.gate(1),
              .candidate = own.gate(2),
              .of_gates = own.clipped(functions[0]),
              .of_candidate = own.clipped(functions[1]),
              .resets_product = node.attributes.flag("linear_before_reset"),
              .recurrent_bias = own.bias(5)};
    layer.candidate.bias = own.bias(2);
    return gru(node, layer, sequence, how);
  });
}

ValueId rnn_of(Node& node) {
  return in_directions(node, 1, 1, [&](const Direction& own, ValueId sequence, const Recurrence& how) {
    return simple_rnn(node, own.gate(0), own.clipped(own.activations({"Tanh"})[0]), sequence, how);
  });
}

size_t parameter_count(const std::string& activation) {
  const std::string name = lower_case(activation);
  if (name == "affine" || name == "scaledtanh" || name == "hardsigmoid" || name == "clip") return 2;
  return name == "leakyrelu" || name == "thresholdedrelu" || name == "elu" ? 1 : 0;
}

ValueId named_activation(Node& node, const std::string& name, ValueId data, const std::vector<double>& parameters) {
  using enum graph::Binary::Kind;
  const auto given = [&](size_t k, double fallback) { return k < parameters.size() ? parameters[k] : fallback; };
  const auto number = [&](double value) { return node.add_scalar(node.dtype(data), value); };
  const auto line = [&](double slope, double start) {
    return scalar_step(node, add, scalar_step(node, multiply, data, given(0, slope)), given(1, start));
  };
  const auto function = [&](graph::Unary::Kind kind, ValueId value) {
    return node.add_step(graph::Unary{kind}, {value});
  };
  const std::string kind = lower_case(name);
  if (kind == "relu") return node.add_step(graph::Clamp{.low = 0}, {data});
  if (kind == "sigmoid") return function(graph::Unary::Kind::logistic, data);
  if (kind == "tanh") return function(graph::Unary::Kind::tanh, data);
  if (kind == "hardswish") return function(graph::Unary::Kind::hard_swish, data);
  if (kind == "clip")
    return node.add_step(graph::Clamp{static_cast<float>(given(0, -INFINITY)), static_cast<float>(given(1, INFINITY))},
                         {data});
  if (kind == "affine") return line(1, 0);
  if (kind == "hardsigmoid") return node.add_step(graph::Clamp{0, 1}, {line(0.2, 0.5)});
  if (kind == "leakyrelu") return binary_step(node, prelu, data, number(given(0, 0.01)));
  if (kind == "thresholdedrelu") {
    const ValueId is_cut = compare(node, Relation::less_equal, data, number(given(0, 1)));
    return where(node, is_cut, number(0), data);
  }
  if (kind == "scaledtanh")
    return scalar_step(node, multiply,
                       function(graph::Unary::Kind::tanh, scalar_step(node, multiply, data, given(1, 1))), given(0, 1));
  if (kind == "elu") return elu(node, data, given(0, 1));
  if (kind == "softsign") return binary_step(node, divide, data, scalar_step(node, add, absolute(node, data), 1));
  if (kind == "softplus") return softplus(node, data);
  throw refusal("the activation {} is not supported", quote(name));
}

}  // namespace convmill::importer::onnx
