#include "lower/implicit_gemm.h"

#include <cmath>
#include <limits>
#include <utility>

#include "ir/simplify.h"

namespace convmill {
namespace {

using namespace ir;

/// How many neighbouring products meet in one 32-bit word.
int64_t depth_of(DType operands) { return 4 / size_of(operands); }

/// As (slice, panel, tap down, tap across, block, part, half of the panel, word, channel, element of the word).
/// Whatever fills up a block or a panel is zero.
Array tiled_filter(const graph::Graph& graph, const graph::Node& conv, const GemmShape& gemm, int64_t slice) {
  constexpr int64_t side = GemmShape::side, rows = GemmShape::tile_rows;
  const ConvShape shape = ConvShape::of(graph, conv);
  const graph::Value& filter = graph.value(conv.inputs[1]);
  const Array& weights = filter.constant.value();
  const int64_t depth = depth_of(gemm.operands), block = gemm.block_size(), tile = rows * block;
  Array tiled{is_float(gemm.operands) ? gemm.operands : DType::int8,
              {gemm.out_channels / slice, ceil_div(slice, side), gemm.down.taps, gemm.across.taps, gemm.blocks(),
               gemm.parts, 2, rows, rows, depth}};
  const Shape from = strides_of(filter.type.shape), to = strides_of(tiled.shape());
  const auto [o, h, w, i] = shape.op.filter_layout;
  const int64_t taps_in_run = gemm.run / shape.in_channels;
  for (int64_t k = 0; k < gemm.out_channels; ++k) {
    const int64_t zero = filter.type.zero_point(k);
    for (int64_t tap = 0; tap < shape.taps_down * shape.taps_across; ++tap) {
      const int64_t source = k * from[o] + tap / shape.taps_across * from[h] + tap % shape.taps_across * from[w];
      const int64_t first = k / side * to[1] + tap / taps_in_run * to[3] + k / rows % 2 * tile + k % rows * depth;
      for (int64_t c = 0; c < shape.in_channels; ++c) {
        const int64_t in_run = tap % taps_in_run * shape.in_channels + c;
        const int64_t at = first + in_run / block * to[4] + in_run % block / depth * block + in_run % depth;
        const double weight = weights.real(source + c * from[i]) - static_cast<double>(zero);
        tiled.set_real(at, weight);
        if (gemm.parts > 1) tiled.set_real(at + to[5], weight - tiled.real(at));
      }
    }
  }
  return tiled;
}

class GemmNests : GemmLoops {
 public:
  GemmNests(KernelBuilder& builder, const GemmForm& form)
      : builder_{builder},
        form_{form},
        gemm_{GemmShape::of(builder.graph, builder.layer.head())},
        sum_type_{is_float(gemm_.operands) ? DType::float32 : DType::int32},
        rows_{min(form.rows, gemm_.down.outputs - band * form.rows)},
        pixel_pitch_{builder.pitch_of(builder.layer.head().inputs[0])},
        data_{builder.data(Shape{gemm_.input[0], gemm_.input[1], gemm_.input[2] * pixel_pitch_})},
        weights_{builder.constant("weights", tiled_filter(builder.graph, builder.layer.head(), gemm_, form.slice))},
        tile_{make_buffer("tile", sum_type_, {side, side}, arena_memory)} {
    // An odd length spreads the planes over the sets of the cache.
    const int64_t length =
        (round_up(gemm_.positions(form.rows), side) + gemm_.down.halo() * gemm_.pitch() + gemm_.across.halo()) | 1;
    const Shape shape{gemm_.down.phases(), gemm_.across.phases(), gemm_.blocks(), length, gemm_.block_size()};
    planes_.push_back(make_buffer("planes", gemm_.operands, shape, arena_memory));
    if (gemm_.parts > 1) planes_.push_back(make_buffer("low_planes", gemm_.operands, shape, arena_memory));
  }

  Block all() const {
    const Expr tiles = ((rows_ - 1) * gemm_.pitch() + gemm_.across.outputs + (side - 1)) / side;
    Block body{copy(), For{ko, ceil_div(form_.slice, side), {For{po, tiles, {Alloc{tile_, {sums(), results()}}}}}}};
    for (const Buffer& part : planes_) body = Block{Alloc{part, std::move(body)}};
    return nest({{slice, n, band}},
                {gemm_.out_channels / form_.slice, gemm_.input[0], ceil_div(gemm_.down.outputs, form_.rows)}, body);
  }

 private:
  static constexpr int64_t side = GemmShape::side, tile_rows = GemmShape::tile_rows;

  /// Stores one element of the pixel that `copy` has reached.
  Block put(const Expr& in_block, const Expr& at, const Expr& value) const {
    const std::vector<Expr> place{phase_y_, phase_x_, in_block, y_ * gemm_.pitch() + x_, at};
    if (gemm_.parts == 1) return {Store{{planes_[0], place}, value}};
    const bool is_zero = is_constant(value, 0);
    const Expr zero = constant(gemm_.operands, 0);
    return {Store{{planes_[0], place}, is_zero ? zero : high_part(value)},
            Store{{planes_[1], place}, is_zero ? zero : low_part(value)}};
  }

  Stmt copy() const {
    const Expr down = (band * form_.rows + y_) * gemm_.down.slide.stride + phase_y_ - gemm_.down.slide.pad_before;
    const Expr across = x_ * gemm_.across.slide.stride + phase_x_ - gemm_.across.slide.pad_before;
    const Expr row = gemm_.is_one_row ? 0 : down, column = gemm_.is_one_row ? down : across;
    const int64_t channels = gemm_.input[3], size = gemm_.block_size(), whole = gemm_.run / size;
    const auto source = [&](const Expr& at) {
      const Expr gaps = gemm_.run > channels ? at / channels * (pixel_pitch_ - channels) : 0;
      return Ref{data_, {n, row, column * pixel_pitch_ + at + gaps}};
    };
    const Expr zero = constant(data_->dtype, 0), fill = constant(data_->dtype, builder_.input_type(0).zero_point());

    const Var copied{"copied"}, edge{"edge"};
    Block inside{For{copied, whole, {For{element, size, put(copied, element, load(source(copied * size + element)))}}}};
    if (const int64_t rest = gemm_.run % size; rest > 0) {
      const Expr value = select(less(element, rest), load(source(whole * size + element)), zero);
      inside.emplace_back(For{element, size, put(whole, element, value)});
    }
    Block outside = nest({{copied, edge}}, {gemm_.blocks(), size}, put(copied, edge, fill));
    if (gemm_.run > channels)  // a row of taps may lie partly in the image
      outside.emplace_back(For{edge, gemm_.run, put(edge / size, edge % size, load(source(edge), {1, 2}, fill))});
    const Expr is_in_image =
        both(is_inside(source(0), 1),
             both(less_equal(0, column), less_equal(column, gemm_.input[2] - gemm_.run / channels)));
    const For rows{y_, rows_ + gemm_.down.halo(), {For{x_, gemm_.pitch(), {If{is_in_image, inside, outside}}}}};
    return nest({{phase_y_, phase_x_}}, {gemm_.down.phases(), gemm_.across.phases()}, {rows}).front();
  }

  /// The product of the two low parts is too small to count.
  Expr products(const Expr& word, const Expr& in_word) const {
    const Expr down = ry * gemm_.down.slide.dilation, across = rx * gemm_.across.slide.dilation;
    const int64_t stride_down = gemm_.down.slide.stride, stride_across = gemm_.across.slide.stride;
    const Expr position = down / stride_down * gemm_.pitch() + across / stride_across + po * side + pi;
    const auto product = [&](int of_data, int of_weight) {
      const Ref pixel{
          planes_[of_data],
          {down % stride_down, across % stride_across, block, position, word * depth_of(gemm_.operands) + in_word}};
      const Ref weight{weights_, {slice, ko, ry, rx, block, of_weight, half_, word, column_, in_word}};
      return cast(sum_type_, load(pixel)) * cast(sum_type_, load(weight));
    };
    return gemm_.parts == 1 ? product(0, 0) : product(0, 1) + product(0, 0) + product(1, 0);
  }

  Stmt sums() const {
    const Buffer sum = make_buffer("sum", sum_type_, {side, side}, stack_memory);
    const auto in_tile = [&](const Buffer& buffer, const Var& row) {
      return Ref{buffer, {row, half_ * tile_rows + column_}};
    };
    const auto each = [&](const Var& row, Block body) {
      const Expr halves = min(2, ceil_div(form_.slice, tile_rows) - ko * 2);
      return For{row, side, {For{half_, halves, {For{column_, tile_rows, std::move(body)}}}}};
    };
    const Var word{"word"}, j{"j"};
    const Ref dot = scalar("dot", sum_type_);
    const Block step = with_sum(
        dot, 0, nest({{word, j}}, {tile_rows, depth_of(gemm_.operands)}, {Reduce{Op::add, dot, products(word, j)}}),
        Reduce{Op::add, in_tile(sum, pi), load(dot)});
    return Alloc{
        sum,
        {each(cleared, {Store{in_tile(sum, cleared), constant(sum_type_, 0)}}),
         nest({{ry, rx, block}}, {gemm_.down.taps, gemm_.across.taps, gemm_.blocks()}, {each(pi, step)}).front(),
         each(stored, {Store{in_tile(tile_, stored), load(in_tile(sum, stored))}})}};
  }

  Stmt results() const {
    const Var pixel{"pixel"};
    const Expr y = (po * side + pixel) / gemm_.pitch(), x = (po * side + pixel) % gemm_.pitch();
    // The minimum changes nothing. It shows that bands do not overlap.
    const Expr down = band * form_.rows + min(y, form_.rows - 1), channel = slice * form_.slice + ko * side + k;
    const Shape& out = builder_.result_type().shape;
    std::vector<Expr> at{n, down, x, channel};
    if (gemm_.is_one_row) at = {n, 0, down, channel};
    if (gemm_.is_one_row && gemm_.down.outputs > out[2])
      at = {down / out[2] / out[1], down / out[2] % out[1], down % out[2], channel};
    const Expr total = load({tile_, {pixel, k}}) + cast(sum_type_, conv_bias(builder_, 0, channel));
    const Store store =
        builder_.store(at, conv_result(builder_, total, channel, {.short_scaling = form_.short_scaling}));
    const If is_output{both(less(y, rows_), less(x, gemm_.across.outputs)),
                       {For{k, min(side, form_.slice - ko * side), {store}}}};
    return For{pixel, side, {is_output}};
  }

  KernelBuilder& builder_;
  const GemmForm& form_;
  GemmShape gemm_;
  DType sum_type_;
  /// Of the present band.
  Expr rows_;
  int64_t pixel_pitch_;
  Buffer data_, weights_, tile_;
  /// For each part.
  std::vector<Buffer> planes_;
  Var phase_y_{"phase_y"}, phase_x_{"phase_x"}, y_{"y"}, x_{"x"}, half_{"half"}, column_{"column"};
};

}  // namespace

GemmShape GemmShape::of(const graph::Graph& graph, const graph::Node& conv) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const graph::TensorType& data = graph.type(conv.inputs[0]);
  GemmShape gemm{.operands = is_float(data.dtype) ? DType::bfloat16 : data.dtype,
                 .parts = data.dtype == DType::float32 ? 2 : 1,
                 .input = data.shape,
                 .is_one_row = shape.in_rows == 1 && shape.taps_down == 1 && !shape.op.rows.pads(),
                 .down = {.outputs = shape.rows, .taps = shape.taps_down, .slide = shape.op.rows},
                 .across = {.outputs = shape.columns, .taps = shape.taps_across, .slide = shape.op.columns},
                 .run = shape.in_channels,
                 .out_channels = shape.out_channels};
  // The longer copy must save at least a third of the steps.
  const int64_t row_of_taps = shape.taps_across * shape.in_channels;
  if (shape.op.columns.dilation == 1 &&
      3 * ceil_div(row_of_taps, gemm.block_size()) <= 2 * shape.taps_across * gemm.blocks()) {
    gemm.run = row_of_taps;
    gemm.across.taps = 1;
  }
  if (shape.depth() == shape.in_channels && shape.op.rows.stride * shape.op.columns.stride == 1 && !shape.is_padded()) {
    gemm.across.outputs = shape.batch * shape.rows * shape.columns;
    gemm.input = {1, 1, gemm.across.outputs, shape.in_channels};
    gemm.is_one_row = true;
  }
  if (gemm.is_one_row) gemm.down = std::exchange(gemm.across, {});
  return gemm;
}

bool suits_implicit_gemm(const graph::Graph& graph, const graph::Node& conv) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const DType data = graph.type(conv.inputs[0]).dtype;
  if (shape.op.groups != 1 || !has_constant_weights(graph, conv)) return false;
  if (!is_float(data)) return size_of(data) == 1 && fits_int8(graph.type(conv.inputs[1]));
  // A sum grows by a whole block at a time, so it may be as long as on a tensor core.
  constexpr int64_t longest_sum = 32768;
  if (data == DType::float16 || shape.depth() > longest_sum) return false;
  // No part of a weight may overflow, and the low parts of the largest must not be flushed to zero.
  const Array& weights = graph.value(conv.inputs[1]).constant.value();
  double largest = 0;
  for (int64_t at = 0, size = weights.size(); at < size; ++at) {
    const double weight = std::abs(weights.real(at));
    largest = std::isnan(weight) ? INFINITY : std::max(largest, weight);
  }
  return largest >= 0x1p-60 && largest <= 0x1p60;
}

Lowered lower_implicit_gemm(const graph::Graph& graph, const graph::Layer& layer, const GemmForm& form) {
  KernelBuilder builder{graph, layer};
  Lowered lowered = builder.finish(simplify(GemmNests{builder, form}.all()));
  lowered.kernel.name = "gemm";
  return lowered;
}

Expr high_part(const Expr& value) {
  constexpr double largest = std::numeric_limits<float>::max(), largest_bfloat16 = 0x1.fep127;
  const auto number = [](double each) { return real(DType::float32, each); };
  const Expr is_finite = both(less_equal(number(-largest), value), less_equal(value, number(largest)));
  const Expr limited = min(number(largest_bfloat16), max(number(-largest_bfloat16), value));
  return cast(DType::bfloat16, select(is_finite, limited, number(0)));
}

Expr low_part(const Expr& value) { return cast(DType::bfloat16, value - cast(DType::float32, high_part(value))); }

}  // namespace convmill
