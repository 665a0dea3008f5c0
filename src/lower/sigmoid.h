#pragma once

#include <array>

#include "lower/builder.h"

namespace convmill {

/// The constants of a Sigmoid, with 15 fraction bits.
namespace q15 {
constexpr int third = 10923, exp_of_minus_eighth = 28918;
/// e^(-1/4), e^(-1/2), e^-1 and so on.
constexpr std::array factors{25520, 19875, 12055, 4435, 600, 11, 0};
/// The line that is a first guess at a reciprocal, which has 13 fraction bits: 48/17 - 32/17 x.
constexpr int guess_start = 23130, guess_slope = -15420;
}  // namespace q15

/// Of the x in 1 / (1 + exp(-x)), which for tanh is twice the data.
inline int fraction_bits(const graph::Sigmoid& op) { return (op.is_tanh ? 14 : 15) - op.integer_bits; }

/// One loop over two buffers of one axis.
ir::Block sigmoid_loops(const graph::Sigmoid& op, const ir::Buffer& data, const ir::Buffer& out);
ir::Block lower_sigmoid(KernelBuilder& builder, const graph::Sigmoid& op);

}  // namespace convmill
