#include "targets/cortex_m/product.h"
#include "targets/cortex_m/results.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Makes each window one run of memory, by staging the rows under it column by column. Neighbouring windows then share
/// their common columns, so a 3x3 layer copies a third of what im2col would. Where windows skip columns, each has a
/// copy of its own. A pointwise layer is one long row, and is read in place if the micro-kernels can.
class ConvScheduler {
 public:
  ConvScheduler(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer)
      : machine_{machine},
        builder_{graph, layer},
        conv_{graph, layer},
        shape_{conv_.shape},
        engine_{Engine::of(machine.isa, conv_)} {
    const graph::Slide &down = shape_.op.rows, &across = shape_.op.columns;
    const bool is_pointwise = shape_.taps_down * shape_.taps_across == 1 && !shape_.is_padded();
    if (is_pointwise && down.stride * across.stride == 1) {
      shape_.columns = shape_.in_columns = shape_.batch * shape_.rows * shape_.columns;
      shape_.batch = shape_.rows = shape_.in_rows = 1;
    }
    channels_ = shape_.op.groups * shape_.in_channels;
    data_ = builder_.data(Shape{shape_.batch * shape_.in_rows, shape_.in_columns, channels_});
    shares_columns_ = across.stride <= shape_.taps_across && (across.dilation == 1 || shape_.taps_across == 1);
    column_ = shape_.taps_down * shape_.in_channels;
    if (shares_columns_ && across.stride * column_ % engine_.alignment() != 0) ++column_;
    depth_ = engine_.padded((shape_.taps_across - 1) * column_ + shape_.taps_down * shape_.in_channels);
    is_in_place_ = is_pointwise && engine_.isa != Isa::dsp && depth_ == shape_.in_channels;
    pitch_ = is_in_place_ ? across.stride * channels_ : shares_columns_ ? across.stride * column_ : depth_;
  }

  Lowered run() {
    const Spread order = spread({0, 1, 0});
    const auto weight = [&](int64_t k, int64_t at) {
      const int64_t rx = at / column_, ry = at % column_ / shape_.in_channels;
      const int64_t c = order.channel_at(at % column_ % shape_.in_channels);
      return rx < shape_.taps_across && ry < shape_.taps_down ? conv_.weight(k, ry, rx, c) : 0;
    };
    const bool is_single = shape_.columns == 1;
    const Product product = Product::of(builder_, machine_, engine_, conv_, {depth_, pitch_, is_single, weight});
    const Results results{builder_, machine_, conv_};
    const int64_t piece = largest_piece(shape_.columns, product.tile, machine_.scratch_bytes, [&](int64_t pixels) {
      return (is_in_place_ ? 0 : size_of(engine_.dtype) * staged_length(pixels)) + product.bytes * pixels +
             results.bytes(pixels);
    });

    const auto write_piece = [&](const Expr& x, int64_t first, int64_t pixels) {
      return results((n_ * shape_.rows + y_) * shape_.columns + x, pixels, [&](const Rows& out) -> Block {
        const auto multiply = [&](const Ref& windows) { return product.call(windows, pixels, group_, out); };
        if (is_in_place_)
          return {
              For{group_, shape_.op.groups, multiply(pixel(y_ * shape_.op.rows.stride, x * shape_.op.columns.stride))}};
        return with_scratch("windows", engine_.dtype, {staged_length(pixels)}, [&](const Buffer& windows) -> Block {
          Block body = stage(windows, x, strips(first, pixels));
          append(body, multiply({windows, {0}}));
          return {For{group_, shape_.op.groups, body}};
        });
      });
    };
    const Block row =
        in_pieces(Var{"piece"}, shape_.columns, piece, std::bind_front(&ConvScheduler::strips, this), write_piece);
    return finish_kernel(builder_, nest({{n_, y_}}, {shape_.batch, shape_.rows}, row));
  }

 private:
  int64_t staged_length(int64_t pixels) const {
    return std::max((pixels - 1) * pitch_ + depth_,
                    shares_columns_ ? ((pixels - 1) * shape_.op.columns.stride + shape_.taps_across) * column_ : 0);
  }
  Ref pixel(const Expr& row, const Expr& column) const {
    return {data_, {n_ * shape_.in_rows + row, column, group_ * shape_.in_channels}};
  }
  int64_t column_step() const { return shares_columns_ ? 1 : shape_.op.columns.stride; }

  Spread spread(const Strip& strip) const {
    return {machine_.isa,
            conv_.data.dtype,
            engine_.dtype,
            strip,
            shape_.in_channels,
            column_step() * channels_,
            shares_columns_ ? column_ : pitch_,
            conv_.data.zero_point()};
  }

  /// The columns that some pixels read: in one strip, or in one for each tap across.
  std::vector<Strip> strips(int64_t first, int64_t pixels) const {
    const graph::Slide& across = shape_.op.columns;
    const int64_t start = first * across.stride - across.pad_before;
    if (shares_columns_)
      return {strip_of(start, 1, (pixels - 1) * across.stride + shape_.taps_across, shape_.in_columns)};
    std::vector<Strip> all;
    for (int64_t rx = 0; rx < shape_.taps_across; ++rx)
      all.push_back(strip_of(start + rx * across.dilation, across.stride, pixels, shape_.in_columns));
    return all;
  }

  Block stage(const Buffer& windows, const Expr& x, const std::vector<Strip>& all) const {
    const Var ry{"ry"};
    const Expr row = position(shape_.op.rows, y_, ry);
    const auto write = [&](const Expr& rx, int64_t first, int64_t) -> Block {
      const Strip& strip = all[first];
      const Ref target{windows, {rx * column_ + ry * shape_.in_channels}};
      Block padding{call(spread({strip.columns(), 0, 0}).kernel(), {pixel(0, 0), target})};
      if (strip.count == 0) return padding;
      const Ref source = pixel(row, position(shape_.op.columns, x, rx) + strip.before * column_step());
      return {If{both(less_equal(0, row), less(row, shape_.in_rows)),
                 {call(spread(strip).kernel(), {source, target})},
                 padding}};
    };
    return {For{ry, shape_.taps_down,
                in_pieces(Var{"rx"}, std::ssize(all), 1, [&](int64_t rx, int64_t) { return all[rx]; }, write)}};
  }

  const Machine& machine_;
  KernelBuilder builder_;
  QuantizedConv conv_;
  ConvShape shape_;
  Engine engine_;
  Buffer data_;
  Var n_{"n"}, y_{"y"}, group_{"group"};
  bool shares_columns_, is_in_place_;
  /// In elements: a pixel of the data, a staged column, a window, and from one window to the next.
  int64_t channels_, column_, depth_, pitch_;
};

}  // namespace

Lowered schedule_conv(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  return ConvScheduler{machine, graph, layer}.run();
}

}  // namespace convmill::cortex_m
