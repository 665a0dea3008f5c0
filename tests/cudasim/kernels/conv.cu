// A warp-specialised convolution for sm_90a and sm_100a, with mistakes to plant. Warps 0 to 3 hold the sums, warp 4
// loads, and on sm_100a warp 5 multiplies.
#include <cuda.h>
#include <cuda/ptx>

#include "plant.h"

namespace ptx = cuda::ptx;

constexpr bool is_hopper = __CUDA_ARCH__ == 900;
constexpr int rows = is_hopper ? 64 : 128, stages = 2;

struct Shared {
  char a[stages][rows * 128], b[stages][32 * 128], d[rows * 128];
  uint64_t full[stages], empty[stages], summed, drained;
  uint32_t columns;
};

__device__ uint32_t address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ bool is_elected() {
  uint32_t result;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(result));
  return result;
}

__device__ void wait(uint64_t* barrier, uint32_t parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) continue;
}

__device__ uint64_t descriptor(const char* tile, const ConvProblem& conv) {
  const uint64_t mode = conv.span == 64 ? 2 : (conv.span == 128) == (conv.plant == Plant::wrong_swizzle) ? 3 : 1;
  return (address(tile) & 0x3ffff) >> 4 | 1 << 16 | uint64_t(conv.span / 2) << 32 | uint64_t(!is_hopper) << 46 |
         mode << 62;
}

#define EIGHT(d, k)                                                                                           \
  "+r"(d[k]), "+r"(d[k + 1]), "+r"(d[k + 2]), "+r"(d[k + 3]), "+r"(d[k + 4]), "+r"(d[k + 5]), "+r"(d[k + 6]), \
      "+r"(d[k + 7])
#define WGMMA(types, rest)                                                                                       \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %18, 0; wgmma.mma_async.sync.aligned.m64n32" types                \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, p" rest "; }" \
               : EIGHT(sums, 0), EIGHT(sums, 8)                                                                  \
               : "l"(a), "l"(b), "r"(int(keeps)))

template <int blocks>
__device__ void convolve(const CUtensorMap& input, const CUtensorMap& filter, const CUtensorMap& output,
                         const ConvProblem& conv, uint32_t* raw_output) {
  extern __shared__ __align__(1024) char memory[];
  const Plant plant = conv.plant;
  Shared& shared = *reinterpret_cast<Shared*>(memory + (plant == Plant::misaligned ? 128 : 0));
  constexpr ptx::cta_group_t<blocks == 1 ? ptx::dot_cta_group::cta_group_1 : ptx::dot_cta_group::cta_group_2> group;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, rank = ptx::get_sreg_cluster_ctarank();
  const int depth = conv.r * conv.s * conv.steps, channels = conv.span / (conv.element == Element::s8     ? 1
                                                                          : conv.element == Element::tf32 ? 4
                                                                                                          : 2);
  const auto meet = [] {
    ptx::barrier_cluster_arrive();
    ptx::barrier_cluster_wait();
  };
  const auto of_leader = [](uint64_t* barrier) { return address(barrier) & 0xfeffffff; };

  if (threadIdx.x == 0) {
    for (int k = 0; k < stages; ++k) {
      ptx::mbarrier_init(&shared.full[k], 1);
      ptx::mbarrier_init(&shared.empty[k], !is_hopper ? 1 : plant == Plant::too_few_arrivals ? 128 : 4);
    }
    ptx::mbarrier_init(&shared.summed, 1);
    ptx::mbarrier_init(&shared.drained, 128 * blocks);
    if (plant != Plant::no_init_fence) ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
#if __CUDA_ARCH__ == 1000
  if (blocks == 2 && plant != Plant::early_alloc) meet();
  if (warp == 0) ptx::tcgen05_alloc(group, &shared.columns, 32);
  if (warp == 0) ptx::tcgen05_relinquish_alloc_permit(group);
#endif
  if (plant != Plant::no_init_barrier) meet();
  if (plant != Plant::no_wait) asm volatile("griddepcontrol.wait;" ::: "memory");

  if (warp >= 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 4 && is_elected()) {
      for (int tile = blockIdx.x, use = 0; tile < conv.tiles; tile += gridDim.x) {
        const int m = tile * rows, w = m % conv.q * conv.stride_w - conv.pad_left;
        const int h = m / conv.q % conv.p * conv.stride_h - conv.pad_top, n = m / conv.q / conv.p;
        for (int k = 0; k < depth; ++k, ++use) {
          const int slot = use % stages, tap = k / conv.steps, c = k % conv.steps * channels;
          wait(&shared.empty[slot], (use / stages + (plant != Plant::producer_parity)) % 2);
          const int bytes = (rows * blocks + (plant == Plant::too_many_bytes  ? 33
                                              : plant == Plant::too_few_bytes ? 0
                                                                              : 32)) *
                            conv.span;
          if (rank == 0)
            ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &shared.full[slot],
                                           bytes);
#define LOAD_PIXELS(suffix)                                                                                \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes" suffix \
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(address(shared.a[slot])),            \
               "l"(&input), "r"(c), "r"(w), "r"(h), "r"(n), "r"(of_leader(&shared.full[slot])),            \
               "h"(uint16_t(tap % conv.s * conv.dilation_w)), "h"(uint16_t(tap / conv.s * conv.dilation_h)))
          const int32_t corner[3] = {c, tap, rank * 16};
          if constexpr (blocks == 1) {
            LOAD_PIXELS("");
            ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, shared.b[slot], &filter, corner,
                                      &shared.full[slot]);
          } else {
            LOAD_PIXELS(".cta_group::2");
            auto* leaders = static_cast<uint64_t*>(__cluster_map_shared_rank(&shared.full[slot], 0));
            ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, group, shared.b[slot], &filter, corner,
                                      leaders, uint16_t(1 << rank));
          }
        }
      }
    }
#if __CUDA_ARCH__ == 1000
    const auto commit = [&](uint64_t* barrier) {
      if constexpr (blocks == 1) ptx::tcgen05_commit(group, barrier);
      if constexpr (blocks == 2) ptx::tcgen05_commit_multicast(group, barrier, uint16_t(3));
    };
    const uint32_t no_lanes[4 * blocks] = {};
    const uint32_t format = conv.element == Element::s8 ? 1 : uint32_t(conv.element);
    const uint32_t product =
        (conv.element == Element::s8 ? 2 : 1) << 4 | format << 7 | format << 10 | 4 << 17 | 8 * blocks << 24;
    for (int tile = blockIdx.x, use = 0, turn = 0; warp == 5 && lane == 0 && rank == 0 && tile < conv.tiles;
         tile += gridDim.x) {
      wait(&shared.drained, ++turn % 2);
      if (plant != Plant::no_thread_fence) ptx::tcgen05_fence_after_thread_sync();
      for (int k = 0; k < depth; ++k, ++use) {
        wait(&shared.full[use % stages], use / stages % 2);
        if (plant == Plant::early_release) ptx::mbarrier_arrive(&shared.empty[use % stages]);
        for (int byte = 0; byte < conv.span; byte += 32) {
          const uint64_t a = descriptor(shared.a[use % stages] + byte, conv),
                         b = descriptor(shared.b[use % stages] + byte, conv);
          const bool keeps = k + byte > 0 || plant == Plant::always_accumulates;
          if (conv.element == Element::s8)
            ptx::tcgen05_mma(ptx::kind_i8, group, shared.columns, a, b, product, keeps);
          else if (conv.element == Element::tf32)
            ptx::tcgen05_mma(ptx::kind_tf32, group, shared.columns, a, b, product, keeps);
          else
            ptx::tcgen05_mma(ptx::kind_f16, group, shared.columns, a, b, product, no_lanes, keeps);
        }
        if (plant != Plant::early_release) commit(&shared.empty[use % stages]);
      }
      commit(&shared.summed);
    }
#endif
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
    if (plant == Plant::too_many_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    uint32_t sums[32] = {};
    for (int tile = blockIdx.x, use = 0; tile < conv.tiles + (plant == Plant::extra_tile); tile += gridDim.x) {
#if __CUDA_ARCH__ == 900
      if (plant == Plant::parity_reset) use = 0;
      for (int k = 0; k < depth; ++k, ++use) {
        const auto release = [&] {
          if (lane == 0 || plant == Plant::too_many_arrivals) ptx::mbarrier_arrive(&shared.empty[use % stages]);
        };
        wait(&shared.full[use % stages], use / stages % 2);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        for (int byte = 0; byte < conv.span; byte += 32) {
          const uint64_t a = descriptor(shared.a[use % stages] + byte, conv),
                         b = descriptor(shared.b[use % stages] + byte, conv);
          const bool keeps = k + byte > 0 || plant == Plant::always_accumulates;
          if (conv.element == Element::f16) WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
          if (conv.element == Element::bf16) WGMMA("k16.f32.bf16.bf16", ", -1, -1, 0, 0");
          if (conv.element == Element::tf32) WGMMA("k8.f32.tf32.tf32", ", 1, 1");
          if (conv.element == Element::s8) WGMMA("k32.s32.s8.s8", "");
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (plant == Plant::early_release) release();
        if (plant == Plant::early_read) *raw_output = sums[0];
        asm volatile("wgmma.wait_group.sync.aligned 0;" : EIGHT(sums, 0), EIGHT(sums, 8)::"memory");
        if (plant != Plant::early_release) release();
      }
#else
      if (plant != Plant::early_read) wait(&shared.summed, use++ % 2);
      ptx::tcgen05_fence_after_thread_sync();
      ptx::tcgen05_ld_32x32b(sums, shared.columns + (plant == Plant::wrong_lanes ? 0 : 32 * warp << 16));
      if (plant != Plant::no_load_wait) ptx::tcgen05_wait_ld();
      ptx::tcgen05_fence_before_thread_sync();
      asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(of_leader(&shared.drained))
                   : "memory");
#endif
      if (threadIdx.x == 0 && plant != Plant::no_store_wait) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{});
      if (plant == Plant::barrier_in_role) __syncthreads();
      asm volatile("bar.sync 1, 128;" ::: "memory");
#pragma unroll
      for (int i = 0; i < rows / 4; ++i) {
        const int m = is_hopper ? 16 * warp + lane / 4 + i / 2 % 2 * 8 : threadIdx.x,
                  n = is_hopper ? i / 4 * 8 + lane % 4 * 2 + i % 2 : i;
        reinterpret_cast<uint32_t*>(shared.d)[m * 32 + (n ^ m % 8 * 4)] = sums[i];
      }
      if (plant != Plant::no_proxy_fence) ptx::fence_proxy_async(ptx::space_shared);
      asm volatile("bar.sync 1, 128;" ::: "memory");
      if (threadIdx.x == 0) {
        const int32_t corner[2] = {0, tile * rows};
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &output, corner, shared.d);
        ptx::cp_async_bulk_commit_group();
        if (plant == Plant::early_overwrite && tile == 0) {
          ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{});
          *raw_output = 12345;
        }
      }
    }
    if (threadIdx.x == 0) ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{});
  }
  if (plant != Plant::no_final_barrier) meet();
#if __CUDA_ARCH__ == 1000
  if (warp == 0 && plant != Plant::no_dealloc) ptx::tcgen05_dealloc(group, shared.columns, 32);
#endif
}

extern "C" __global__ void __launch_bounds__(256, 2)
    conv(const __grid_constant__ CUtensorMap input, const __grid_constant__ CUtensorMap filter,
         const __grid_constant__ CUtensorMap output, const ConvProblem problem, uint32_t* raw_output) {
  convolve<1>(input, filter, output, problem, raw_output);
}

#if __CUDA_ARCH__ == 1000
extern "C" __global__ void __launch_bounds__(256, 2) __cluster_dims__(2)
    conv_in_pairs(const __grid_constant__ CUtensorMap input, const __grid_constant__ CUtensorMap filter,
                  const __grid_constant__ CUtensorMap output, const ConvProblem problem, uint32_t* raw_output) {
  convolve<2>(input, filter, output, problem, raw_output);
}
#endif

// One warp transposes an 8 by 8 matrix of 16-bit numbers. Both blocks of a cluster get it by one multicast.
extern "C" __global__ void __cluster_dims__(2) transpose(const uint32_t* in, uint32_t* out, Plant plant) {
  __shared__ __align__(16) uint32_t given[32], turned[32];
  __shared__ uint64_t landed;
  if (threadIdx.x == 0) ptx::mbarrier_init(&landed, 1);
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
  if (plant == Plant::no_wait && blockIdx.x == 1) return;
  if (threadIdx.x == 0)
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &landed, 128);
  if (threadIdx.x + blockIdx.x == 0)
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, given, in, 128, &landed, uint16_t(3));
  wait(&landed, 0);
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(address(turned + threadIdx.x % 8 * 4)),
      "r"(given[threadIdx.x])
      : "memory");
  __syncwarp();
  out[blockIdx.x * 32 + threadIdx.x] = turned[threadIdx.x];
}
