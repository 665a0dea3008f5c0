#pragma once

#include "targets/cuda/rings.h"

/// The late pass. Until here a kernel is sequential, and the interpreter can run it; this turns its marks into what
/// each thread does.
namespace convmill::cuda {

/// What a schedule declares about its kernel that uses shared memory.
struct KernelPlan {
  /// By the name of the first buffer that the pipelined loop allocates.
  std::map<std::string, Ring> rings;
  /// How many blocks of a cluster lie in each of its columns.
  int64_t cluster_height = 1;
  /// A consumer is the warps that sum a tile. Two take a block's tiles by turns (ping-pong), so that one stores while
  /// the other sums.
  int64_t consumers = 1;
  /// Whether the producers give up their registers to the consumers.
  bool moves_registers = false;
  /// Its maps and its use of the GPU; the rest is filled in.
  Launch launch;
};

/// Gives threads to the nests that have none, and makes a launch of each nest.
Scheduled launched(const Gpu& gpu, Lowered lowered, const KernelPlan& plan = {});

}  // namespace convmill::cuda
