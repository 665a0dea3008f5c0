#pragma once

#include <functional>
#include <optional>

#include "import/common/control.h"

/// Recurrent layers of floats. Sequences are (steps, batch, features), and weights have a row for each unit.
namespace convmill::importer {

/// An activation, or any other function of one tensor.
using Transfer = std::function<ValueId(ValueId)>;

/// A sum of products with the input and with the layer's last output.
struct Gate {
  ValueId input_weights = 0, recurrent_weights = 0;
  std::optional<ValueId> bias;
  /// An LSTM's weights for the cell. With `norm`, its sum is standardised and multiplied by that before the bias.
  std::optional<ValueId> peephole, norm;
};

/// How a layer goes through its sequence.
struct Recurrence {
  /// The last output, and then for an LSTM the cell.
  Values initial;
  bool is_backwards = false;
  /// For each of the batch, the number of steps after which its state stays and its outputs are zero.
  std::optional<ValueId> lengths;
};

/// Runs `step` from the rows of the sequences and the state to the next state, whose first value is stacked.
LoopValues recur(Builder& builder, Values sequences, const Recurrence& how,
                 const std::function<Values(const Values&, const Values&)>& step);

struct Lstm {
  /// If one of these is absent, it is 1 less the other.
  std::optional<Gate> input, forget;
  Gate update, output;
  Transfer of_gates, of_update, of_cell;
  /// What becomes of the cell and of the output before they are kept.
  Transfer limit_cell = std::identity{}, project = std::identity{};
};
LoopValues lstm(Builder& builder, const Lstm& layer, ValueId sequence, const Recurrence& how);

struct Gru {
  Gate update, reset, candidate;
  Transfer of_gates, of_candidate;
  /// If set, the reset gate multiplies the candidate's recurrent product, which has the bias below. Otherwise it
  /// multiplies the last output before that product.
  bool resets_product = false;
  std::optional<ValueId> recurrent_bias;
};
LoopValues gru(Builder& builder, const Gru& layer, ValueId sequence, const Recurrence& how);

LoopValues simple_rnn(Builder& builder, const Gate& gate, const Transfer& activation, ValueId sequence,
                      const Recurrence& how);

}  // namespace convmill::importer
