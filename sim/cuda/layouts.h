#pragma once

#include <cstdint>

/// Where the tensor cores keep each element, and what their descriptors' bits mean. The tests hold it against CuTe.
namespace cudasim {

struct Position {
  int row, column;
};

/// Element `i` of a lane's fragment for `mma.sync`, with `packed` elements in a register: (m, k), (n, k) and (m, n).
inline Position fragment_a(int packed, int lane, int i) {
  const int reg = i / packed;
  return {(lane >> 2) + (reg & 1) * 8, ((reg >> 1) * 4 + (lane & 3)) * packed + i % packed};
}
inline Position fragment_b(int packed, int lane, int i) {
  return {lane >> 2, (i / packed * 4 + (lane & 3)) * packed + i % packed};
}
/// It goes on in steps of 8 columns for a warp's 16 rows of a `wgmma`.
inline Position fragment_c(int lane, int i) {
  return {(lane >> 2) + (i & 2) * 4, (i >> 2) * 8 + (lane & 3) * 2 + (i & 1)};
}

/// For `ldmatrix` and `stmatrix`: the lane that addresses one half of a register, and the element in its 16 bytes.
inline Position matrix_element(bool is_transposed, int lane, int reg, int half) {
  const Position within = fragment_c(lane, half);
  return is_transposed ? Position{reg * 8 + within.column, within.row} : Position{reg * 8 + within.row, within.column};
}

/// Bits 7 and up of a shared address choose among the 16-byte chunks of a span of 16, 32, 64 or 128 bytes.
inline uint32_t swizzled(uint32_t address, uint32_t span) { return address ^ ((address >> 7) % (span / 16) << 4); }

/// A matrix in shared memory, as `wgmma` and `tcgen05.mma` are told of it.
struct MatrixDescriptor {
  explicit MatrixDescriptor(uint64_t bits)
      : start{field(bits, 0)},
        leading{field(bits, 16)},
        stride{field(bits, 32)},
        span{bits >> 62 == 0 ? 16 : 256U >> (bits >> 62)} {}

  /// Of byte `byte` along K in row `row`.
  uint32_t k_major(uint32_t row, uint32_t byte) const {
    const uint32_t along = span == 16 ? (byte >> 4) * leading + (byte & 15) : byte;
    return swizzled(start + (row >> 3) * stride + (row & 7) * span + along, span);
  }
  /// Of byte `byte` along M or N, at element `k`.
  uint32_t mn_major(uint32_t byte, uint32_t k) const {
    const uint32_t across = byte / span * (span == 16 ? stride : leading),
                   down = (k >> 3) * (span == 16 ? leading : stride);
    return swizzled(start + across + down + (k & 7) * span + byte % span, span);
  }

  uint32_t start, leading, stride, span;

 private:
  static uint32_t field(uint64_t bits, int at) { return static_cast<uint32_t>(bits >> at) % 16384 * 16; }
};

/// The instruction descriptor of `tcgen05.mma`.
struct ProductDescriptor {
  explicit ProductDescriptor(uint32_t bits) : bits{bits} {}

  /// `operand` is 0 for A and 1 for B.
  int format(int operand) const { return field(7 + 3 * operand, 3); }
  bool is_negated(int operand) const { return field(13 + operand, 1) == 1; }
  bool is_mn_major(int operand) const { return field(15 + operand, 1) == 1; }
  bool saturates() const { return field(3, 1) == 1; }
  int sum_format() const { return field(4, 2); }
  int n() const { return field(17, 6) * 8; }
  int m() const { return field(24, 5) * 16; }
  /// Those for sparsity and shifts, and reserved ones.
  bool has_other_bits() const { return (bits & 0xe0800047U) != 0; }

  uint32_t bits;

 private:
  int field(int at, int width) const { return static_cast<int>(bits >> at) & ((1 << width) - 1); }
};

/// The lane and column of tensor memory for element (m, n) of a block's `rows` by `columns` accumulators.
inline Position accumulator_place(bool is_pair, int rows, int columns, int m, int n) {
  if (rows == 128) return {m, n};
  if (!is_pair) return {(m >> 4) * 32 + (m & 15), n};
  return n < columns / 2 ? Position{m, n} : Position{m + 64, n - columns / 2};
}

/// The same for register `i` of `tcgen05.ld` or `tcgen05.st`, whose shape is 32x32b, or 16 lanes by so many bits.
inline Position tensor_fragment(int bits, int lane, int i) {
  switch (bits) {
    case 32: return {lane, i};
    case 64: return {(lane >> 2) + (lane & 1) * 8, i * 2 + (lane >> 1 & 1)};
    case 128: return fragment_a(1, lane, i);
    default: return fragment_c(lane, i);
  }
}

}  // namespace cudasim
