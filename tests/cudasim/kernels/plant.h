#pragma once

#include <cstdint>

/// A mistake that a test kernel makes on request.
enum class Plant : uint8_t {
  none,
  no_barrier,
  no_wait,
  wrong_swizzle,
  no_swizzle,
  misaligned,
  past_global,
  past_shared,
  divergent,
  same_output,
  unknown_instruction,
  early_release,
  too_many_bytes,
  too_few_bytes,
  too_many_arrivals,
  too_few_arrivals,
  producer_parity,
  parity_reset,
  extra_tile,
  no_init_barrier,
  no_init_fence,
  barrier_in_role,
  too_many_registers,
  no_proxy_fence,
  no_store_wait,
  early_overwrite,
  early_read,
  always_accumulates,
  early_alloc,
  no_dealloc,
  no_final_barrier,
  no_load_wait,
  no_thread_fence,
  wrong_lanes,
};

enum class Element : uint8_t { f16, bf16, tf32, s8 };

/// A convolution with 32 filters. `steps` is the number of spans in a pixel's channels.
struct ConvProblem {
  int p, q, r, s, stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left;
  int span, steps, tiles;
  Element element;
  Plant plant;
};
