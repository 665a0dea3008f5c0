#include "support/shape.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "support/error.h"

namespace convmill {

void check_shape(std::string_view where, const Shape& shape, DType dtype, int64_t least_extent) {
  if (std::ssize(shape) > max_rank)
    throw ModelError{where, "a tensor has rank {}, over the limit of {}", shape.size(), max_rank};
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) {
    if (extent < least_extent)
      throw ModelError{where, "the shape {} has an extent below {}", to_string(shape), least_extent};
    if (extent > max_tensor_bytes / bytes)
      throw ModelError{where, "a tensor of shape {} is over the limit of {} bytes", to_string(shape), max_tensor_bytes};
    bytes *= std::max<int64_t>(extent, 1);
  }
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

std::vector<int64_t> strides_of(const Shape& shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies{});
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("({})", fmt::join(shape, ", ")); }

}  // namespace convmill
