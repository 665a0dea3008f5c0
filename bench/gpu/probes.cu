// Asks an H100 what the documents leave open, and asks the emulator the same. Each line of output is a name, a colon
// and numbers. Those of a name that starts with ~ are floats, which need only be near.
#include <cuda.h>
#include <cuda_fp16.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Load {
  int c, w, h, n;
  uint16_t offset_w, offset_h;
  int bytes;
};

extern __shared__ __align__(1024) uint32_t tile[];
__shared__ uint64_t landed;

__device__ uint32_t address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void expect(int bytes) {
  for (int k = threadIdx.x; k < 4096; k += blockDim.x) tile[k] = 0xeeeeeeee;
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&landed)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&landed)), "r"(bytes)
                 : "memory");
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

__device__ void wait() {
  const long long start = clock64();
  for (uint32_t done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(address(&landed))
                 : "memory");
    if (clock64() - start > 2000000000) __trap();
  }
}

__device__ void load_box(const CUtensorMap& map, const uint32_t* to, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(address(&landed))
      : "memory");
}

__global__ void dump(const __grid_constant__ CUtensorMap map, bool gathers, Load at, uint32_t* out) {
  expect(at.bytes);
  if (threadIdx.x == 0 && !gathers) load_box(map, tile, at.c, at.w);
  if (threadIdx.x == 0 && gathers)
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(address(tile)),
        "l"(&map), "r"(at.c), "r"(at.w), "r"(at.h), "r"(at.n), "r"(address(&landed)), "h"(at.offset_w), "h"(at.offset_h)
        : "memory");
  wait();
  for (int k = threadIdx.x; k < at.bytes / 4; k += blockDim.x) out[k] = tile[k];
}

#define SUMS "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
#define WGMMA(types, rest)                                                                                        \
  asm volatile(                                                                                                   \
      "{ .reg .pred p; setp.eq.b32 p, 0, 0; wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8" types   \
      " {%0, %1, %2, %3}, %4, %5, p" rest "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }" \
      : SUMS                                                                                                      \
      : "l"(a), "l"(a + 4 * span)                                                                                 \
      : "memory")

// The box has the 64 rows of A, and then the 8 of B.
__global__ void multiply(const __grid_constant__ CUtensorMap map, int type, int span, uint32_t* out) {
  expect(72 * span);
  if (threadIdx.x == 0) load_box(map, tile, 0, 0);
  wait();
  uint32_t d[4] = {};
  for (int byte = 0; byte < span; byte += 32) {
    const uint64_t mode = span == 128 ? 1 : span == 64 ? 2 : 3;
    const uint64_t a = (address(tile) + byte) >> 4 | 1 << 16 | uint64_t(span / 2) << 32 | mode << 62;
    if (type == 0) WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
    if (type == 1) WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
    if (type == 2) WGMMA("k8.f32.tf32.tf32", ", 1, 1");
    if (type == 3) WGMMA("k32.s32.s8.s8", "");
  }
  for (int i = 0; i < 4; ++i) out[4 * threadIdx.x + i] = d[i];
}

static decltype(&cuTensorMapEncodeTiled) encode_tiled;
static decltype(&cuTensorMapEncodeIm2col) encode_im2col;
static char* input;
static uint32_t* output;
static CUtensorMap map;

static void check(int status) {
  if (status == 0) return;
  printf("failed: %s\n", cudaGetErrorString(cudaError_t(status)));
  exit(1);
}

static void show(const char* name, int variant, int words) {
  static uint32_t got[4096];
  check(cudaGetLastError());
  check(cudaMemcpy(got, output, 4 * words, cudaMemcpyDeviceToHost));
  printf("%s %d:", name, variant);
  for (int k = 0; k < words; ++k) {
    float real;
    memcpy(&real, &got[k], 4);
    name[0] == '~' ? printf(" %.9g", real) : printf(" %x", got[k]);
  }
  puts("");
  fflush(stdout);
}

static CUtensorMapSwizzle swizzle_of(int span) { return CUtensorMapSwizzle(__builtin_ctz(span / 16)); }

// An encoder's arguments. The image has 3 by 7 by 5 pixels, of 72 channels.
struct Layout {
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT16;
  int rank = 4, span = 128, start = 0;
  cuuint64_t sizes[5] = {72, 5, 7, 3, 1}, strides[4] = {144, 720, 5040, 15120};
  int lower[3] = {}, upper[3] = {};
  cuuint32_t box[5] = {64, 16, 1, 1, 1}, steps[5] = {1, 1, 1, 1, 1};

  int encode(bool gathers) const {
    const auto plain = CU_TENSOR_MAP_INTERLEAVE_NONE;
    const auto near = CU_TENSOR_MAP_L2_PROMOTION_NONE;
    const auto zeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    const int status = gathers ? encode_im2col(&map, type, rank, input + start, sizes, strides, lower, upper, box[0],
                                               box[1], steps, plain, swizzle_of(span), near, zeros)
                               : encode_tiled(&map, type, rank, input + start, sizes, strides, box, steps, plain,
                                              swizzle_of(span), near, zeros);
    int version;
    check(cudaDriverGetVersion(&version));
    if (version <= 13010) reinterpret_cast<uint64_t*>(&map)[1] &= ~(1 << 21);  // as the generated code does
    return status;
  }
};

static void fill_image() {
  static uint16_t image[3 * 7 * 5 * 72];
  for (int k = 0; k < 3 * 7 * 5 * 72; ++k)
    image[k] = (k / 2520 + 1) << 13 | k / 360 % 7 << 10 | k / 72 % 5 << 7 | k % 72;
  check(cudaMemcpy(input, image, sizeof image, cudaMemcpyHostToDevice));
}

static void probe_im2col() {
  const struct {
    const char* name;
    int lower_w, lower_h, upper_w, upper_h, stride_w, stride_h;
    Load at;
  } cases[] = {{"im2col without padding", 0, 0, -2, -1, 1, 1, {0, 1, 0, 0, 2, 1}},
               {"im2col with unequal padding", -1, -2, -2, 1, 1, 1, {0, -1, -2, 0, 0, 1}},
               {"im2col with strides", -1, -1, -1, -1, 2, 3, {8, 1, 2, 0, 1, 2}},
               {"im2col with dilation", -2, -2, -2, -2, 1, 1, {0, 0, 0, 1, 4, 2}},
               {"im2col across images", -1, 0, -1, 0, 1, 1, {0, 2, 5, 0, 1, 0}},
               {"im2col past the last image", -1, -1, -1, -1, 2, 2, {0, 1, 3, 2, 1, 1}},
               {"im2col with a channel tail", 0, 0, 0, 0, 1, 1, {64, 0, 0, 0, 0, 0}}};
  fill_image();
  for (const auto& one : cases) {
    for (int span = 16; span <= 128; span *= 2) {
      Layout layout;
      layout.span = span, layout.box[0] = span / 2;
      layout.lower[0] = one.lower_w, layout.lower[1] = one.lower_h, layout.upper[0] = one.upper_w,
      layout.upper[1] = one.upper_h;
      layout.steps[1] = one.stride_w, layout.steps[2] = one.stride_h;
      check(layout.encode(true));
      Load at = one.at;
      at.bytes = 16 * span;
      dump<<<1, 128, 16384>>>(map, true, at, output);
      show(one.name, span, at.bytes / 4);
    }
  }
}

static void probe_products(bool is_whole) {
  const char* names[2][4] = {{"~wgmma on random f16", "~wgmma on random bf16", "~wgmma on random tf32"},
                             {"wgmma on whole f16", "wgmma on whole bf16", "wgmma on whole tf32", "wgmma on s8"}};
  for (int type = 0; type < (is_whole ? 4 : 3); ++type) {
    static char rows[72 * 128];
    const int size = type == 2 ? 4 : type == 3 ? 1 : 2;
    for (uint32_t at = 0, state = 1; at < sizeof rows; at += size) {
      state = state * 1664525 + 1013904223;
      const float value = is_whole ? int(state >> 28) - 8 : int(state) / 2e9f;
      const __half half = __float2half(value);
      if (type == 3) rows[at] = int(state) >> 24;
      if (type == 0) memcpy(rows + at, &half, 2);
      if (type == 1 || type == 2) memcpy(rows + at, reinterpret_cast<const char*>(&value) + 4 - size, size);
    }
    check(cudaMemcpy(input, rows, sizeof rows, cudaMemcpyHostToDevice));
    for (int span = 32; span <= 128; span *= 2) {
      Layout layout;
      layout.type = CU_TENSOR_MAP_DATA_TYPE_UINT8, layout.rank = 2, layout.span = layout.box[0] = span;
      layout.sizes[0] = layout.strides[0] = 128, layout.sizes[1] = layout.box[1] = 72;
      check(layout.encode(false));
      multiply<<<1, 128, 16384>>>(map, type, span, output);
      show(names[is_whole][type], span, 512);
    }
  }
}

static void probe_rounding() {
  uint32_t words[32];
  for (int k = 0; k < 32; ++k) words[k] = 0x3f800000 + k / 2 * 0x800 + k % 2 * 0x80000000;
  check(cudaMemcpy(input, words, sizeof words, cudaMemcpyHostToDevice));
  Layout layout;
  layout.type = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, layout.rank = 2, layout.span = 16;
  layout.sizes[0] = layout.box[0] = 32, layout.box[1] = 1;
  check(layout.encode(false));
  dump<<<1, 128, 16384>>>(map, false, {0, 0, 0, 0, 0, 0, 128}, output);
  show("rounding of a tf32 load", 0, 32);
}

// Each limit is tried at its last good value and at the first bad one.
#define LIMIT(gathers, field, good, bad)                                                                               \
  {                                                                                                                    \
    Layout at, past;                                                                                                   \
    at.span = past.span = 16;                                                                                          \
    at.field = good, past.field = bad;                                                                                 \
    printf("%s encoder, " #field " " #good " and " #bad ": %d %d\n", gathers ? "im2col" : "tiled", at.encode(gathers), \
           past.encode(gathers));                                                                                      \
  }

static void probe_limits() {
  for (int gathers = 0; gathers < 2; ++gathers) {
    LIMIT(gathers, start, 16, 8)
    LIMIT(gathers, rank, 5, 0)
    LIMIT(gathers, sizes[3], 1, 0)
    LIMIT(gathers, sizes[3], 1ULL << 32, (1ULL << 32) + 1)
    LIMIT(gathers, strides[2], 5056, 5048)
    LIMIT(gathers, strides[2], (1ULL << 40) - 16, 1ULL << 40)
    LIMIT(gathers, box[0], 256, 264)
    LIMIT(gathers, box[0], 8, 4)
    LIMIT(gathers, steps[1], 8, 9)
    LIMIT(gathers, span, 128, 64)
  }
  LIMIT(false, box[1], 256, 257)
  LIMIT(true, box[1], 1024, 1025)
  LIMIT(true, rank, 3, 2)
  LIMIT(true, lower[0], -128, -129)
  LIMIT(true, upper[1], 127, 128)
  LIMIT(true, upper[0], -4, -5)
  fflush(stdout);
}

// Last, since it is said to fault.
static void probe_large_box() {
  fill_image();
  Layout layout;
  layout.rank = 2, layout.sizes[0] = 24;
  check(layout.encode(false));
  dump<<<1, 128, 16384>>>(map, false, {0, 0, 0, 0, 0, 0, 2048}, output);
  show("a box larger than its tensor", 0, 512);
}

int main() {
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode_tiled, 12000, cudaEnableDefault));
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", (void**)&encode_im2col, 12000, cudaEnableDefault));
  check(cudaMalloc(&input, 1 << 20));
  check(cudaMalloc(&output, 16384));
  probe_limits();
  probe_im2col();
  probe_products(true);
  probe_products(false);
  probe_rounding();
  probe_large_box();
}
