#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/bounds.h"

namespace convmill {

/// How a GPU's copy engine sees one of a kernel's buffers. Axes go from the innermost outwards.
struct TensorMap {
  /// The kernel knows it as BUFFER_map.
  std::string buffer;
  DType dtype = DType::float16;
  Shape extents;
  /// What one copy moves: a box or, with corners, so many channels of so many pixels.
  Shape box;
  int swizzle = 0;
  /// For a convolution's data: where the filter's origin starts and ends, from the image's edges, and its strides.
  Shape lower_corner, upper_corner, steps;
  bool rounds_to_tf32 = false;
};

/// One kernel on a GPU.
struct Launch {
  /// What each thread runs. Its allocations in the arena stand for shared memory, and its parameters are its layer's
  /// or lie in its layer's scratch.
  ir::Kernel kernel;
  /// The variables that the kernel's first statements define.
  ir::Scope scope;
  std::map<std::string, int64_t> scratch_offsets;
  std::vector<TensorMap> maps;

  int64_t blocks = 1, threads = 32;
  /// How many blocks run as one cluster, and how many are meant to fit a multiprocessor.
  int64_t cluster = 1, resident = 1;
  /// If set, no more blocks are launched than fit the GPU at once.
  bool is_persistent = false;
  /// If set, it may start before the kernel before it has ended, and waits for that itself.
  bool starts_early = false;

  /// Of each allocation in shared memory: the period of the widest swizzle.
  static constexpr int64_t shared_alignment = 1024;
};

/// A kernel that shows a convolution's result to a function of the user's, which is its last parameter.
struct Epilogue {
  Launch launch;
  /// Set if it takes the place of its layer's last launch. Otherwise it only reads the result, after all the layers.
  bool is_fused = false;
};

}  // namespace convmill
