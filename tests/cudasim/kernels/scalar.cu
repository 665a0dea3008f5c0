// Ordinary C, compiled both for the host, which gives the expected values, and for the device.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <initializer_list>

#include "scalar.h"

#define BOTH __host__ __device__
#ifdef __CUDA_ARCH__
#define EITHER(device, host) (device)
#else
#define EITHER(device, host) (host)
#endif

__device__ const short table[4] = {1, -2, 300, -4000};
__device__ float loaded[8];
static const float weights[8] = {0.5f, -1, 2, 3, 4, 5, 6, 7};

struct Pair {
  int16_t low;
  double high;
};

template <class T>
BOTH uint64_t bits(T value) {
  uint64_t all = 0;
  memcpy(&all, &value, sizeof value);
  return all;
}

__attribute__((noinline)) BOTH Pair collatz(Pair start, int most) {
  for (int n = start.low & 255; n > 1; n = n % 2 ? 3 * n + 1 : n / 2)
    if (++start.high > most) return {-1, start.high};
  return start;
}

template <class T, class U>
BOTH void integers(T a, T b, uint64_t*& out) {
  const int width = 8 * sizeof(T), by = b & (width - 1);
  const T divisor = b == 0 || b == T(-1) ? 3 : b;
  for (const T value : {T(U(a) + U(b)), T(U(a) - U(b)), T(1U * U(a) * U(b) + 5), T(a / divisor), T(a % divisor),
                        T(a / 7), T(a % 12), T(a >> by), T(U(a) << by), T(a >> 3), T(~a & b | a ^ 77), a < b ? a : b,
                        T(a >= b ? 5 : -9), T(a <= 100), T(a != b), T(a > 0 ? a : 0 - U(a)), T(U(a) >> 2 & 31)})
    *out++ = value;
}

BOTH void evaluate(const ScalarCase& given, uint64_t* out, float* near) {
  const uint64_t a = given.a, b = given.b;
  const int32_t i = a, j = b;
  const uint32_t u = a, v = b;
  const float x = given.x, y = given.y;
  integers<int8_t, uint8_t>(a, b, out);
  integers<int16_t, uint16_t>(a, b, out);
  integers<uint16_t, uint16_t>(a, b, out);
  integers<int32_t, uint32_t>(a, b, out);
  integers<uint32_t, uint32_t>(a, b, out);
  integers<int64_t, uint64_t>(a, b, out);
  integers<uint64_t, uint64_t>(a, b, out);
  *out++ = int64_t(i) * j + 12345;
  *out++ = uint64_t(u) * v;
  *out++ = int32_t(u << 7) >> 19;
  *out++ = u << (v & 31) | u >> (-v & 31);
  *out++ = (u & 0xff00ffff) | (v & 255) << 16;
  *out++ = EITHER(__popc(u) + 64 * __clzll(a | 1), __builtin_popcount(u) + 64 * __builtin_clzll(a | 1));
  *out++ = EITHER(__byte_perm(u, v, 0x4123), (__builtin_bswap32(u) & 0xffffff) | v << 24);
  int dot = 9;
  for (int k = 0; k < 32; k += 8) dot += int8_t(u >> k) * int8_t(v >> k);
  *out++ = EITHER(__dp4a(i, j, 9), dot);
  *out++ = EITHER(table[u % 4], (u % 4 == 0 ? 1 : u % 4 == 1 ? -2 : u % 4 == 2 ? 300 : -4000));
  *out++ = bits(EITHER(loaded, weights)[v % 8]);

  int scratch[37];
  for (int k = 0; k < 37; ++k) scratch[k] = k * k;
  for (int k = 0; k < int(v % 9); ++k) scratch[(u >> k) % 37] += k;
  *out++ = scratch[u % 37];
  const Pair pair = collatz({int16_t(a), 0}, 60);
  *out++ = pair.low + int(pair.high);

  for (const float value : {x + y,
                            x - y,
                            x * y,
                            x / y,
                            fmaf(x, y, x),
                            sqrtf(fabsf(x)),
                            fminf(x, y),
                            fmaxf(x, -y),
                            floorf(x),
                            ceilf(x),
                            rintf(x),
                            roundf(x),
                            truncf(x),
                            copysignf(x, y),
                            x < y ? x : 2.0f,
                            float(i),
                            float(u),
                            float(int64_t(a)),
                            float(b),
                            float(double(x) * y + 1e-3)})
    *out++ = bits(value);
  for (const double value : {double(x) / y, fma(double(x), 0.1, double(y)), double(int64_t(a)), round(x * 0.5)})
    *out++ = bits(value);
  *out++ = int(x);
  *out++ = uint8_t(fminf(fabsf(x), 255));
  *out++ = llrint(double(x) * 1e9);
  const float hostile = u % 3 ? x : NAN;
  *out++ = (hostile < y) + 2 * !(hostile >= y) + 4 * (hostile != hostile) + 8 * (hostile == x) + 16 * (hostile != y);

  const float wide = ldexpf(x, int(v % 50) - 30);
  const __half g = __float2half(x), h = __float2half(y);
  const __half2 both = __floats2half2_rn(x, y);
  for (const __half value : {__float2half(wide), __float2half_rz(wide), __float2half_ru(wide), __float2half_rd(wide),
                             __hadd(g, h), __hmul(g, h), __hmax(g, h), __high2half(__hadd2(both, both))})
    *out++ = bits(value);
  *out++ = bits(__half2float(__ushort_as_half(u & 0xfbff)));
  *out++ = bits(__floats2bfloat162_rn(wide, y));
  *out++ = bits(__bfloat162float(__float2bfloat16_rz(x)));
  *out++ = __hlt(g, h);

  for (const float value :
       {expf(x / 4), tanhf(x / 9), erff(y / 30), powf(fabsf(x), y / 20), logf(fabsf(x)), 1 / (1 + expf(-y))})
    *near++ = value;
}

__global__ void evaluate_all(const ScalarCase* __restrict__ cases, int count, ScalarResult* results) {
  const int index = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (index < count) evaluate(cases[index], results[index].exact, results[index].near);
}

extern "C" const char* evaluate_on_both(const ScalarCase* cases, int count, ScalarResult* expected, ScalarResult* got) {
  for (int k = 0; k < count; ++k) evaluate(cases[k], expected[k].exact, expected[k].near);
  ScalarCase* in;
  ScalarResult* out;
  cudaMalloc(&in, count * sizeof *in);
  cudaMalloc(&out, count * sizeof *out);
  cudaMemcpy(in, cases, count * sizeof *in, cudaMemcpyHostToDevice);
  cudaMemset(out, 0, count * sizeof *out);
  cudaMemcpyToSymbol(loaded, weights, sizeof weights);
  evaluate_all<<<(count + 71) / 72, dim3(24, 3)>>>(in, count, out);
  cudaMemcpy(got, out, count * sizeof *out, cudaMemcpyDeviceToHost);
  const cudaError_t status = cudaGetLastError();
  return status ? cudaGetErrorString(status) : "";
}
