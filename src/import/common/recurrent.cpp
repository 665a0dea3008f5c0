#include "import/common/recurrent.h"

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/norms.h"
#include "import/common/refusal.h"

namespace convmill::importer {
namespace {

ValueId sum_of(Builder& builder, ValueId a, ValueId b) { return binary_step(builder, graph::Binary::Kind::add, a, b); }
ValueId product_of(Builder& builder, ValueId a, ValueId b) {
  return binary_step(builder, graph::Binary::Kind::multiply, a, b);
}
ValueId one_less(Builder& builder, ValueId gate) {
  return binary_step(builder, graph::Binary::Kind::subtract, builder.add_scalar(builder.dtype(gate), 1), gate);
}

/// The products with the input, for all steps at once.
Values input_sums(Builder& builder, const std::vector<Gate>& gates, ValueId sequence) {
  Values sums;
  for (const Gate& gate : gates)
    sums.push_back(dense(builder, sequence, {gate.input_weights}, gate.norm ? std::nullopt : gate.bias));
  return sums;
}

/// Each gate has a product of its own, which the sum and the activation then join as one layer.
ValueId gate_sum(Builder& builder, const Gate& gate, ValueId of_input, ValueId last, std::optional<ValueId> cell = {}) {
  ValueId sum = sum_of(builder, dense(builder, last, {gate.recurrent_weights}), of_input);
  if (gate.peephole && cell) sum = sum_of(builder, sum, product_of(builder, *cell, *gate.peephole));
  if (!gate.norm) return sum;
  sum = product_of(builder, standardized(builder, sum, {-1}, 1e-8), *gate.norm);
  return gate.bias ? sum_of(builder, sum, *gate.bias) : sum;
}

}  // namespace

LoopValues recur(Builder& builder, Values sequences, const Recurrence& how,
                 const std::function<Values(const Values&, const Values&)>& step) {
  const Shape shape = builder.shape(sequences.at(0));
  for (const ValueId state : how.initial) {
    if (shape.size() != 3 || builder.rank(state) != 2 || builder.shape(state)[0] != shape[1])
      throw refusal("a state of the shape {} does not fit a sequence of {}", to_string(builder.shape(state)),
                    to_string(shape));
  }
  if (how.lengths) {
    const ValueId times = counting(builder, builder.dtype(*how.lengths), shape[0], 0, 3);
    sequences.push_back(compare(builder, Relation::less, times, builder.reshape(*how.lengths, {1, shape[1], 1})));
  }
  return scan(builder, sequences, how.initial, how.is_backwards, [&](const Values& rows, const Values& state) {
    Values next = step(rows, state);
    if (!how.lengths) return LoopValues{next, {next[0]}};
    const ValueId output = where(builder, rows.back(), next[0], builder.add_number(builder.dtype(next[0]), 0));
    for (size_t k = 0; k < next.size(); ++k) next[k] = where(builder, rows.back(), next[k], state[k]);
    return LoopValues{next, {output}};
  });
}

LoopValues lstm(Builder& builder, const Lstm& layer, ValueId sequence, const Recurrence& how) {
  std::vector<Gate> gates{layer.update, layer.output};
  for (const std::optional<Gate>& gate : {layer.input, layer.forget})
    if (gate) gates.push_back(*gate);
  return recur(builder, input_sums(builder, gates, sequence), how, [&](const Values& rows, const Values& state) {
    const auto gate = [&](size_t k, ValueId cell) {
      return layer.of_gates(gate_sum(builder, gates.at(k), rows[k], state[0], cell));
    };
    const ValueId first = gate(2, state[1]), second = gates.size() == 4 ? gate(3, state[1]) : one_less(builder, first);
    const ValueId kept = product_of(builder, layer.input ? second : first, state[1]);
    const ValueId update = layer.of_update(gate_sum(builder, layer.update, rows[0], state[0]));
    const ValueId cell =
        layer.limit_cell(sum_of(builder, product_of(builder, update, layer.input ? first : second), kept));
    const ValueId shown = layer.of_cell(cell);
    return Values{layer.project(product_of(builder, gate(1, cell), shown)), cell};
  });
}

LoopValues gru(Builder& builder, const Gru& layer, ValueId sequence, const Recurrence& how) {
  const Values sums = input_sums(builder, {layer.update, layer.reset, layer.candidate}, sequence);
  return recur(builder, sums, how, [&](const Values& rows, const Values& state) {
    const ValueId last = state[0], update = layer.of_gates(gate_sum(builder, layer.update, rows[0], last));
    const ValueId reset = layer.of_gates(gate_sum(builder, layer.reset, rows[1], last));
    const ValueId product = dense(builder, layer.resets_product ? last : product_of(builder, reset, last),
                                  {layer.candidate.recurrent_weights}, layer.recurrent_bias);
    const ValueId candidate = layer.of_candidate(
        sum_of(builder, layer.resets_product ? product_of(builder, product, reset) : product, rows[2]));
    const ValueId gap = binary_step(builder, graph::Binary::Kind::subtract, last, candidate);
    return Values{sum_of(builder, product_of(builder, gap, update), candidate)};
  });
}

LoopValues simple_rnn(Builder& builder, const Gate& gate, const Transfer& activation, ValueId sequence,
                      const Recurrence& how) {
  return recur(builder, input_sums(builder, {gate}, sequence), how, [&](const Values& rows, const Values& state) {
    return Values{activation(gate_sum(builder, gate, rows[0], state[0]))};
  });
}

}  // namespace convmill::importer
