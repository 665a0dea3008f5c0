#pragma once

#include "api/problem.h"

namespace convmill::gpu {

/// Some whole images of a problem, or some rows of one, as a problem of their own.
struct Piece {
  Problem problem;
  /// Where it starts in the input and in the output, in pixels.
  int64_t first_input = 0, first_output = 0;
};

/// Kernels index with 32 bits. This cuts a problem into pieces whose padded input and whose sums have at most so many
/// bytes. Throws Error if the output's shape is wrong; a Statement finds any other fault.
std::vector<Piece> pieces_of(const Problem& problem, int64_t most_bytes = max_tensor_bytes);

/// Of one pixel's channels.
int64_t pixel_bytes(const Layout& image);

}  // namespace convmill::gpu
