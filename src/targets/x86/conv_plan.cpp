#include "targets/x86/conv_plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace convmill::x86 {
namespace {

int64_t knob(const char* name, int64_t value) { return std::getenv(name) ? std::atoi(std::getenv(name)) : value; }

/// What we count on keeping in each level of cache, of the 32 and 512 KiB that the smallest current cores have.
const int64_t l1_bytes = knob("L1", 20) << 10, l2_bytes = knob("L2", 160) << 10;

/// Cycles for one step of a tile: two multiplications or two loads issue in a cycle, a float sum takes four, and a
/// vector of weights takes about 1.6 to come from L2.
double step_cycles(int64_t pixels, int64_t vectors) {
  if (pixels == 0 || vectors == 0) return 0;
  const auto products = static_cast<double>(pixels * vectors), loads = static_cast<double>(pixels + vectors);
  return std::max({products / 2, loads / 2, 4.0, 1.6 * static_cast<double>(vectors)}) + loads / 16;
}

/// Cycles for one step of all the tiles, the short ones at the ends included.
double plane_cycles(int64_t all_pixels, int64_t all_vectors, int64_t pixels, int64_t vectors) {
  const auto column = [&](int64_t width) {
    const int64_t full = all_pixels / pixels;
    return static_cast<double>(full) * step_cycles(pixels, width) + step_cycles(all_pixels % pixels, width);
  };
  const int64_t full = all_vectors / vectors;
  return static_cast<double>(full) * column(vectors) + column(all_vectors % vectors);
}

/// The input that `rows` rows of output read, for one channel.
int64_t window_elements(const ConvShape& shape, int64_t rows) {
  return ((rows - 1) * shape.op.rows.stride + shape.op.rows.span(shape.taps_down)) *
         ((shape.columns - 1) * shape.op.columns.stride + shape.op.columns.span(shape.taps_across));
}

/// The most channels, in whole cache lines and dividing them all, whose panel of weights stays in L1.
int64_t choose_chunk(const ConvShape& shape, int64_t panel_width, int64_t element_bytes) {
  const int64_t line = 64 / element_bytes,
                per_channel = shape.taps_down * shape.taps_across * panel_width * element_bytes;
  for (int64_t chunk = std::max(knob("CH", 20) * 1024 / per_channel / line, int64_t{1}) * line; chunk > 0;
       chunk -= line)
    if (shape.in_channels % chunk == 0) return chunk;
  return shape.in_channels;
}

}  // namespace

ConvPlan plan_conv(const Isa& isa, const ConvShape& shape, int64_t element_bytes) {
  const bool large_weights = shape.depth() * shape.out_channels * element_bytes > l2_bytes;
  // A small plane is one band, so that large weights come from memory once; its input then goes a chunk at a time.
  const bool in_chunks = large_weights && shape.op.groups == 1 && shape.rows > 1 &&
                         shape.rows * shape.columns <= knob("PL", 200) && (shape.is_padded() || knob("C1", 0));
  const int64_t budget = large_weights ? l2_bytes : knob("BW", 20) << 10;
  int64_t most_rows = shape.is_padded() ? ceil_div(shape.rows, 2) : shape.rows;  // never a padded copy of it all
  while (most_rows > 2 && window_elements(shape, most_rows) * shape.in_channels * element_bytes > budget) --most_rows;
  if (!large_weights)
    most_rows =
        std::min(std::max<int64_t>(most_rows, knob("MR", 4)), shape.is_padded() ? ceil_div(shape.rows, 2) : shape.rows);
  if (in_chunks) most_rows = shape.rows;

  const int64_t all_vectors = ceil_div(shape.out_channels, isa.lanes);
  const int64_t spare = element_bytes == 4 || isa.is_avx512 ? 1 : 2;  // the pixel, and vpmaddwd's products
  ConvPlan best{};
  double least = std::numeric_limits<double>::infinity();
  for (int64_t rows = most_rows; rows >= (in_chunks ? most_rows : ceil_div(most_rows, 2)); --rows) {
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(all_vectors, 8); ++vectors) {
      // Each pixel takes a general register for its address.
      for (int64_t pixels = 1; pixels <= std::min<int64_t>(rows * shape.columns, 10); ++pixels) {
        const int64_t free = isa.registers - pixels * vectors - (pixels > 1 ? vectors : 1) - spare;
        if (free < 0) break;
        if (knob("V", vectors) != vectors && knob("V", 0) <= all_vectors) continue;
        const auto band = [&](int64_t height) {
          return plane_cycles(height * shape.columns, all_vectors, pixels, vectors);
        };
        const int64_t full = shape.rows / rows;
        const double cycles = (static_cast<double>(full) * band(rows) + band(shape.rows % rows)) *
                              (shape.rows % rows == 0 ? 1 : 1.01) * (free > 0 || element_bytes < 4 ? 1 : 1.08);
        if (cycles >= least * 0.999) continue;
        least = cycles;
        best = {pixels, vectors, free == 0, large_weights, rows, shape.in_channels};
      }
    }
  }
  if (in_chunks) best.chunk = choose_chunk(shape, best.vectors * isa.lanes, element_bytes);
  return best;
}

}  // namespace convmill::x86
