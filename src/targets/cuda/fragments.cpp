#include "targets/cuda/fragments.h"

namespace convmill::cuda {

using namespace ir;

void store_fragments(Gemm& gemm, const Var& row, const Var& column, int64_t run) {
  const Var lower{"lower"}, quad{"equad"}, t{"et"};
  gemm.s.split(row, lower, quad, 8).split(column, t, column, run).reorder({quad, t, lower, column});
  gemm.s.bind(quad, lanes).bind(t, lanes).unroll({lower});
  gemm.store_run(column, run);
}

Instruction clear_registers(const Gemm& gemm, const Var& first, int64_t count) {
  Instruction clear = gemm.clear_from(first, thread_memory);
  clear.text = fmt::format("@clear<{}>($sum);", count);
  clear.helpers = {R"(template <int count, class Sum>
static __device__ inline void @clear(Sum *sums) {
#pragma unroll
  for (int k = 0; k < count; ++k) sums[k] = 0;
})"};
  return clear;
}

}  // namespace convmill::cuda
