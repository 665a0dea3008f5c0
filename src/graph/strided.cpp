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

std::vector<int64_t> broadcast_strides(const Shape& shape) {
  std::vector<int64_t> strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Array transposed(const Array& array, const std::vector<int>& axes) {
  const Shape shape = permuted(array.shape(), axes);
  const std::vector<int64_t> strides = permuted(broadcast_strides(array.shape()), axes);
  return strides == broadcast_strides(shape) ? array.reshaped(shape) : gather(array, shape, strides);
}

Array broadcast(const Array& array, const Shape& shape) {
  return array.shape() == shape ? array : gather(array, shape, broadcast_strides(array.shape()));
}

}  // namespace convmill::graph
