#pragma once

#include "targets/cortex_m/context.h"
#include "targets/cortex_m/quantized_conv.h"

namespace convmill::cortex_m {

/// The micro-kernels that suit a convolution's types and weights.
struct Engine {
  Isa isa;
  /// What they read.
  DType dtype;
  /// A weight less this fits int8, if there is any such number.
  std::optional<int64_t> offset;

  /// Throws ir::ScheduleError if there are none.
  static Engine of(Isa isa, const QuantizedConv& conv);
  /// The length that a row of so many values must have, and what its start must be a multiple of.
  int64_t padded(int64_t depth) const;
  int64_t alignment() const { return isa == Isa::dsp ? 2 : 1; }
  int64_t lanes(int64_t depth) const { return size_of(dtype) == 1 && offset == 0 && depth > 8 ? 16 : 8; }
};

/// Each output pixel's window as a row of values.
struct Windows {
  /// The padded length of a row, and the elements between the starts of rows.
  int64_t depth, pitch;
  /// Whether the whole layer has just one.
  bool is_single;
  /// The weight of a filter, at a place in the row.
  std::function<int64_t(int64_t, int64_t)> weight;
};

/// Rows of windows times one group's filters, scaled and stored.
struct Product {
  /// It is quickest on a multiple of so many pixels, and takes so much scratch for each.
  int64_t tile, bytes;
  /// (first window, pixels, group, results)
  std::function<ir::Block(const ir::Ref&, int64_t, const ir::Expr&, const Rows&)> call;

  static Product of(KernelBuilder& builder, const Machine& machine, const Engine& engine, const QuantizedConv& conv,
                    const Windows& windows);
};

}  // namespace convmill::cortex_m
