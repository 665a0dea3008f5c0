#pragma once

#include "lower/conv.h"
#include "targets/x86/isa.h"

namespace convmill::x86 {

/// The numbers in a convolution's schedule.
struct ConvPlan {
  /// The register tile: so many pixels by so many vectors of output channels.
  int64_t pixels, vectors;
  /// Whether that leaves no register free. C compilers then spill at the least excuse, such as an unrolled loop.
  bool fills_registers;
  /// Whether every pixel of a band meets one panel of weights before the next panel, rather than the reverse.
  bool panel_by_panel;
  /// The output rows in a band.
  int64_t rows;
  /// The input channels in one pass over the band.
  int64_t chunk;
};

/// `element_bytes` is the size of the data and the weights as the inner loop reads them.
ConvPlan plan_conv(const Isa& isa, const ConvShape& shape, int64_t element_bytes);

}  // namespace convmill::x86
