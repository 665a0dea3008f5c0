#pragma once

#include "targets/cuda/gemm.h"

namespace convmill::cuda {

/// `mma.sync` and `wgmma` leave 16 rows of sums with a warp alike: lane 4 * quad + t holds, in rows `quad` and `quad +
/// 8`, columns 2 * t and 2 * t + 1 of every eight. Which channel a column stands for is up to the packing of the
/// weights, so we give each lane a `run` of neighbouring channels, which it can store without trading with other lanes.
///
/// This finishes 16 rows by `4 * run` columns of the last nest in that way.
void store_fragments(Gemm& gemm, const ir::Var& row, const ir::Var& column, int64_t run);

/// `@clear<count>(sums)`, for sums that lie in each thread's registers.
ir::Instruction clear_registers(const Gemm& gemm, const ir::Var& first, int64_t count);

}  // namespace convmill::cuda
