#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/type.h"
#include "support/array.h"

/// How the reference evaluator reads and makes tensors.
namespace convmill::graph::reference {

/// An input's elements, with their meaning.
struct Tensor {
  const Array& array;
  const TensorType& type;

  /// An integer less its zero point, or a float as it is.
  double centred(int64_t at) const { return array.real(at) - type.zero_point(); }
  int64_t steps(int64_t at) const { return array.integer(at) - type.zero_point(); }
};
using Inputs = std::vector<Tensor>;

/// The stored integer that lies `steps` above the zero point, or the nearest that there is.
inline int64_t saturated(const Element& element, int64_t steps, int64_t channel = 0) {
  return std::clamp(steps + element.zero_point(channel), lowest(element.dtype), highest(element.dtype));
}

/// What is stored for a real number.
inline double stored(const Element& element, double real, int64_t channel = 0, bool ties_to_even = false) {
  if (is_float(element.dtype)) return real;
  const float quotient = static_cast<float>(real) / element.scale(channel);
  const float steps = ties_to_even ? std::nearbyint(quotient) : std::round(quotient);
  const auto limited = static_cast<int64_t>(std::isnan(steps) ? 0 : std::clamp(steps, -1e6F, 1e6F));
  return static_cast<double>(saturated(element, limited, channel));
}

/// The tensor whose element at each flat index is `element(at)`.
template <class Function>
Array tabulate(const TensorType& type, Function element) {
  Array result{type.dtype, type.shape};
  for (int64_t at = 0, count = result.size(); at < count; ++at) result.set_real(at, static_cast<double>(element(at)));
  return result;
}

/// A NaN counts as larger than any number.
inline bool is_larger(double a, double b) { return std::isnan(a) ? !std::isnan(b) : a > b; }

/// Copies one element, of any type, without rounding an int64.
inline void copy_element(const Array& from, int64_t source, Array& to, int64_t at) {
  const int64_t size = size_of(from.dtype());
  std::ranges::copy(from.bytes().substr(source * size, size), to.elements<char>().begin() + at * size);
}

/// Maps a flat index to the channel whose scale applies to it.
inline auto channel_finder(const TensorType& type) {
  const bool varies = type.quantization && type.per_channel();
  const int64_t stride = varies ? strides_of(type.shape)[type.quantization->axis] : 1;
  const int64_t count = varies ? type.shape[type.quantization->axis] : 1;
  return [=](int64_t at) { return varies ? at / stride % count : 0; };
}

}  // namespace convmill::graph::reference
