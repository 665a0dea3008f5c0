// Kernels for sm_80, with mistakes to plant. Each product is D (64 by 16) = A times the transpose of B.
#include <mma.h>

#include "plant.h"

using namespace nvcuda;

#define MMA(types)                                                                                          \
  asm volatile("mma.sync.aligned." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

__device__ void mma(Element element, uint32_t* d, const uint32_t* a, const uint32_t* b) {
  if (element == Element::f16) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if (element == Element::bf16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if (element == Element::tf32) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  if (element == Element::s8) MMA("m16n8k32.row.col.s32.s8.s8.s32");
}

__device__ void load_matrices(uint32_t* r, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address));
}

// `rows` has the 64 rows of A and then the 16 of B, each of `steps` times 128 bytes.
extern "C" __global__ void pipelined(const char* rows, uint32_t* out, int steps, Element element, Plant plant) {
  __shared__ __align__(128) char stages[2][80 * 128];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto place = [&](int step, int row, int chunk, bool swizzles) {
    return uint32_t(__cvta_generic_to_shared(stages[step % 2])) + row * 128 + 16 * (swizzles ? chunk ^ row % 8 : chunk);
  };
  const auto fetch = [&](int step) {
    for (int k = threadIdx.x; k < 80 * 8; k += 128) {
      const char* from = rows + (k / 8 * steps + step) * 128 + k % 8 * 16 + (plant == Plant::misaligned ? 8 : 0);
      const uint32_t to =
          place(step, k / 8, k % 8, plant != Plant::no_swizzle) + (plant == Plant::past_shared ? 16 : 0);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                   "r"(step < steps || plant == Plant::past_global ? 16 : 0));
    }
    asm volatile("cp.async.commit_group;");
  };
  const bool swizzles = plant != Plant::no_swizzle && plant != Plant::wrong_swizzle;
  uint32_t sums[8] = {};
  fetch(0);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    fetch(step + 1);
    if (plant != Plant::no_wait) asm volatile("cp.async.wait_group 1;" ::: "memory");
    if (plant != Plant::no_barrier) __syncthreads();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      uint32_t a[4], b[4];
      load_matrices(a, place(step, 16 * warp + lane % 16, 2 * slice + lane / 16, swizzles));
      load_matrices(b, place(step, 64 + lane % 8 + lane / 16 * 8, 2 * slice + lane / 8 % 2, swizzles));
      if (plant != Plant::divergent || lane != 5) mma(element, sums, a, b);
      mma(element, sums + 4, a, b + 2);
    }
    if (plant != Plant::early_release) __syncthreads();
  }
  if (plant == Plant::unknown_instruction) asm volatile("sad.u32 %0, %0, 1, 2;" : "+r"(sums[0]));
  for (int i = 0; i < 8; ++i)
    out[(16 * warp + lane / 4 + i / 2 % 2 * 8) * 16 + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

extern "C" __global__ void with_wmma(const half* rows, float* out, int steps, Element, Plant plant) {
  __shared__ __align__(32) float columns[4][256];
  const int warp = threadIdx.x / 32, depth = 64 * steps;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0);
  for (int k = 0; k < depth; k += 16) {
    wmma::load_matrix_sync(a, rows + 16 * warp * depth + k + (plant == Plant::misaligned ? 8 : 0), depth);
    wmma::load_matrix_sync(b, rows + 64 * depth + k, depth);
    wmma::mma_sync(sums, a, b, sums);
  }
  wmma::store_matrix_sync(columns[warp], sums, 16, wmma::mem_col_major);
  if (plant != Plant::no_barrier) __syncthreads();
  for (int k = threadIdx.x; k < 1024; k += 128) out[k] = columns[k / 256][k % 16 * 16 + k / 16 % 16];
}

// Each block writes the sum of its threads' values, and how many of them are odd.
extern "C" __global__ void reduce(const int* values, int* out, Plant plant) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  int sum = values[blockIdx.x * blockDim.x + threadIdx.x];
  const int odd = __syncthreads_count(sum % 2), odd_in_warp = __popc(__ballot_sync(~0U, sum % 2));
  sum += __shfl_xor_sync(~0U, sum, 16);
  for (int step = 8; step > 0; step /= 2) sum += __shfl_down_sync(~0U, sum, step, 16);
  sum = __shfl_up_sync(~0U, __shfl_sync(~0U, sum, 0), 3);
  if (threadIdx.x % 32 == 7) atomicAdd(&total, sum + 1000 * odd_in_warp);
  __syncthreads();
  if (threadIdx.x == 0) out[plant == Plant::same_output ? 0 : blockIdx.x] = total - 1000 * odd;
}

// Lane l reads word l * stride, of shared and of global memory.
extern "C" __global__ void strided(const int* values, int* out, int stride) {
  extern __shared__ int words[];
  out[threadIdx.x] = words[threadIdx.x * stride] & values[threadIdx.x * stride];
}
