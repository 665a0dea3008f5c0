#include "cuda/tensor_map.h"

#include <cstring>

#include "cuda/fault.h"

namespace cudasim {
namespace {

int64_t within(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) fail("tensor map: ", name, " is ", value, ", outside ", least, " to ", most);
  return value;
}

uint64_t multiple(const char* name, uint64_t value, uint64_t of) {
  if (value % of != 0) fail("tensor map: ", name, " is no multiple of ", of);
  return value;
}

TensorMap common_part(int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                      const uint32_t* steps, int interleave, int swizzle, int promotion, int fill) {
  constexpr std::array<uint8_t, 13> element_bytes{1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  constexpr int first_real = 6, first_tf32 = 11;
  if (interleave != 0) fail("tensor map: the emulator does not model interleaving");
  within("the L2 promotion", promotion, 0, 3);
  TensorMap map;
  map.base = multiple("the address", reinterpret_cast<uintptr_t>(base), 16);
  map.rank = within("the rank", rank, 1, 5);
  map.element_bytes = element_bytes[within("the type", type, 0, element_bytes.size() - 1)];
  map.span = 16 << within("the swizzle", swizzle, 0, 3);
  map.rounds_to_tf32 = type >= first_tf32;
  map.fills_with_nan = within("the fill", fill, 0, type >= first_real ? 1 : 0) == 1;
  for (uint32_t axis = 0; axis < rank; ++axis) {
    map.last[axis] = within("a size", sizes[axis], 1, int64_t{1} << 32) - 1;
    map.steps[axis] = within("a traversal stride", steps[axis], 1, 8);
    if (axis > 0)
      map.strides[axis - 1] =
          multiple("a stride", within("a stride", strides[axis - 1], 0, (int64_t{1} << 40) - 1), 16);
  }
  return map;
}

void finish_map(void* place, const TensorMap& map) {
  const int inner_bytes = map.box[0] * map.element_bytes;
  multiple("the size of the box's rows in bytes", inner_bytes, 16);
  if (map.span > 16) within("the size of the box's swizzled rows in bytes", inner_bytes, 16, map.span);
  multiple("the map's own address", reinterpret_cast<uintptr_t>(place), 64);
  std::memset(place, 0, 128);
  std::memcpy(place, &map, sizeof map);
}

}  // namespace

void encode_tiled(void* map, int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                  const uint32_t* box, const uint32_t* steps, int interleave, int swizzle, int promotion, int fill) {
  TensorMap tiled = common_part(type, rank, base, sizes, strides, steps, interleave, swizzle, promotion, fill);
  for (uint32_t axis = 0; axis < rank; ++axis) tiled.box[axis] = within("a side of the box", box[axis], 1, 256);
  finish_map(map, tiled);
}

void encode_im2col(void* map, int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                   const int* lower, const int* upper, uint32_t channels, uint32_t pixels, const uint32_t* steps,
                   int interleave, int swizzle, int promotion, int fill) {
  within("the rank", rank, 3, 5);
  TensorMap im2col = common_part(type, rank, base, sizes, strides, steps, interleave, swizzle, promotion, fill);
  im2col.is_im2col = true;
  im2col.box[0] = within("the number of channels", channels, 1, 256);
  im2col.box[1] = within("the number of pixels", pixels, 1, 1024);
  const int64_t reach = int64_t{1} << (16 / (rank - 2) - 1);
  for (uint32_t axis = 0; axis < rank - 2; ++axis) {
    im2col.lower[axis] = within("a lower corner", lower[axis], -reach, reach - 1);
    im2col.upper[axis] = within("an upper corner", upper[axis], -reach, reach - 1);
    if (static_cast<int64_t>(sizes[axis + 1]) + upper[axis] <= lower[axis])
      fail("tensor map: the corners leave an empty box");
  }
  finish_map(map, im2col);
}

}  // namespace cudasim
