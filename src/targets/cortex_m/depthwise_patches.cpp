#include "schedule/schedule.h"
#include "targets/cortex_m/kernels/helium_depthwise.h"
#include "targets/cortex_m/kernels/helium_interleave.h"
#include "targets/cortex_m/results.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// For each piece of a row: interleaves the rows under it, padding included, sums each window, and scales the sums.
class PatchesScheduler {
 public:
  PatchesScheduler(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer)
      : machine_{machine},
        builder_{graph, layer},
        conv_{graph, layer},
        shape_{conv_.shape},
        channels_{shape_.op.groups},
        dtype_{conv_.data.dtype == DType::int8 && Interval::of(DType::int8).contains(conv_.weight_range)
                   ? DType::int8
                   : DType::int16},
        any_{filter(1, 0)},
        data_{builder_.data(Shape{shape_.batch * shape_.in_rows, shape_.in_columns, channels_})} {
    if (any_.most_columns(machine.loop_bytes) < 3) throw ScheduleError{"patches", "its window is too large"};
    conv_.require_narrow_sums();
  }

  Lowered run() {
    table_ = constant_rows(builder_, "weights", dtype_, 1, [&](int64_t) {
      return any_.table([&](int64_t k, int64_t ry, int64_t rx) { return conv_.weight(k, ry, rx, 0); });
    });
    const Results results{builder_, machine_, conv_};
    const Scaler scaler{builder_, machine_, conv_.scaling, conv_.filters(), 1, ""};
    const int64_t piece = largest_piece(shape_.columns, 3, machine_.scratch_bytes, [&](int64_t columns) {
      if (columns > any_.most_columns(machine_.loop_bytes)) return INT64_MAX;
      const int64_t staged = 4 * any_.patches_down() * filter(columns, 0).in_columns() * channels_;
      return staged + scaler.bytes() * columns + results.bytes(columns);
    });
    const auto rows_key = [&](int64_t y, int64_t) { return rows_under(y); };
    const auto write_row = [&](const Expr& y, int64_t first_row, int64_t) {
      const auto write_piece = [&](const Expr& x, int64_t first, int64_t columns) {
        const auto write_sums = [&](const Rows& sums, int64_t) {
          return sum_windows(y, x, rows_under(first_row), columns_under(first, columns), columns, sums);
        };
        return results((n_ * shape_.rows + y) * shape_.columns + x, columns, [&](const Rows& out) {
          return scaler(columns, 0, conv_.filters(), out.at(0, 0), out.pitch(), write_sums);
        });
      };
      return in_pieces(Var{"piece"}, shape_.columns, piece, std::bind_front(&PatchesScheduler::columns_under, this),
                       write_piece);
    };
    return finish_kernel(builder_, {For{n_, shape_.batch, in_pieces(Var{"y"}, shape_.rows, 1, rows_key, write_row)}});
  }

 private:
  HeliumDepthwise filter(int64_t columns, int64_t out_pitch) const {
    const graph::Slide& across = shape_.op.columns;
    return {dtype_,          columns,   shape_.taps_down,    shape_.taps_across, across.stride,
            across.dilation, channels_, shape_.out_channels, out_pitch};
  }

  /// For each patch down. Rows below the window count as padding.
  std::vector<Strip> rows_under(int64_t y) const {
    const graph::Slide& down = shape_.op.rows;
    std::vector<Strip> patches;
    for (int64_t ry = 0; ry < shape_.taps_down; ry += any_.patch_rows()) {
      const int64_t taps = std::min(shape_.taps_down - ry, any_.patch_rows());
      patches.push_back(
          strip_of(y * down.stride + ry * down.dilation - down.pad_before, down.dilation, taps, shape_.in_rows));
      patches.back().after += any_.patch_rows() - taps;
    }
    return patches;
  }

  Strip columns_under(int64_t x, int64_t columns) const {
    const graph::Slide& across = shape_.op.columns;
    return strip_of(x * across.stride - across.pad_before, 1, filter(columns, 0).in_columns(), shape_.in_columns);
  }

  Block sum_windows(const Expr& y, const Expr& x, const std::vector<Strip>& down, const Strip& across, int64_t columns,
                    const Rows& sums) const {
    const Shape shape{std::ssize(down), across.columns(), channels_, any_.patch_rows()};
    return with_scratch("patches", dtype_, shape, [&](const Buffer& staged) {
      Block body;
      for (const Strip& rows : down) {
        const int64_t patch = std::ssize(body), row_pitch = shape_.op.rows.dilation * shape_.in_columns * channels_;
        const Expr row = n_ * shape_.in_rows + position(shape_.op.rows, y, patch * any_.patch_rows() + rows.before);
        Ref source{data_, {row, position(shape_.op.columns, x, 0) + across.before, 0}};
        if (rows.count * across.count == 0) source.indices = {0, 0, 0};
        const HeliumInterleave interleave{conv_.data.dtype,       dtype_, rows, across, channels_, row_pitch,
                                          conv_.data.zero_point()};
        body.emplace_back(call(interleave.kernel(), {source, Ref{staged, {patch, 0, 0, 0}}}));
      }
      body.emplace_back(
          call(filter(columns, sums.pitch()).kernel(), {Ref{staged, {0, 0, 0, 0}}, table_.at(0, 0), sums.at(0, 0)}));
      return body;
    });
  }

  const Machine& machine_;
  KernelBuilder builder_;
  QuantizedConv conv_;
  const ConvShape& shape_;
  int64_t channels_;
  /// Of the factors.
  DType dtype_;
  HeliumDepthwise any_;
  Buffer data_;
  Rows table_;
  Var n_{"n"};
};

}  // namespace

Lowered schedule_patches(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  return PatchesScheduler{machine, graph, layer}.run();
}

}  // namespace convmill::cortex_m
