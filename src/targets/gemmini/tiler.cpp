#include "targets/gemmini/tiler.h"

#include <algorithm>
#include <set>

#include "schedule/schedule.h"

namespace convmill::gemmini {
namespace {

// Costs are bytes of traffic.

/// A `loop_conv_ws` takes seven RoCC commands, each with two 64-bit registers.
constexpr int64_t run_bytes = 7 * 16;
/// Each tile loads an int32 for each of its filters.
constexpr int64_t bias_bytes = 4;
/// Not traffic, but a tie-break: of tilings that move about the same bytes, the one that fills the array wins.
constexpr int64_t bytes_per_pass = 1;

/// The sizes up to `most`, in multiples of `unit`, that cut an extent into even parts; the whole is one of them.
std::set<int64_t> even_sizes(int64_t extent, int64_t most, int64_t unit = 1) {
  std::set<int64_t> sizes;
  for (int64_t size = unit; size < std::min(extent, most) + unit; size += unit)
    sizes.insert(std::min(extent, round_up(ceil_div(extent, ceil_div(extent, size)), unit)));
  return sizes;
}

/// One way to cut an axis of the image.
struct Cut {
  int64_t size, count;
  /// The input positions that a tile occupies in the scratchpad, and the real ones that all tiles together load.
  int64_t window, loaded;
};

std::vector<Cut> cuts_of(const Job& job, const graph::Slide& slide, int64_t extent, int64_t in_extent, int64_t taps,
                         const std::set<int64_t>& sizes) {
  std::vector<Cut> cuts;
  for (const int64_t size : sizes) {
    Cut& cut = cuts.emplace_back(Cut{.size = size, .count = ceil_div(extent, size), .window = size, .loaded = extent});
    if (job.downsamples()) continue;
    cut.window = size * job.stride() + job.dilation() * (taps - 1);
    cut.loaded = 0;
    for (int64_t first = 0; first < extent; first += size) {
      const int64_t last = std::min(first + size, extent) - 1;
      cut.loaded += std::min(last * slide.stride - slide.pad_before + slide.span(taps), in_extent) -
                    std::max<int64_t>(first * slide.stride - slide.pad_before, 0);
    }
  }
  return cuts;
}

class Search {
 public:
  Search(const Hardware& hardware, const Job& job)
      : hardware_{hardware},
        job_{job},
        filter_sizes_{job.op.groups * job.out_channels == job.out_pitch
                          ? even_sizes(job.out_channels, hardware.accumulator_rows / 2 * hardware.dim, hardware.dim)
                          : std::set{job.out_channels}},
        channel_sizes_{even_sizes(job.in_channels, hardware.scratchpad_rows / 2, hardware.dim)} {
    // Only a very large kernel needs less than a row of channels.
    for (int64_t size = 1; size < std::min(hardware.dim, job.in_channels) && job.op.groups == 1; size *= 2)
      channel_sizes_.insert(size);
  }

  /// Tries every cut of the filters and channels with these pixels.
  void consider(int64_t batch, const Cut& rows, const Cut& columns) {
    const int64_t taps = job_.taps_down_per_run() * job_.taps_across;
    for (const int64_t filters : filter_sizes_) {
      if (blocks(filters) * batch * rows.size * columns.size > hardware_.accumulator_rows / 2) return;
      for (const int64_t channels : channel_sizes_) {
        if (blocks(channels) * batch * rows.window * columns.window + blocks(filters) * taps * channels >
            hardware_.scratchpad_rows / 2)
          break;
        Tiling tiling{
            .batch = batch, .rows = rows.size, .columns = columns.size, .filters = filters, .channels = channels};
        tiling.pixel_tiles = ceil_div(job_.batch, batch) * rows.count * columns.count;
        tiling.filter_tiles = ceil_div(job_.out_channels, filters);
        tiling.pieces = ceil_div(job_.in_channels, channels) * bands();
        for (const bool pixels_first : {true, false})
          offer(in_order(tiling, pixels_first), job_.batch * rows.loaded * columns.loaded * bands());
      }
    }
  }

  std::optional<Tiling> best;

 private:
  int64_t blocks(int64_t count) const { return ceil_div(count, hardware_.dim); }
  int64_t bands() const { return job_.taps_down / job_.taps_down_per_run(); }

  /// Each operand has two places, one in each half: room for two pieces of the outer loop's, or of all the inner's.
  Tiling in_order(Tiling tiling, bool pixels_first) const {
    tiling.pixels_first = pixels_first;
    tiling.keeps_input = tiling.filter_tiles > 1 && tiling.pieces * (pixels_first ? 1 : tiling.pixel_tiles) <= 2;
    tiling.keeps_weights = tiling.pixel_tiles > 1 && tiling.pieces * (pixels_first ? tiling.filter_tiles : 1) <= 2;
    const bool packs = !tiling.keeps_input && job_.dilation() == 1;
    tiling.pixels_per_row = packs ? std::clamp<int64_t>(hardware_.dim / tiling.channels, 1, job_.taps_across) : 1;
    return tiling;
  }

  /// Every tiling stores the same bytes, so those are left out.
  void offer(const Tiling& tiling, int64_t pixels_loaded) {
    const int64_t input = pixels_loaded * job_.in_channels * (tiling.keeps_input ? 1 : tiling.filter_tiles);
    const int64_t weights = job_.depth() * job_.out_channels * (tiling.keeps_weights ? 1 : tiling.pixel_tiles);
    const int64_t bias = bias_bytes * job_.out_channels * tiling.pixel_tiles;
    const int64_t commands = run_bytes * tiling.pixel_tiles * tiling.filter_tiles * tiling.pieces;
    const auto all_blocks = [&](int64_t extent, int64_t size) {
      return extent / size * blocks(size) + blocks(extent % size);
    };
    const int64_t passes = job_.batch * job_.rows * all_blocks(job_.columns, tiling.columns) *
                           blocks(job_.out_channels) * all_blocks(job_.in_channels, tiling.channels) * job_.taps_down *
                           ceil_div(job_.taps_across, tiling.pixels_per_row);
    const int64_t cost = input + weights + bias + commands + bytes_per_pass * passes;
    if (best && cost >= least_cost_) return;
    best = tiling;
    least_cost_ = cost;
  }

  const Hardware& hardware_;
  const Job& job_;
  std::set<int64_t> filter_sizes_, channel_sizes_;
  int64_t least_cost_ = 0;
};

}  // namespace

bool Job::downsamples() const {
  return taps_down == 1 && taps_across == 1 && op.rows.stride == 2 && op.columns.stride == 2 && !is_padded() &&
         in_rows % 2 == 0 && in_columns % 2 == 0;
}

Tiling choose_tiling(const Hardware& hardware, const Job& job) {
  const int64_t most = hardware.accumulator_rows / 2;
  std::set<int64_t> widths = even_sizes(job.columns, most);
  widths.merge(even_sizes(job.columns, most, hardware.dim));
  const std::set<int64_t> heights = even_sizes(job.rows, job.op.rows.stride == job.stride() ? most : 1);
  const std::vector<Cut> down = cuts_of(job, job.op.rows, job.rows, job.in_rows, job.taps_down_per_run(), heights);
  const std::vector<Cut> across = cuts_of(job, job.op.columns, job.columns, job.in_columns, job.taps_across, widths);
  Search search{hardware, job};
  for (const int64_t batch : even_sizes(job.batch, most))
    for (const Cut& rows : down)
      for (const Cut& columns : across) search.consider(batch, rows, columns);
  if (!search.best) throw ir::ScheduleError{"tile", "not even one pixel's window and weights fit the scratchpad"};
  return *search.best;
}

}  // namespace convmill::gemmini
