#pragma once

#include "schedule/schedule.h"
#include "targets/target.h"

/// What all the CUDA schedules share: the machine, its memories and its workers.
namespace convmill::cuda {

/// An architecture, and the figures of its usual card for the cost model.
struct Gpu {
  /// Such as 80 for sm_80.
  int generation;
  int64_t multiprocessors;
  /// For each multiprocessor: its shared memory, and the float16 products that it sums in a clock.
  int64_t shared_bytes, products_per_clock;
  TargetOptions options;
  /// If set, a convolution calls a user's function on each run of channels that it has stored.
  bool runs_epilogue = false;
};

constexpr int64_t warp_size = 32, warpgroup_size = 128;
/// Of the arena and of each tensor in it.
constexpr int64_t arena_alignment = 256;

/// Workers to bind loops to. Directly nested loops may share one kind. `grid` is all the threads of a kernel, and
/// `threads` those of a block, which take turns if there are too few. `warps` are those of a warpgroup inside a loop
/// over `warpgroups`, and otherwise those of a block. `blocks` are clusters, in a kernel that has any; the blocks of
/// one form a grid, and are ranked down its first column and then down the next.
constexpr const char *grid = "grid", *blocks = "block", *cluster_rows = "cluster_row",
                     *cluster_columns = "cluster_column", *warpgroups = "warpgroup", *warps = "warp", *lanes = "lane",
                     *threads = "thread";
constexpr bool spans_cluster(std::string_view workers) { return workers == cluster_rows || workers == cluster_columns; }

/// Each thread's registers. An axis that a bound loop indexes is dealt out among that loop's workers.
constexpr ir::Memory thread_memory{.name = "registers", .is_private = true};
/// Blackwell's accumulators, with a lane for each row.
constexpr ir::Memory tensor_memory{"tensor"};
constexpr int64_t tensor_lanes = 128;

/// A block's shared memory, swizzled for rows of so many bytes if that is 32, 64 or 128.
constexpr ir::Memory shared_memory(int64_t row_bytes = 0) {
  const std::string_view name = row_bytes == 128  ? "shared128"
                                : row_bytes == 64 ? "shared64"
                                : row_bytes == 32 ? "shared32"
                                                  : "shared";
  return {.name = name, .swizzle = name == "shared" ? 0 : static_cast<int>(row_bytes)};
}
constexpr bool is_shared(const ir::Memory& memory) { return memory.name.starts_with("shared"); }

}  // namespace convmill::cuda
