#pragma once

#include "import/common/builder.h"

namespace convmill::importer {

/// A discrete Fourier transform of `length` points, of which the first `bins` results are wanted.
struct Fourier {
  int64_t length = 1, bins = 1;
  /// Whether it is the inverse, which divides by the length.
  bool is_inverse = false;
};

/// The transform along an axis of floats, whose last axis has a real part and perhaps an imaginary one. The result has
/// both. The data is first cut, or padded with zeros, to the length.
ValueId fourier_transform(Builder& builder, ValueId data, int axis, const Fourier& transform);

}  // namespace convmill::importer
