#pragma once

#include "import/common/builder.h"

/// Functions of one float that several formats have, and that the graph has no node for.
namespace convmill::importer {

/// These two take integers without a scale too.
ValueId negated(Builder& builder, ValueId data);
ValueId absolute(Builder& builder, ValueId data);

/// slope * x + start, without a step that would change nothing.
ValueId affine(Builder& builder, ValueId data, double slope, double start);
ValueId ceiling(Builder& builder, ValueId data);
ValueId reciprocal(Builder& builder, ValueId data);
ValueId inverse_root(Builder& builder, ValueId data);
/// The usual exponents need no call of `powf`, and so keep a layer its vector instructions.
ValueId raised(Builder& builder, ValueId data, double exponent);

/// x where that is positive, and otherwise alpha * (e^x - 1).
ValueId elu(Builder& builder, ValueId data, double alpha);
/// x times the normal distribution's integral up to x, or the usual approximation of that with tanh.
ValueId gelu(Builder& builder, ValueId data, bool approximate);
/// log(1 + x), which keeps its precision for a tiny x.
ValueId log_one_plus(Builder& builder, ValueId data);
/// log(1 + e^x), without overflow.
ValueId softplus(Builder& builder, ValueId data);
/// x * tanh(softplus(x))
ValueId mish(Builder& builder, ValueId data);

/// C's `atan2`.
ValueId angle_of(Builder& builder, ValueId y, ValueId x);

}  // namespace convmill::importer
