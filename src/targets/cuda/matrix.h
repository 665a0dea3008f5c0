#pragma once

#include "targets/cuda/fragments.h"

/// Each generation's matrix instruction: where it keeps its sums, and its text. An instruction takes its layout back as
/// a parameter, since a schedule may have split an axis of it. `row_bytes` is the pitch, and the swizzle, of both
/// factors in shared memory.
namespace convmill::cuda {

/// Which lane holds which element of a fragment is not specified, so only wmma's own instructions reach one.
constexpr int64_t wmma_side = 16;
constexpr ir::Memory wmma_sums{"wmma.sum", "@fragment<float, 8>", "@fragment<int32_t, 8>"};
constexpr ir::Memory wmma_rows{"wmma.a", "@fragment<uint32_t, 8>", "@fragment<uint32_t, 2>"};
constexpr ir::Memory wmma_columns{"wmma.b", wmma_rows.float_register, wmma_rows.integer_register};
/// Defines those types.
extern const char* const wmma_fragments;
Layout wmma_layout();
ir::Instruction wmma_mma(const Factors& factors);
ir::Instruction wmma_clear(const Factors& factors);
/// From and to shared memory, where rows lie `pitch` elements apart.
ir::Instruction wmma_load(DType dtype, ir::Memory memory, int64_t pitch);
ir::Instruction wmma_store(DType dtype);

/// 16 rows of 32 bytes, in four registers of each lane.
constexpr ir::Memory mma_rows{"mma.a", "uint4", "uint4"}, mma_columns{"mma.b", "uint4", "uint4"};
/// Of two instructions side by side, which make 16 columns.
Layout mma_layout();
ir::Instruction mma_sync(const Factors& factors, const Layout& layout);
ir::Instruction ldmatrix(DType dtype, ir::Memory memory, int64_t row_bytes);
/// For sums that lie in each thread's registers.
ir::Instruction clear_registers(const Factors& factors, const Layout& layout);

Layout wgmma_layout(int64_t columns);
ir::Instruction wgmma(const Factors& factors, const Layout& layout, int64_t row_bytes);

/// Of one block, or of a pair. Each block has the sums of 128 rows in its tensor memory, a row in each lane of that.
Layout tcgen05_layout(int64_t group, int64_t columns);
/// After `tcgen05_clear` the next product overwrites the sums. The two keep track of that in the variable `has_sums`.
ir::Instruction tcgen05_mma(const Factors& factors, const Layout& layout, int64_t row_bytes);
ir::Instruction tcgen05_clear(const Factors& factors, const Layout& layout);
/// Gives each lane of a warp `count` of the `columns` in its row.
ir::Instruction tcgen05_ld(DType dtype, int64_t count, int64_t columns);

}  // namespace convmill::cuda
