#include "lower/winograd.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "ir/simplify.h"
#include "lower/quantized.h"

namespace convmill {
namespace {

using namespace ir;
using Line = std::vector<Expr>;
using Taps = std::array<double, 9>;

/// Rows of `points` and `products` take an odd number of cache lines, which spreads them over the sets of the cache.
constexpr int64_t line_bytes = 64;

// The points are 0, 1, -1, 2, -2 and infinity. The filter's transform is scaled to whole numbers, so that the results
// come out `gain` times too large.
int64_t gain(int64_t side) { return side == 2 ? 4 : 576; }

std::array<double, 6> transform_filter(int64_t side, double a, double b, double c) {
  if (side == 2) return {2 * a, a + b + c, a - b + c, 2 * c};
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
}

Line transform_input(const Line& d) {
  if (d.size() == 4) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  const Expr even = d[2] * -4 + d[4], odd = d[1] * -4 + d[3], near = d[4] - d[2], far = d[3] - d[1];
  return {d[0] * 4 + (d[2] * -5 + d[4]), even + odd, even - odd, far * 2 + near, far * -2 + near,
          d[1] * 4 + (d[3] * -5 + d[5])};
}

Line transform_output(const Line& m) {
  if (m.size() == 4) return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
  const Expr sum1 = m[1] + m[2], gap1 = m[1] - m[2], sum2 = m[3] + m[4], gap2 = m[3] - m[4];
  return {m[0] + sum1 + sum2, gap2 * 2 + gap1, sum2 * 4 + sum1, m[5] * 2 + (gap2 * 8 + gap1)};
}

/// Divides an integer by the gain. A wrapped multiple of 9 is divided by multiplying with the inverse of 9 modulo 2^32.
Expr without_gain(const Expr& value, int64_t side) {
  if (is_float(value.dtype())) return value;
  return side == 2 ? apply(Op::shift_right, {value, 2}) : apply(Op::shift_right, {value * 954437177, 6});
}

/// Shows the 3x3 weights, less their zero point, of each output channel k and input channel c.
void visit_filter(const graph::Graph& graph, const graph::Node& conv,
                  const std::function<void(int64_t, int64_t, const Taps&)>& visit) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const graph::Value& filter = graph.value(conv.inputs[1]);
  const Array& weights = filter.constant.value();
  const std::vector<int64_t> strides = strides_of(filter.type.shape);
  const auto [o, h, w, i] = shape.op.filter_layout;
  Taps taps{};
  for (int64_t k = 0; k < shape.out_channels; ++k) {
    for (int64_t c = 0; c < shape.in_channels; ++c) {
      for (int64_t tap = 0; tap < 9; ++tap)
        taps.at(tap) = weights.real(k * strides[o] + c * strides[i] + tap / 3 * strides[h] + tap % 3 * strides[w]) -
                       filter.type.zero_point(k);
      visit(k, c, taps);
    }
  }
}

/// The filter as (output channel, input channel, point).
Array transformed_filter(const graph::Graph& graph, const graph::Node& conv, const WinogradForm& form, DType dtype) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const double divisor = is_float(dtype) ? static_cast<double>(gain(form.side)) : 1;
  Array result{dtype, {shape.out_channels, shape.in_channels, form.points()}};
  int64_t at = 0;
  visit_filter(graph, conv, [&](int64_t, int64_t, const Taps& g) {
    const std::array columns{transform_filter(form.side, g[0], g[3], g[6]),
                             transform_filter(form.side, g[1], g[4], g[7]),
                             transform_filter(form.side, g[2], g[5], g[8])};
    for (int64_t row = 0; row < form.side + 2; ++row) {
      const auto line = transform_filter(form.side, columns[0].at(row), columns[1].at(row), columns[2].at(row));
      for (int64_t column = 0; column < form.side + 2; ++column) result.set_real(at++, line.at(column) / divisor);
    }
  });
  return result;
}

/// Loads `count` elements, transforms them, and stores the results.
Block transform(Line (*how)(const Line&), int64_t count, const std::function<Expr(int64_t)>& from,
                const std::function<Store(int64_t, const Expr&)>& to) {
  Line inputs;
  for (int64_t k = 0; k < count; ++k) inputs.push_back(from(k));
  Block stores;
  for (const Expr& value : how(inputs)) stores.emplace_back(to(std::ssize(stores), value));
  return stores;
}

class WinogradNests : WinogradLoops {
 public:
  WinogradNests(KernelBuilder& builder, const WinogradForm& form)
      : builder_{builder},
        form_{form},
        shape_{ConvShape::of(builder.graph, builder.layer.head())},
        span_{form.side + 2},
        wide_{is_float(builder.input_type(0).dtype) ? DType::float32 : DType::int32},
        narrow_{is_float(wide_) ? wide_ : DType::int16},
        points_{rows_of("points", narrow_, shape_.in_channels)},
        products_{rows_of("products", wide_, form.slice)},
        tiles_{min(form.block, form.tiles(shape_) - block * form.block)} {}

  Block all() {
    const Block steps{For{in_tile, tiles_, {For{in_channel, shape_.in_channels, inputs()}}},
                      For{point, form_.points(), {For{tile, tiles_, {For{k, form_.slice, products()}}}}},
                      For{out_tile, tiles_, {For{out_channel, form_.slice, outputs()}}}};
    return nest({{slice, block}}, {shape_.out_channels / form_.slice, ceil_div(form_.tiles(shape_), form_.block)},
                {Alloc{points_, {Alloc{products_, steps}}}});
  }

 private:
  Buffer rows_of(const std::string& name, DType dtype, int64_t channels) const {
    const int64_t line = line_bytes / size_of(dtype);
    return make_buffer(name, dtype, {form_.block, form_.points(), (ceil_div(channels, line) | 1) * line}, arena_memory);
  }

  /// The image, row and column of an output pixel, from its place in a tile of the block.
  std::vector<Expr> pixel(const Var& in_block, const Expr& row, const Expr& column) const {
    const int64_t down = form_.tiles_along(shape_.rows, shape_.op.rows),
                  across = form_.tiles_along(shape_.columns, shape_.op.columns);
    const Expr index = block * form_.block + in_block;
    const auto place = [&](const Expr& of_tile, const Expr& within, int64_t dilation) {
      return (of_tile / dilation * form_.side + within) * dilation + of_tile % dilation;
    };
    return {index / across / down, place(index / across % down, row, shape_.op.rows.dilation),
            place(index % across, column, shape_.op.columns.dilation)};
  }

  Block inputs() {
    const graph::Element& type = builder_.input_type(0);
    const Buffer line = make_buffer("line", wide_, {span_}, stack_memory),
                 grid = make_buffer("grid", wide_, {span_, span_}, stack_memory);
    const std::vector<Expr> at = pixel(in_tile, gather, in_column);
    const Ref source{builder_.data(),
                     {at[0], at[1] - shape_.op.rows.pad_before, at[2] - shape_.op.columns.pad_before, in_channel}};
    Block down{For{gather, span_, {Store{{line, {gather}}, unpack(load(source, {1, 2}, type.zero_point()), type)}}}};
    append(down, transform(
                     transform_input, span_, [&](int64_t r) { return load({line, {r}}); },
                     [&](int64_t r, const Expr& value) { return Store{{grid, {r, in_column}}, value}; }));
    const Block across = transform(
        transform_input, span_, [&](int64_t r) { return load({grid, {in_row, r}}); },
        [&](int64_t r, const Expr& value) {
          return Store{{points_, {in_tile, in_row * span_ + r, in_channel}}, cast(narrow_, value)};
        });
    return {Alloc{grid, {For{in_column, span_, {Alloc{line, down}}}, For{in_row, span_, across}}}};
  }

  Block products() {
    const Buffer filter =
        builder_.constant("kernel", transformed_filter(builder_.graph, builder_.layer.head(), form_, narrow_));
    const Ref sum = scalar("sum", wide_);
    const Expr product = cast(wide_, load({points_, {tile, point, c}})) *
                         cast(wide_, load({filter, {slice * form_.slice + k, c, point}}));
    return with_sum(sum, 0, {For{c, shape_.in_channels, {Reduce{Op::add, sum, product}}}},
                    Store{{products_, {tile, point, k}}, load(sum)});
  }

  Block outputs() {
    const std::vector<graph::ValueId>& operands = builder_.layer.head().inputs;
    const Buffer half = make_buffer("half", wide_, {form_.side, span_}, stack_memory),
                 row = make_buffer("row", wide_, {form_.side}, stack_memory);
    const Expr channel = slice * form_.slice + out_channel;
    std::vector<Expr> at = pixel(out_tile, out_row, scatter);
    at.push_back(channel);
    Expr sum = without_gain(load({row, {scatter}}), form_.side);
    if (operands.size() > 2) sum = sum + load({builder_.parameter(operands[2], "bias"), {channel}});
    const If store{less(at[2], shape_.columns),
                   {builder_.store(at, conv_result(builder_, sum, channel, {.short_scaling = form_.short_scaling}))}};

    const Block down = transform(
        transform_output, span_,
        [&](int64_t r) { return load({products_, {out_tile, r * span_ + out_column, out_channel}}); },
        [&](int64_t r, const Expr& value) { return Store{{half, {r, out_column}}, value}; });
    Block across = transform(
        transform_output, span_, [&](int64_t r) { return load({half, {out_row, r}}); },
        [&](int64_t r, const Expr& value) { return Store{{row, {r}}, value}; });
    across.emplace_back(For{scatter, form_.side, {store}});
    return {Alloc{half,
                  {For{out_column, span_, down},
                   For{out_row, form_.side, {If{less(at[1], shape_.rows), {Alloc{row, across}}}}}}}};
  }

  KernelBuilder& builder_;
  const WinogradForm& form_;
  ConvShape shape_;
  int64_t span_;
  DType wide_, narrow_;
  Buffer points_, products_;
  Expr tiles_;
};

}  // namespace

bool suits_winograd(const graph::Graph& graph, const graph::Node& conv, int64_t side) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const DType data = graph.type(conv.inputs[0]).dtype;
  if (shape.taps_down != 3 || shape.taps_across != 3 || shape.op.rows.stride != 1 || shape.op.columns.stride != 1 ||
      shape.op.groups != 1 || !has_constant_weights(graph, conv) || size_of(data) == 2)
    return false;
  // Transformed data is at most 100 * 255, and a transformed weight 144 times the largest: both must fit in int16.
  // The last shift must find the whole of its result, with its sign, in 32 bits.
  const double most_weight = side == 2 ? INT16_MAX / 9 : INT16_MAX / 144, most_sum = side == 2 ? 1 << 29 : 1 << 25;
  std::vector<double> sums(shape.out_channels);
  bool fits = true;
  visit_filter(graph, conv, [&](int64_t k, int64_t, const Taps& taps) {
    for (const double tap : taps) {
      sums[k] += 255 * std::abs(tap);
      fits &= is_float(data) ? std::isfinite(tap) : std::abs(tap) <= most_weight && sums[k] < most_sum;
    }
  });
  return fits;
}

Lowered lower_winograd(const graph::Graph& graph, const graph::Layer& layer, const WinogradForm& form) {
  KernelBuilder builder{graph, layer};
  Lowered lowered = builder.finish(simplify(WinogradNests{builder, form}.all()));
  lowered.kernel.name = fmt::format("winograd{0}x{0}", form.side);
  return lowered;
}

}  // namespace convmill
