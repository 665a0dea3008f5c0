#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/dtype.h"
#include "support/shape.h"

namespace convmill::graph {

/// A stored integer q stands for the real number (q - zero point) * scale. There is either one pair for the whole
/// tensor or, for constants alone, one for each index along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  int axis = 0;

  bool per_channel() const { return scales.size() > 1 || zero_points.size() > 1; }
  float scale(int64_t channel = 0) const { return scales[scales.size() == 1 ? 0 : channel]; }
  int32_t zero_point(int64_t channel = 0) const { return zero_points[zero_points.size() == 1 ? 0 : channel]; }
  bool operator==(const Quantization&) const = default;
};

/// What one element is.
struct Element {
  DType dtype = DType::float32;
  std::optional<Quantization> quantization;

  bool is_unscaled_integer() const { return !is_float(dtype) && !quantization; }
  bool per_channel() const { return quantization && quantization->per_channel(); }
  /// These are 1 and 0 for an element that is not quantised.
  float scale(int64_t channel = 0) const { return quantization ? quantization->scale(channel) : 1; }
  int32_t zero_point(int64_t channel = 0) const { return quantization ? quantization->zero_point(channel) : 0; }
  bool operator==(const Element&) const = default;
};

struct TensorType : Element {
  Shape shape;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// Such as "int8(1, 49, 10, 1) scale 0.5847 zero 83".
std::string to_string(const TensorType& type);

}  // namespace convmill::graph
