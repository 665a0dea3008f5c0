#include "graph/strided.h"

#include <algorithm>
#include <cstring>

namespace convmill::graph {
namespace {

template <int64_t size>
Array gather_sized(const Array& array, const Shape& shape, const std::vector<int64_t>& strides) {
  Array result{array.dtype(), shape};
  const char* from = array.bytes().data();
  char* to = result.elements<char>().data();
  for_each_offset(shape, strides,
                  [&](int64_t at, int64_t offset) { std::memcpy(to + at * size, from + offset * size, size); });
  return result;
}

Array gather(const Array& array, const Shape& shape, const std::vector<int64_t>& strides) {
  switch (size_of(array.dtype())) {
    case 1: return gather_sized<1>(array, shape, strides);
    case 2: return gather_sized<2>(array, shape, strides);
    case 4: return gather_sized<4>(array, shape, strides);
    default: return gather_sized<8>(array, shape, strides);
  }
}

}  // namespace

std::vector<int> inverse(const std::vector<int>& axes) {
  std::vector<int> result(axes.size());
  for (int k = 0; k < std::ssize(axes); ++k) result[axes[k]] = k;
  return result;
}

bool keeps_order(const Shape& shape, const std::vector<int>& axes) {
  return permuted(broadcast_strides(shape), axes) == broadcast_strides(permuted(shape, axes));
}

std::vector<int64_t> broadcast_strides(const Shape& shape) {
  std::vector<int64_t> strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Array transposed(const Array& array, const std::vector<int>& axes) {
  const Shape shape = permuted(array.shape(), axes);
  if (keeps_order(array.shape(), axes)) return array.reshaped(shape);
  return gather(array, shape, permuted(strides_of(array.shape()), axes));
}

Array gathered(const Array& array, const std::vector<std::vector<int64_t>>& positions) {
  Shape shape;
  for (const std::vector<int64_t>& along : positions) shape.push_back(std::ssize(along));
  Array result{array.dtype(), shape};
  const std::vector<int64_t> from = strides_of(array.shape()), to = strides_of(shape);
  const int64_t size = size_of(array.dtype());
  for (int64_t at = 0, count = result.size(); at < count; ++at) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      offset += positions[axis][at / to[axis] % shape[axis]] * from[axis];
    std::memcpy(&result.elements<char>()[at * size], &array.bytes()[offset * size], size);
  }
  return result;
}

Array concatenated(const std::vector<Array>& parts, int axis, const Shape& shape) {
  Array result{parts[0].dtype(), shape};
  const int64_t blocks = element_count({shape.begin(), shape.begin() + axis});
  char* to = result.elements<char>().data();
  for (int64_t block = 0; block < blocks; ++block) {
    for (const Array& part : parts) {
      const int64_t bytes = std::ssize(part.bytes()) / blocks;
      to = std::copy_n(&part.bytes()[block * bytes], bytes, to);
    }
  }
  return result;
}

std::optional<int64_t> common_step(const std::vector<int64_t>& positions) {
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  const auto differs = [&](int64_t a, int64_t b) { return b - a != step; };
  return std::ranges::adjacent_find(positions, differs) == positions.end() ? std::optional{step} : std::nullopt;
}

Array broadcast(const Array& array, const Shape& shape) {
  return array.shape() == shape ? array : gather(array, shape, broadcast_strides(array.shape()));
}

}  // namespace convmill::graph
