#pragma once

#include "targets/cuda/gemm.h"

/// Hopper's and Blackwell's copy engine, and the rings of barriers through which it hands over its tiles.
namespace convmill::cuda {

/// The bytes of one pixel's channels that each step takes. Throws ir::ScheduleError if TMA cannot address the data.
int64_t tma_step_bytes(const Product& product);

/// Has one thread load `a` and `b`, some steps ahead, through a ring named `loads`. The readers' half of the handover
/// for "b" is left to the caller, as is the barrier at the start. `readers` is how many arrivals free a stage.
Teamwork load_by_tma(Gemm& gemm, int64_t readers);

/// If TMA can address the result, has each warp store through shared memory what one iteration of `site` finishes.
/// `corner` is the first row and column of that within the tile.
void store_by_tma(Gemm& gemm, const ir::Var& site, const ir::Var& row, const ir::Var& column, const Shape& box,
                  const std::array<ir::Expr, 2>& corner, Teamwork& teamwork);
/// The shared memory that it takes for each warp.
constexpr int64_t tma_store_bytes(int64_t rows, int64_t row_bytes) { return 2 * rows * row_bytes; }

/// `@descriptor<row_bytes>(first)`: how `wgmma` reads rows of a swizzled tile. `tcgen05.mma` wants bit 46 set too.
extern const char* const descriptor_helper;
/// `@in_first_block(barrier)`
extern const char* const first_block_helper;

}  // namespace convmill::cuda
