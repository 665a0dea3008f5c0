#include "import/tflite/integer_lstm.h"

#include <cmath>

#include "graph/fixed_point.h"
#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/tflite/curves.h"

namespace convmill::importer::tflite {
namespace {

graph::Element steps_of(DType dtype, float scale, int32_t zero_point = 0) {
  return {dtype, graph::Quantization{{scale}, {zero_point}}};
}

/// The operands are numbered as in `float_lstm`. A gate's sum has 12 bits after the point, and the gate itself 15.
class IntegerLstm {
 public:
  IntegerLstm(Operator& op, const Recurrence& how, const LstmClips& clips)
      : op_{op},
        clips_{clips},
        output_{op.type(how.initial[0])},
        cell_{op.type(how.initial[1])},
        is_wide_{output_.dtype == DType::int16} {
    for (const size_t k : {9, 10, 11, 20, 21, 22, 23})
      if (op.optional_input(k))
        throw refusal("with quantised data, peepholes and layer normalisation are not supported");
    const std::optional<int> exponent =
        cell_.dtype == DType::int16 && cell_.quantization ? exponent_of(cell_.scale()) : std::nullopt;
    if (!exponent || *exponent < -15 || *exponent > -9 || !output_.quantization)
      throw refusal("its state must be quantised, and the cell's scale a power of two from 2^-15 to 2^-9");
    if (is_wide_ && op.optional_input(16)) throw refusal("with int16 data, a projection is not supported");
    cell_bits_ = -*exponent;
  }

  /// The products with the input for the gates forget, update, output and perhaps input.
  Values input_sums(ValueId sequence) {
    Values sums;
    for (const size_t k : {1, 2, 3, 0})
      if (k > 0 || op_.optional_input(1))
        sums.push_back(gate_product(sequence, op_.input(1 + k), op_.input(12 + k), DType::int16));
    return sums;
  }

  Values step(const Values& rows, const Values& state) {
    using enum graph::Binary::Kind;
    const auto gate = [&](size_t row, size_t k) {
      return curve(gate_sum(rows[row], state[0], op_.input(5 + k)), k == 2, 12);
    };
    const ValueId forget = gate(0, 1), update = gate(1, 2);
    const ValueId input =
        rows.size() == 4
            ? gate(3, 0)
            : binary_step(op_, subtract, op_.add_constant(Array::of(DType::int16, {}, {INT16_MAX}), gate_.quantization),
                          forget);
    const ValueId kept = product(forget, state[1], 15);
    ValueId cell = binary_step(op_, add, product(input, update, 30 - cell_bits_), kept);
    if (clips_.cell > 0) cell = clipped(cell, clips_.cell);
    const ValueId shown = curve(cell, true, cell_bits_);
    return {output_of(gate(2, 3), shown), cell};
  }

 private:
  ValueId gate_product(ValueId data, ValueId weights, std::optional<ValueId> bias, DType dtype) {
    return dense(op_, data, {.matrix = weights, .rounds_scale_product = true}, bias, steps_of(dtype, sum_.scale()));
  }

  /// With int8 data, the recurrent product does not saturate before the addition.
  ValueId gate_sum(ValueId of_input, ValueId last, ValueId weights) {
    if (is_wide_)
      return binary_step(op_, graph::Binary::Kind::add, gate_product(last, weights, {}, DType::int16), of_input);
    const ValueId earlier = cast(op_, of_input, DType::int32);
    const ValueId recurrent = gate_product(last, weights, {}, DType::int32);
    return op_.add_step(
        graph::Cast{},
        {limited_to(op_, integer_binary(op_, graph::Binary::Kind::add, recurrent, earlier), INT16_MIN, INT16_MAX)},
        sum_);
  }

  ValueId curve(ValueId data, bool is_tanh, int fraction_bits) {
    if (is_wide_) return op_.add_step(sigmoid_curve(std::ldexp(1.0F, -fraction_bits), is_tanh), {data}, gate_);
    return op_.add_step(graph::Sigmoid{is_tanh, 15 - fraction_bits}, {data}, gate_);
  }

  ValueId rescaled(ValueId data, ValueId factor, int shift, graph::Rescale::Ties ties, const graph::Element& result) {
    const ValueId amount = op_.add_number(DType::int32, shift);
    return op_.add_step(graph::Rescale{ties, 0, result.zero_point()}, with_equal_ranks(op_, {data, factor, amount}),
                        result);
  }

  /// a * b / 2^shift, for the cell. TFLite Micro rounds twice.
  ValueId product(ValueId a, ValueId b, int shift) {
    if (is_wide_) return twice_rounded(a, b, std::ldexp(1, -shift), cell_);
    return rescaled(a, b, shift, graph::Rescale::Ties::away_from_zero, cell_);
  }

  ValueId twice_rounded(ValueId a, ValueId b, double real, const graph::Element& result) {
    if (!(real > 0x1p-31 && real < 0.5)) throw refusal("the output's scale is out of range");
    const graph::Multiplier multiplier{real};
    const ValueId factor = cast(op_, b, DType::int32),
                  whole = binary_step(op_, graph::Binary::Kind::multiply, cast(op_, a, DType::int32), factor);
    const ValueId high = rescaled(whole, op_.add_number(DType::int32, static_cast<double>(multiplier.significand)), 31,
                                  graph::Rescale::Ties::up, {DType::int32});
    return rescaled(high, op_.add_number(DType::int32, 1), -multiplier.exponent, graph::Rescale::Ties::away_from_zero,
                    result);
  }

  /// The limit loses its fraction of a step.
  ValueId clipped(ValueId value, float limit) {
    const graph::Element element = op_.type(value);
    const float steps = std::min(std::trunc(limit / element.scale()), static_cast<float>(highest(element.dtype)));
    const auto real = [&](float stored) {
      return (stored - static_cast<float>(element.zero_point())) * element.scale();
    };
    return op_.add_step(graph::Clamp{real(-steps), real(steps)}, {value});
  }

  /// With int8 data, the fifth intermediate tensor has the scale of the product.
  ValueId output_of(ValueId gate, ValueId shown) {
    if (is_wide_) return twice_rounded(gate, shown, 0x1p-30 / output_.scale(), output_);
    const graph::Element hidden =
        element_of(op_.file.tensor(element_at(op_.stored.intermediates(), 4, "intermediate tensor")));
    const ValueId result = twice_rounded(gate, shown, static_cast<float>(0x1p-30 / hidden.scale()), hidden);
    if (!op_.optional_input(16)) return op_.reinterpret(result, output_);
    const ValueId projected = scaled_product(op_, result, op_.input(16), op_.optional_input(17), output_);
    return clips_.projection > 0 ? clipped(projected, clips_.projection) : projected;
  }

  Operator& op_;
  LstmClips clips_;
  graph::Element output_, cell_, sum_ = steps_of(DType::int16, 0x1p-12F), gate_ = steps_of(DType::int16, 0x1p-15F);
  bool is_wide_;
  int cell_bits_ = 0;
};

}  // namespace

LoopValues integer_lstm(Operator& op, ValueId sequence, const Recurrence& how, const LstmClips& clips) {
  IntegerLstm layer{op, how, clips};
  return recur(op, layer.input_sums(sequence), how,
               [&](const Values& rows, const Values& state) { return layer.step(rows, state); });
}

/// The graph works a multiplier out in double, so the weights get the scale that gives just this one.
ValueId with_float_multiplier(Operator& op, ValueId data, ValueId weights, const graph::Element& result,
                              const std::function<ValueId(ValueId, ValueId, const graph::Element&)>& layer) {
  const graph::Element from = op.type(data), own = op.type(weights);
  if (!own.quantization || own.per_channel()) throw refusal("its weights must be quantised, with one scale each");
  const float multiplier = from.scale() * own.scale() / result.scale();
  const graph::Element unit = steps_of(result.dtype, from.scale(), result.zero_point());
  const ValueId sums = layer(data, op.reinterpret(weights, steps_of(own.dtype, multiplier, own.zero_point())), unit);
  return op.reinterpret(sums, result);
}

ValueId scaled_product(Operator& op, ValueId data, ValueId weights, std::optional<ValueId> bias,
                       const graph::Element& result) {
  return with_float_multiplier(op, data, weights, result,
                               [&](ValueId rows, ValueId matrix, const graph::Element& element) {
                                 return dense(op, rows, {matrix}, bias, element);
                               });
}

}  // namespace convmill::importer::tflite
