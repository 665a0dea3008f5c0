#include "import/tflite/recurrent.h"

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/recurrent.h"
#include "import/common/shapes.h"
#include "import/tflite/integer_lstm.h"

namespace convmill::importer::tflite {
namespace {

/// An input that is a variable tensor.
class VariableInput {
 public:
  VariableInput(Operator& op, size_t input) : op_{op} {
    const int32_t index = element_at(op.stored.inputs(), static_cast<int64_t>(input), "input");
    if (index < 0 || op.inputs[input]) throw refusal("input {} must be a variable tensor", input);
    element = element_of(op.file.tensor(index));
    name_ = fmt::format("{}:{}.{}", op.file.tensor_name(index), op.file.subgraph_index(), index);
  }

  ValueId read(const Shape& shape) const {
    const ValueId value = op_.model.variables.read(op_, name_, {element, shape});
    if (op_.shape(value) != shape)
      throw refusal("its state has the shape {}, but must have {}", to_string(op_.shape(value)), to_string(shape));
    return value;
  }

  void assign(ValueId value) const { op_.model.variables.assign(op_, name_, value); }

  graph::Element element;

 private:
  Operator& op_;
  std::string name_;
};

std::optional<ValueId> float_weights(Operator& op, size_t index) {
  return op.optional_input(index) ? std::optional{as_floats(op, op.input(index))} : std::nullopt;
}

Shape matrix_shape(const Operator& op, size_t index) {
  Shape shape = op.shape(op.input(index));
  if (shape.size() != 2) throw refusal("input {} has the shape {}, but must be a matrix", index, to_string(shape));
  return shape;
}

Transfer activation_of(Operator& op, schema::Activation kind) {
  return [&op, kind](ValueId sum) {
    return kind == schema::Activation::TANH ? op.add_step(graph::Unary{graph::Unary::Kind::tanh}, {sum})
                                            : activated(op, sum, kind);
  };
}

Transfer clip_at(Operator& op, float limit) {
  return [&op, limit](ValueId value) { return limit > 0 ? op.add_step(graph::Clamp{-limit, limit}, {value}) : value; };
}

/// Runs a layer on an input whose steps lie along the first or the second axis. A matrix is one step.
ValueId over_steps(Operator& op, size_t input, bool is_time_major, const std::function<ValueId(ValueId)>& layer) {
  const Shape shape = op.shape(op.input(input));
  if (shape.size() != 2 && shape.size() != 3)
    throw refusal("the data has the shape {}, but must have rank 2 or 3", to_string(shape));
  const int axis = is_time_major ? 0 : 1;
  if (shape.size() == 3) return move_axis(op, layer(move_axis(op, op.input(input), axis, 0)), 0, axis);
  const ValueId result = layer(op.reshape(op.input(input), unsqueezed(shape, {0})));
  return op.reshape(result, squeezed(op.shape(result), {0}));
}

/// Where one direction of a layer finds its data, the first of its weights, and the first of its states.
struct Operands {
  size_t data, weights, state;
  bool is_backwards = false;
};

/// The weights are those for the input, the last output and the cell, the biases, and the projection's. Each kind has
/// the gates in the order input, forget, update, output.
template <class Options>
Lstm float_lstm(Operator& op, size_t first, const Options& options) {
  const bool has_norms = op.inputs.size() == 24;
  const auto gate = [&](size_t k) {
    return Gate{as_floats(op, op.input(first + k)), as_floats(op, op.input(first + 4 + k)), op.input(first + 11 + k),
                k == 2 ? std::nullopt : float_weights(op, first + 8 + std::min<size_t>(k, 2)),
                has_norms ? op.optional_input(20 + k) : std::nullopt};
  };
  Lstm layer{.input = op.optional_input(first) ? std::optional{gate(0)} : std::nullopt,
             .forget = gate(1),
             .update = gate(2),
             .output = gate(3),
             .of_gates = [&op](ValueId sum) { return op.add_step(graph::Unary{graph::Unary::Kind::logistic}, {sum}); },
             .of_update = activation_of(op, options.activation()),
             .of_cell = activation_of(op, options.activation()),
             .limit_cell = clip_at(op, options.cell_clip())};
  if (const std::optional<ValueId> weights = float_weights(op, first + 15)) {
    layer.project = [&op, matrix = *weights, bias = op.optional_input(first + 16),
                     clip = clip_at(op, options.projection_clip())](ValueId shown) {
      return clip(dense(op, shown, {matrix}, bias));
    };
  }
  return layer;
}

template <class Options>
ValueId lstm_direction(Operator& op, const Operands& at, const Options& options, bool is_time_major) {
  return over_steps(op, at.data, is_time_major, [&](ValueId sequence) {
    const VariableInput output{op, at.state}, cell{op, at.state + 1};
    const Shape recurrent = matrix_shape(op, at.weights + 7);
    const int64_t batch = op.shape(sequence)[1];
    const Recurrence how{{output.read({batch, recurrent[1]}), cell.read({batch, recurrent[0]})}, at.is_backwards};
    if (op.type(sequence).quantization && op.inputs.size() > 24)
      throw refusal("TFLite has no kernel for quantised data");
    const LoopValues results = op.type(sequence).quantization
                                   ? integer_lstm(op, sequence, how, {options.cell_clip(), options.projection_clip()})
                                   : lstm(op, float_lstm(op, at.weights, options), sequence, how);
    output.assign(results.carried[0]);
    cell.assign(results.carried[1]);
    return results.stacked[0];
  });
}

ValueId rnn_direction(Operator& op, const Operands& at, schema::Activation activation, bool is_time_major) {
  return over_steps(op, at.data, is_time_major, [&](ValueId sequence) {
    const VariableInput state{op, at.state};
    const Gate gate{as_floats(op, op.input(at.weights)), as_floats(op, op.input(at.weights + 1)),
                    op.input(at.weights + 2)};
    const Recurrence how{{state.read({op.shape(sequence)[1], matrix_shape(op, at.weights)[0]})}, at.is_backwards};
    const LoopValues results = simple_rnn(op, gate, activation_of(op, activation), sequence, how);
    state.assign(results.carried[0]);
    return results.stacked[0];
  });
}

/// The input that goes backwards. An auxiliary one takes the data's place.
size_t backward_input(const Operator& op, size_t auxiliary) {
  for (size_t k = auxiliary + 1; k < op.inputs.size(); ++k)
    if (op.optional_input(k)) throw refusal("weights for an auxiliary input are not supported");
  return op.optional_input(auxiliary) ? auxiliary : 0;
}

ValueId both_directions(Operator& op, const Values& results, bool merges) {
  return merges ? concat(op, results, -1) : op.first_of(results);
}

}  // namespace

ValueId lstm_step(Operator& op) {
  const auto& options = options_of<schema::LstmOptions>(op);
  if (options.is_basic()) throw refusal("the basic kernel is not supported");
  return lstm_direction(op, {0, 1, 18}, options, true);
}

ValueId sequence_lstm(Operator& op) {
  const auto& options = options_of<schema::SequenceLstmOptions>(op);
  if (options.diagonal_recurrent_tensors()) throw refusal("diagonal recurrent weights are not supported");
  const ValueId result = lstm_direction(op, {0, 1, 18}, options, options.time_major());
  return op.reinterpret(result, element_of(op.output()));
}

ValueId bidirectional_lstm(Operator& op) {
  const auto& options = options_of<schema::BidirectionalLstmOptions>(op);
  return both_directions(op,
                         {lstm_direction(op, {0, 1, 35}, options, options.time_major()),
                          lstm_direction(op, {backward_input(op, 39), 18, 37, true}, options, options.time_major())},
                         options.merge_outputs());
}

ValueId rnn_step(Operator& op) {
  return rnn_direction(op, {0, 1, 4}, options_of<schema::RnnOptions>(op).activation(), true);
}

ValueId sequence_rnn(Operator& op) {
  const auto& options = options_of<schema::SequenceRnnOptions>(op);
  return rnn_direction(op, {0, 1, 4}, options.activation(), options.time_major());
}

ValueId bidirectional_rnn(Operator& op) {
  const auto& options = options_of<schema::BidirectionalRnnOptions>(op);
  return both_directions(
      op,
      {rnn_direction(op, {0, 1, 4}, options.activation(), options.time_major()),
       rnn_direction(op, {backward_input(op, 9), 5, 8, true}, options.activation(), options.time_major())},
      options.merge_outputs());
}

/// A dense layer, and then a depthwise convolution over its last results. Those are an image with a row for each call,
/// a column for each of a unit's filters, and a channel for each unit. TFLite's integer kernel has no activation.
ValueId svdf(Operator& op) {
  const auto& options = options_of<schema::SvdfOptions>(op);
  const Shape features = matrix_shape(op, 1), times = matrix_shape(op, 2);
  const int64_t batch = matrix_shape(op, 0)[0], rank = options.rank(), memory = times[1];
  if (rank < 1 || features[0] % rank != 0 || times[0] != features[0])
    throw refusal("the weights {} and {} do not fit a rank of {}", to_string(features), to_string(times), rank);
  const int64_t units = features[0] / rank;
  const VariableInput state{op, 4};
  const ValueId data = op.input(0);
  const bool is_quantized = op.type(data).quantization.has_value();
  const auto weights = [&](size_t k, const Shape& shape, const std::vector<int>& axes) {
    return op.transpose(op.reshape(is_quantized ? op.input(k) : as_floats(op, op.input(k)), {units, rank, shape[1]}),
                        axes);
  };
  const ValueId matrix = op.reshape(weights(1, features, {1, 0, 2}), features);
  const ValueId filter = op.reshape(weights(2, times, {2, 1, 0}), {1, memory, rank, units});
  const ValueId newest = is_quantized ? scaled_product(op, data, matrix, {}, state.element) : dense(op, data, {matrix});
  ValueId window = op.reshape(newest, {batch, 1, rank, units});
  if (memory > 1) {
    window = concat(op, {state.read({batch, memory - 1, rank, units}), window}, 1);
    state.assign(slice_along(op, window, 1, 1, memory - 1));
  }
  const ValueId bias =
      op.optional_input(3)
          ? op.input(3)
          : op.add_constant(op.budget().allocate(is_quantized ? DType::int32 : DType::float32, {units}));
  const auto convolve = [&](ValueId image, ValueId taps, const graph::Element& element) {
    return op.reshape(
        op.add(graph::Conv2d{.groups = units, .filter_layout = graph::ihwo}, {image, taps, bias}, element),
        {batch, units});
  };
  const graph::Element result = element_of(op.output());
  if (!is_quantized) return activation_of(op, options.activation())(convolve(window, filter, result));
  return with_float_multiplier(op, window, filter, result, convolve);
}

}  // namespace convmill::importer::tflite
