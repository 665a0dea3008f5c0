#include "graph/strided.h"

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

Array broadcast(const Array& array, const Shape& shape) {
  return array.shape() == shape ? array : gather(array, shape, broadcast_strides(array.shape()));
}

}  // namespace convmill::graph
