#pragma once

#include "import/common/builder.h"

/// What models do to shapes and indices. Each takes floats, or integers without a scale, and broadcasts as NumPy does.
namespace convmill::importer {

enum class Rounding : uint8_t { towards_zero, down };

/// An integer divisor of 0 that comes at run time counts as 1.
ValueId whole_quotient(Builder& builder, ValueId a, ValueId b, Rounding rounding);
/// What that division leaves.
ValueId remainder_of(Builder& builder, ValueId a, ValueId b, Rounding rounding);

/// An integer to constant powers from 0 to 63.
ValueId whole_power(Builder& builder, ValueId base, ValueId exponents);

/// -1, 0 or 1.
ValueId sign_of(Builder& builder, ValueId data);

/// The data, limited to a range that its type holds.
ValueId limited_to(Builder& builder, ValueId data, double low, double high);

/// The constant 0, 1, ... of `count` numbers, along one of `rank` axes.
ValueId counting(Builder& builder, DType dtype, int64_t count, int axis = 0, int rank = 1);

struct Accumulation {
  /// Whether a sum leaves out the element at its own place.
  bool is_exclusive = false;
  bool is_reversed = false;
};
ValueId cumulative_sum(Builder& builder, ValueId data, int64_t axis, Accumulation how);

/// A bool with a new axis of this extent, which is true at each index.
ValueId one_hot(Builder& builder, ValueId indices, int64_t extent, int64_t axis);

}  // namespace convmill::importer
