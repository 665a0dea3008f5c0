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

/// The variables that every kernel on a GPU may use.
struct ThreadVars {
  /// `block` numbers the clusters, and `rank` the blocks of one. `is_elected` is 1 in one lane of each warp.
  ir::Var thread{"thread"}, warp{"warp"}, block{"block"}, rank{"rank"}, is_elected{"is_elected"};
};

/// One kernel on a GPU.
struct Launch {
  /// What each thread runs. Its allocations in the arena stand for shared memory, and its parameters are its layer's
  /// or lie in its layer's scratch.
  ir::Kernel kernel;
  /// The ranges of the ThreadVars.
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
  /// If set, the first blocks to run take the last tiles.
  bool goes_backwards = false;

  /// Of each allocation in shared memory: the period of the widest swizzle.
  static constexpr int64_t shared_alignment = 1024;
};

/// Kernels that show a convolution's result to a function of the user's, which is their last parameter.
struct Epilogue {
  /// One takes the place of the layer's last launch; the other only reads the result, `out`.
  Launch fused, apart;
  /// Whether `fused` shows as many channels at once as `apart` does. The end of a group can cut its runs short.
  bool has_whole_runs = true;
};

}  // namespace convmill
