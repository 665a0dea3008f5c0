#pragma once

#include "targets/cuda/last_nest.h"

/// Hopper's and Blackwell's copy engine.
namespace convmill::cuda {

/// The bytes of one pixel's channels that each step takes. Throws ir::ScheduleError if TMA cannot address the data.
int64_t tma_step_bytes(const Product& product);

/// Has one thread load `a` and `b`, some steps ahead of their reader.
KernelPlan load_by_tma(Gemm& gemm, Engine reader);

/// If the tile has room for it and TMA can address it, has another thread load the residual while the sums are made.
/// The last nest's rows must not be split yet.
void load_residual_by_tma(Gemm& gemm, const LastNest& last, KernelPlan& plan);

/// If TMA can address the result, has each warp store its boxes through shared memory. A user's epilogue may overwrite
/// what it is shown, and so follows plain stores instead.
void store_by_tma(Gemm& gemm, const LastNest& last, KernelPlan& plan);
/// The shared memory that it takes for each warp.
constexpr int64_t tma_store_bytes(int64_t rows) { return 2 * rows * 128; }

}  // namespace convmill::cuda
