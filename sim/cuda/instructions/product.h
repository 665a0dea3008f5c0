#pragma once

#include <span>

#include "cuda/access.h"
#include "cuda/layouts.h"

/// What all matrix instructions share. A matrix is an array of 32-bit words: floats, or the sums of integers.
namespace cudasim {

struct ProductShape {
  int m = 0, n = 0, k = 0;
};
/// Takes a modifier such as `m16n8k16`.
ProductShape product_shape(Site& site);

/// Widens the elements in some bytes to floats. The low bits of a tf32 are dropped.
void widen(Type type, const void* bytes, size_t count, float* to);

/// Adds a (m by k) times b (k by n) to `sums`, whose type is f32 or s32. All three go row by row.
void multiply(ProductShape shape, const float* a, const float* b, uint32_t* sums, Type sum_type, bool saturates);

/// A matrix that is spread over the registers of a warp.
class Fragment {
 public:
  /// `place` gives the index in the matrix of element `i` of a lane.
  Fragment(std::vector<Row> rows, Type type, const std::function<int(int lane, int i)>& place);

  /// As an input.
  void read(Warp& warp, float* matrix) const;
  /// As sums. Those of f16 are f32 in the matrix.
  void read_sums(Warp& warp, uint32_t* matrix) const;
  void write_sums(Warp& warp, const uint32_t* matrix) const;
  /// As the elements are in memory.
  void read_bytes(Warp& warp, uint8_t* matrix) const;
  void write_bytes(Warp& warp, const uint8_t* matrix) const;

  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Row> rows_;
  Type type_;
  /// For each element, in the order in which they lie in the rows.
  std::vector<uint16_t> places_;
};

/// An operand in shared memory, which has 32 bytes along K.
struct SharedMatrix {
  MatrixDescriptor descriptor;
  Type type;
  int rows;
  bool is_mn_major = false, is_negated = false;

  /// Puts element (row, k) at `to[row * row_step + k * k_step]`.
  void read(Block& block, const View& view, Stamp stamp, float* to, ptrdiff_t row_step, ptrdiff_t k_step) const;
};

}  // namespace cudasim
