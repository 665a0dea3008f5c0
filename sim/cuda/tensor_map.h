#pragma once

#include <array>
#include <cstdint>

namespace cudasim {

/// What the emulator keeps in the 128 opaque bytes of a `CUtensorMap`. Axis 0 is the innermost.
struct TensorMap {
  static constexpr uint32_t signature = 0x70616d74;

  uint64_t base = 0;
  /// Callers clear a bit of this word, to work round a fault of some drivers.
  uint64_t unused = uint64_t{1} << 21;
  /// In bytes, for each axis after the first.
  std::array<uint64_t, 4> strides{};
  /// The highest index on each axis.
  std::array<uint32_t, 5> last{};
  /// For im2col: the channels, then the pixels.
  std::array<uint16_t, 5> box{};
  /// For im2col: W, H and D.
  std::array<int16_t, 3> lower{}, upper{};
  std::array<uint8_t, 5> steps{};
  uint8_t rank = 0, element_bytes = 0, span = 16;
  bool is_im2col = false, rounds_to_tf32 = false, fills_with_nan = false;
  uint32_t check = signature;
};
static_assert(sizeof(TensorMap) <= 128);

/// These take the arguments of `cuTensorMapEncodeTiled` and `cuTensorMapEncodeIm2col`, and throw Fault for those that
/// cuda.h rules out.
void encode_tiled(void* map, int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                  const uint32_t* box, const uint32_t* steps, int interleave, int swizzle, int promotion, int fill);
void encode_im2col(void* map, int type, uint32_t rank, void* base, const uint64_t* sizes, const uint64_t* strides,
                   const int* lower, const int* upper, uint32_t channels, uint32_t pixels, const uint32_t* steps,
                   int interleave, int swizzle, int promotion, int fill);

}  // namespace cudasim
