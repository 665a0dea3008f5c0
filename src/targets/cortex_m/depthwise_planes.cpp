#include "targets/cortex_m/kernels/dsp_depthwise.h"
#include "targets/cortex_m/kernels/planes.h"
#include "targets/cortex_m/kernels/thumb_depthwise.h"
#include "targets/cortex_m/results.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Stages a band of rows for a block of channels, padding included, and slides the filters over that. With dilation,
/// the outputs that lie a dilation apart read only columns that do too, so each such phase is a plain convolution of
/// its own.
class PlanesScheduler {
 public:
  PlanesScheduler(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer)
      : machine_{machine},
        isa_{machine.isa == Isa::thumb ? Isa::thumb : Isa::dsp},
        builder_{graph, layer},
        conv_{graph, layer},
        shape_{conv_.shape},
        channels_{shape_.op.groups},
        phases_{shape_.taps_across > 1 ? shape_.op.columns.dilation : 1},
        data_{builder_.data(Shape{shape_.batch * shape_.in_rows, shape_.in_columns, channels_})},
        results_{builder_, machine, conv_},
        plan_{isa_ == Isa::dsp ? FinishPlan::of(conv_.scaling, [](int64_t) { return false; }) : std::nullopt} {
    conv_.require_narrow_sums();
    // Rows that two bands share are staged twice, so bands come before blocks.
    const int64_t unit = std::min<int64_t>(channels_, 4);
    band_ = shape_.op.rows.dilation > 1 || shape_.op.rows.stride > shape_.taps_down
                ? 1
                : largest_piece(shape_.rows, 1, machine.scratch_bytes, [&](int64_t rows) { return bytes(rows, unit); });
    block_ = largest_piece(channels_, unit, machine.scratch_bytes, [&](int64_t block) { return bytes(band_, block); });
  }

  Lowered run() {
    const int64_t m = shape_.out_channels;
    const FinishPlan plan = plan_ ? *plan_ : FinishPlan::bare(conv_.filters());
    table_ = constant_rows(builder_, "weights", isa_ == Isa::dsp ? DType::int32 : DType::int16, conv_.filters(),
                           [&](int64_t k) {
                             const auto weight = [&](int64_t ry, int64_t rx) { return conv_.weight(k, ry, rx, 0); };
                             if (isa_ == Isa::dsp)
                               return DspDepthwise{filter(1, 1, 1, 0), plan.finish}.table(weight, plan.channels[k]);
                             std::vector<int64_t> taps;
                             for (int64_t at = 0; at < shape_.depth(); ++at)
                               taps.push_back(weight(at / shape_.taps_across, at % shape_.taps_across));
                             return taps;
                           });
    const Scaler scaler{builder_, machine_, conv_.scaling_with(planes({}, 0).lift()), block_ * m, 1, ""};
    const auto write_band = [&](const Expr& y, int64_t rows) {
      return results_((n_ * shape_.rows + y) * shape_.columns, rows * shape_.columns, [&](const Rows& out) {
        return in_pieces(Var{"block"}, channels_, block_, [&](const Expr& c, int64_t count) {
          const Piece piece{y, c, rows, count};
          if (plan_) return slide(piece, out.at(0, c * m), out.pitch());
          return scaler(rows * shape_.columns, c / block_, count * m, out.at(0, c * m), out.pitch(),
                        [&](const Rows& sums, int64_t) { return slide(piece, sums.at(0, 0), sums.pitch()); });
        });
      });
    };
    return finish_kernel(builder_, {For{n_, shape_.batch, in_pieces(Var{"band"}, shape_.rows, band_, write_band)}});
  }

 private:
  /// Some rows of the result, for some channels of the data.
  struct Piece {
    Expr y, c;
    int64_t rows, channels;
  };

  PlaneFilter filter(int64_t rows, int64_t columns, int64_t block, int64_t out_pitch) const {
    return {rows,
            columns,
            shape_.taps_down,
            shape_.taps_across,
            shape_.op.rows.stride,
            shape_.op.columns.stride,
            shape_.out_channels,
            block,
            shape_.columns * out_pitch,
            phases_ * out_pitch,
            machine_.loop_bytes};
  }
  Planes planes(const Strip& strip, int64_t channels) const {
    return {isa_, conv_.data.dtype, strip, channels, phases_ * channels_, conv_.data.zero_point()};
  }
  int64_t bytes(int64_t rows, int64_t block) const {
    const PlaneFilter f = filter(rows, ceil_div(shape_.columns, phases_), block, 0);
    const int64_t pixels = rows * shape_.columns;
    return f.in_rows() * f.row_bytes() + results_.bytes(pixels) +
           (plan_ ? 0 : 4 * pixels * block * shape_.out_channels);
  }

  Block slide(const Piece& piece, const Ref& out, int64_t out_pitch) const {
    const graph::Slide& across = shape_.op.columns;
    const auto filter_of = [&](int64_t phase) {
      return filter(piece.rows, ceil_div(shape_.columns - phase, phases_), block_, out_pitch);
    };
    const auto key = [&](int64_t phase, int64_t) {
      const PlaneFilter f = filter_of(phase);
      return std::pair{f.columns,
                       strip_of(phase * across.stride - across.pad_before, phases_, f.line(), shape_.in_columns)};
    };
    return in_pieces(
        Var{"phase"}, std::min(phases_, shape_.columns), 1, key, [&](const Expr& phase, int64_t first, int64_t) {
          const PlaneFilter f = filter_of(first);
          const Strip strip = key(first, 1).second;
          return with_scratch(
              "planes", DType::int16, {f.in_rows(), block_, f.line()}, [&](const Buffer& staged) -> Block {
                const Var r{"r"};
                const Expr row = position(shape_.op.rows, piece.y, r),
                           column = position(across, phase, 0) + strip.before * phases_;
                const auto stage = [&](const Strip& part, const Ref& source) -> Block {
                  return {call(planes(part, piece.channels).kernel(), {source, Ref{staged, {r, 0, 0}}})};
                };
                Block one_row = stage({f.line(), 0, 0}, {data_, {0, 0, 0}});
                if (strip.count > 0)
                  one_row = {If{both(less_equal(0, row), less(row, shape_.in_rows)),
                                stage(strip, {data_, {n_ * shape_.in_rows + row, column, piece.c}}), one_row}};
                const MicroKernel kernel = isa_ == Isa::dsp
                                               ? DspDepthwise{f, plan_ ? plan_->finish : DspFinish{}}.kernel()
                                               : ThumbDepthwise{f, conv_.data.dtype == DType::int16}.kernel();
                return {For{r, f.in_rows(), one_row},
                        call(kernel, {Ref{staged, {0, 0, 0}}, table_.at(piece.c * shape_.out_channels, 0),
                                      advanced(out, phase * out_pitch), Expr{piece.channels}})};
              });
        });
  }

  const Machine& machine_;
  Isa isa_;
  KernelBuilder builder_;
  QuantizedConv conv_;
  const ConvShape& shape_;
  int64_t channels_, phases_, band_, block_;
  Buffer data_;
  Results results_;
  std::optional<FinishPlan> plan_;
  Rows table_;
  Var n_{"n"};
};

}  // namespace

Lowered schedule_planes(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  return PlanesScheduler{machine, graph, layer}.run();
}

}  // namespace convmill::cortex_m
