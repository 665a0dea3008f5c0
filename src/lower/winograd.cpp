#include "lower/winograd.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <functional>
#include <optional>

#include "ir/simplify.h"
#include "lower/quantized.h"
#include "lower/winograd_outliers.h"

namespace convmill {
namespace {

using namespace ir;
using namespace winograd;
using Taps = std::array<double, 9>;

/// Rows of `points` and `products` take an odd number of cache lines, which spreads them over the sets of the cache.
constexpr int64_t line_bytes = 64;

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

/// The filter of integers as (output channel, input channel, point), and that of floats packed.
Array transformed_filter(const graph::Graph& graph, const graph::Node& conv, const WinogradForm& form, DType dtype) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const int64_t span = form.side + 2, panels = ceil_div(form.slice, form.panel);
  Array result{dtype, is_float(dtype)
                          ? Shape{shape.out_channels / form.slice, form.points(), panels, shape.in_channels, form.panel}
                          : Shape{shape.out_channels, shape.in_channels, form.points()}};
  const std::vector<int64_t> strides = strides_of(result.shape());
  visit_filter(graph, conv, [&](int64_t k, int64_t c, const Taps& g) {
    const int64_t in_slice = k % form.slice, step = is_float(dtype) ? strides[1] : 1;
    const int64_t first = is_float(dtype) ? k / form.slice * strides[0] + in_slice / form.panel * strides[2] +
                                                c * strides[3] + in_slice % form.panel
                                          : k * strides[0] + c * strides[1];
    const std::array columns{transform_filter(form.side, dtype, {g[0], g[3], g[6]}),
                             transform_filter(form.side, dtype, {g[1], g[4], g[7]}),
                             transform_filter(form.side, dtype, {g[2], g[5], g[8]})};
    for (int64_t row = 0; row < span; ++row) {
      const auto line =
          transform_filter(form.side, dtype, {columns[0].at(row), columns[1].at(row), columns[2].at(row)});
      for (int64_t column = 0; column < span; ++column)
        result.set_real(first + (row * span + column) * step, line.at(column));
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
        tiles_{min(form.block, form.tiles(shape_) - block * form.block)},
        data_{builder.data()},
        filter_{builder.constant(is_float(wide_) ? "weights" : "kernel",
                                 transformed_filter(builder.graph, builder.layer.head(), form, narrow_))},
        sum_{load(scalar("result", wide_))},
        store_{store_of_sum()} {}

  Block all() const {
    const std::optional<OutlierGuard> guard = is_float(wide_) ? std::optional{make_guard()} : std::nullopt;
    const Block patch{For{in_channel, shape_.in_channels, inputs(guard)}};
    Block steps{For{in_tile, tiles_, guard ? guard->test(patch) : patch},
                For{point, form_.points(), {For{tile, tiles_, {For{k, form_.slice, products()}}}}},
                For{out_tile, tiles_, {For{out_channel, form_.slice, outputs()}}}};
    if (guard) {
      steps.emplace_back(For{out_tile, tiles_, guard->repair()});
      steps = Block{Alloc{guard->suspects, std::move(steps)}};
    }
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

  /// A pixel of a tile's patch, in the channel `in_channel`.
  Expr input(const Var& in_block, const Expr& row, const Expr& column) const {
    const graph::Element& type = builder_.input_type(0);
    const std::vector<Expr> at = pixel(in_block, row, column);
    const Ref source{data_,
                     {at[0], at[1] - shape_.op.rows.pad_before, at[2] - shape_.op.columns.pad_before, in_channel}};
    return unpack(load(source, {1, 2}, type.zero_point()), type);
  }

  Expr weight(const Expr& in_slice, const Expr& channel, const Expr& at_point) const {
    if (!is_float(wide_)) return load({filter_, {slice * form_.slice + in_slice, channel, at_point}});
    return load({filter_, {slice, at_point, in_slice / form_.panel, channel, in_slice % form_.panel}});
  }

  /// The rest of the layer, from `sum_` to one output.
  Store store_of_sum() const {
    const std::vector<graph::ValueId>& operands = builder_.layer.head().inputs;
    const Expr channel = slice * form_.slice + out_channel;
    std::vector<Expr> at = pixel(out_tile, out_row, scatter);
    at.push_back(channel);
    const Expr sum =
        operands.size() > 2 ? sum_ + cast(wide_, load({builder_.parameter(operands[2], "bias"), {channel}})) : sum_;
    return builder_.store(at, conv_result(builder_, sum, channel, {.short_scaling = form_.short_scaling}));
  }

  Store store(const Expr& sum) const {
    return {store_.target, map_nodes(store_.value, [&](const Expr& node) { return node == sum_ ? sum : node; })};
  }

  OutlierGuard make_guard() const {
    const auto has_output = [this](const Var& in_block, const Expr& row, const Expr& column) {
      const std::vector<Expr> at = pixel(in_block, row, column);
      return both(less(at[1], shape_.rows), less(at[2], shape_.columns));
    };
    return OutlierGuard{{.form = form_,
                         .shape = shape_,
                         .points = points_,
                         .products = products_,
                         .input = std::bind_front(&WinogradNests::input, this),
                         .has_output = has_output,
                         .weight = std::bind_front(&WinogradNests::weight, this),
                         .store = std::bind_front(&WinogradNests::store, this)}};
  }

  Block inputs(const std::optional<OutlierGuard>& guard) const {
    const Buffer line = make_buffer("line", wide_, {span_}, stack_memory),
                 grid = make_buffer("grid", wide_, {span_, span_}, stack_memory);
    Block down{For{gather, span_, {Store{{line, {gather}}, input(in_tile, gather, in_column)}}}};
    append(down, transform(
                     transform_input, span_, [&](int64_t r) { return load({line, {r}}); },
                     [&](int64_t r, const Expr& value) { return Store{{grid, {r, in_column}}, value}; }));
    if (guard) {
      Line column;
      for (int64_t r = 0; r < span_; ++r) column.push_back(load({line, {r}}));
      append(down, guard->measure(column));
    }
    const Block across = transform(
        transform_input, span_, [&](int64_t r) { return load({grid, {in_row, r}}); },
        [&](int64_t r, const Expr& value) {
          return Store{{points_, {in_tile, in_row * span_ + r, in_channel}}, cast(narrow_, value)};
        });
    return {Alloc{grid, {For{in_column, span_, {Alloc{line, down}}}, For{in_row, span_, across}}}};
  }

  Block products() const {
    const Ref sum = scalar("sum", wide_);
    const Expr product = cast(wide_, load({points_, {tile, point, c}})) * cast(wide_, weight(k, c, point));
    return with_sum(sum, 0, {For{c, shape_.in_channels, {Reduce{Op::add, sum, product}}}},
                    Store{{products_, {tile, point, k}}, load(sum)});
  }

  Block outputs() const {
    const Buffer half = make_buffer("half", wide_, {form_.side, span_}, stack_memory),
                 row = make_buffer("row", wide_, {form_.side}, stack_memory);
    const std::vector<Expr> at = pixel(out_tile, out_row, scatter);
    const If stored{less(at[2], shape_.columns), {store(without_gain(load({row, {scatter}}), form_.side))}};

    const Block down = transform(
        transform_output, span_,
        [&](int64_t r) { return load({products_, {out_tile, r * span_ + out_column, out_channel}}); },
        [&](int64_t r, const Expr& value) { return Store{{half, {r, out_column}}, value}; });
    Block across = transform(
        transform_output, span_, [&](int64_t r) { return load({half, {out_row, r}}); },
        [&](int64_t r, const Expr& value) { return Store{{row, {r}}, value}; });
    across.emplace_back(For{scatter, form_.side, {stored}});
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
  Buffer data_, filter_;
  Expr sum_;
  Store store_;
};

}  // namespace

bool has_winograd_shape(const ConvShape& shape) {
  return shape.taps_down == 3 && shape.taps_across == 3 && shape.op.rows.stride == 1 && shape.op.columns.stride == 1 &&
         shape.op.groups == 1;
}

bool suits_winograd(const graph::Graph& graph, const graph::Node& conv, int64_t side) {
  const ConvShape shape = ConvShape::of(graph, conv);
  const DType data = graph.type(conv.inputs[0]).dtype;
  if (!has_winograd_shape(shape) || !has_constant_weights(graph, conv) || data == DType::int16 ||
      data == DType::float16)
    return false;
  // Transformed data is at most 100 * 255, and a transformed weight 144 times the largest: both must fit in int16.
  // The last shift must find the whole of its result, with its sign, in 32 bits.
  const double most_weight = side == 2 ? INT16_MAX / 9 : INT16_MAX / 144, most_sum = side == 2 ? 1 << 29 : 1 << 25;
  std::vector<double> sums(shape.out_channels);
  bool fits = true;
  visit_filter(graph, conv, [&](int64_t k, int64_t, const Taps& taps) {
    for (const double tap : taps) {
      sums[k] += 255 * std::abs(tap);
      fits &= is_float(data) ? std::abs(tap) < 0x1p30 : std::abs(tap) <= most_weight && sums[k] < most_sum;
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
