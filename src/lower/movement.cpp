#include "lower/movement.h"

#include <algorithm>
#include <cmath>

#include "graph/sliding.h"
#include "graph/strided.h"
#include "lower/elementwise.h"
#include "lower/quantized.h"

namespace convmill {
namespace {

using namespace ir;

/// `positions[index]`: a formula where the positions are evenly spaced, and otherwise a table.
Expr position_at(KernelBuilder& builder, const std::string& name, const std::vector<int64_t>& positions,
                 const Expr& index) {
  if (const std::optional<int64_t> step = graph::common_step(positions)) return index * *step + positions[0];
  return builder.look_up(name, DType::int32, positions, index);
}

/// One of the two pixels between which a place lies.
struct Side {
  Expr position, weight;
};

/// The weights are float32, or else whole numbers of 1/1024.
std::array<Side, 2> sides_of(KernelBuilder& builder, int axis, const std::vector<float>& places, DType weight_type,
                             const Expr& index) {
  const int64_t last = builder.input_type(0).shape[axis] - 1;
  const int64_t one = is_float(weight_type) ? 1 : 1024;
  std::vector<int64_t> lows, highs;
  std::vector<double> shares;
  for (const float place : places) {
    lows.push_back(std::clamp(static_cast<int64_t>(std::floor(place)), int64_t{0}, last));
    highs.push_back(std::clamp(static_cast<int64_t>(std::ceil(place)), int64_t{0}, last));
    const float share = place - static_cast<float>(lows.back());
    shares.push_back(is_float(weight_type) ? share : std::round(share * 1024));
  }
  const std::string name = axis == 1 ? "row" : "column";
  const Expr share =
      load({builder.constant(name + "_share", Array::of(weight_type, {std::ssize(shares)}, shares)), {index}});
  return {{{position_at(builder, name + "_low", lows, index), one - share},
           {position_at(builder, name + "_high", highs, index), share}}};
}

}  // namespace

Block lower_copy(KernelBuilder& builder) {
  return builder.each_element([&](const std::vector<Expr>& at) {
    return builder.store(at, load({builder.data(builder.result_type().shape), at}));
  });
}

Block lower_transpose(KernelBuilder& builder, const graph::Transpose& op) {
  return builder.each_element([&](const std::vector<Expr>& at) {
    Ref source{builder.data(), at};
    for (size_t axis = 0; axis < at.size(); ++axis) source.indices[op.axes[axis]] = at[axis];
    return builder.store(at, load(source));
  });
}

Block lower_pad(KernelBuilder& builder, const graph::Pad& op) {
  return builder.each_element([&](const std::vector<Expr>& at) {
    Ref source{builder.data()};
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(at); ++axis) {
      source.indices.push_back(at[axis] - op.before[axis]);
      axes.push_back(axis);
    }
    return builder.store(at, load(source, axes, quantize(real(DType::float32, op.value), builder.result_type())));
  });
}

Block lower_gather(KernelBuilder& builder, const graph::Gather& op) {
  return builder.each_element([&](const std::vector<Expr>& at) {
    Ref source{builder.data()};
    for (size_t axis = 0; axis < at.size(); ++axis)
      source.indices.push_back(position_at(builder, "positions" + std::to_string(axis), op.positions[axis], at[axis]));
    return builder.store(at, load(source));
  });
}

Block lower_take(KernelBuilder& builder) {
  const int64_t extent = builder.input_type(0).shape[2];
  return builder.each_element([&](const std::vector<Expr>& at) {
    const Buffer data = builder.data(), indices = builder.parameter(builder.layer.head().inputs[1], "indices");
    const Expr given = cast(working_type(indices->dtype), load({indices, {at[0], at[2]}}));
    const Expr index = cast(DType::int32, min(max(given, -extent), extent - 1));
    return builder.store(at, load({data, {at[0], at[1], index % extent, at[3]}}));
  });
}

/// Each part gives one run of elements to each row of the result.
Block lower_concat(KernelBuilder& builder, const graph::Concat& op) {
  const Shape& shape = builder.result_type().shape;
  const int64_t rows = element_count({shape.begin(), shape.begin() + op.axis});
  const Var row{"i0"}, at{"i1"};
  const auto in_rows = [&](graph::ValueId id, const std::string& name) {
    const Shape& own = builder.graph.type(id).shape;
    return builder.parameter(id, name, Shape{rows, element_count(own) / own.back() / rows * builder.pitch_of(id)});
  };
  const Buffer out = in_rows(builder.layer.output(), "out");
  Block copies;
  int64_t start = 0;
  for (const graph::ValueId part : builder.layer.head().inputs) {
    const int64_t run = element_count(builder.graph.type(part).shape) / rows;
    const std::string name = copies.empty() ? "data" : "data" + std::to_string(copies.size());
    const Ref source{in_rows(part, name), {row, at}};
    copies.emplace_back(For{at, run, {Store{{out, {row, at + start}}, load(source)}}});
    start += run;
  }
  return {For{row, rows, std::move(copies)}};
}

Block lower_bilinear(KernelBuilder& builder, const graph::Bilinear& op) {
  const DType dtype = builder.result_type().dtype;
  const DType working = dtype == DType::int8 ? DType::int32 : dtype == DType::int16 ? DType::int64 : DType::float32;
  return builder.each_element([&](const std::vector<Expr>& at) {
    const Buffer data = builder.data();
    const std::array<Side, 2> rows = sides_of(builder, 1, op.rows, working, at[1]);
    std::optional<Expr> sum;
    for (const Side& x : sides_of(builder, 2, op.columns, working, at[2])) {
      for (const Side& y : rows) {
        Expr term = cast(working, load({data, {at[0], y.position, x.position, at[3]}})) * y.weight * x.weight;
        // This limit never binds. It keeps a C compiler from fusing the product with the sum, which would round less.
        if (dtype == DType::uint8) term = min(term, 1024);
        sum = sum ? *sum + term : term;
      }
    }
    if (dtype == DType::uint8) sum = cast(DType::int32, *sum + real(working, 0.5));
    if (dtype == DType::int8) sum = round_shift(*sum, 20);
    if (dtype == DType::int16) sum = apply(Op::shift_right, {*sum + (1 << 19) - cast(working, less(*sum, 0)), 20});
    return builder.store(at, cast(dtype, *sum));
  });
}

Block lower_unfold(KernelBuilder& builder, const graph::Unfold& op) {
  const graph::TensorType& type = builder.input_type(0);
  const int64_t images = builder.result_type().shape[0], windows = images * op.parts / type.shape[0];
  const int64_t runs = type.shape[2] * type.shape[3] * op.groups, run = type.shape[4] / op.groups;
  const Var image{"i0"}, place{"i1"}, tap{"i2"}, at{"i3"};
  const Buffer data = builder.data(Shape{type.shape[0], type.shape[1], runs, run});
  const Expr number = op.parts > 1 ? load({builder.input(1, "which", Shape{1}), {0}}) * images + image : Expr{image};
  const bool is_alone = type.shape[0] == 1;
  const Expr window = is_alone ? number : number % windows;
  const Ref source{data, {is_alone ? 0 : number / windows, position(op.slide, window, tap), place, at}};
  const Ref target{builder.out(Shape{images, runs, op.taps, run}), {image, place, tap, at}};
  const auto copy = [&](const std::vector<Var>& loops, const Shape& extents) {
    const Block slice = nest(loops, extents, {Store{target, load(source)}});
    const Block padding = nest(loops, extents, {Store{target, constant(type.dtype, type.zero_point())}});
    return op.slide.pads() ? Block{If{is_inside(source, 1), slice, padding}} : slice;
  };
  const std::optional<graph::Sliding> sliding = graph::Sliding::of(builder.graph, builder.layer.output());
  if (!sliding) return nest({{image, place, tap}}, {images, runs, op.taps}, copy({at}, {run}));
  const Expr first_new = select(less(window, sliding->period), 0, op.taps - sliding->new_taps);
  return nest({{image, tap}}, {images, op.taps}, {If{less_equal(first_new, tap), copy({place, at}, {runs, run})}});
}

/// Two updates may meet, so they come in turn.
Block lower_scatter(KernelBuilder& builder, const graph::Scatter& op) {
  const Buffer data = builder.data(), indices = builder.input(1, "indices"), updates = builder.input(2, "updates"),
               out = builder.out();
  const Var row{"i0"}, at{"i1"}, update{"r0"};
  const Ref place = scalar("place", DType::int32), target{out, {load(place), at}};
  const Expr index = cast(working_type(indices->dtype), load({indices, {update}}));
  Expr value = load({updates, {update, at}});
  if (op.kind) {
    const graph::Node& head = builder.layer.head();
    value =
        lower_elementwise(builder.graph, {head.name, graph::Binary{*op.kind}, {head.output, head.output}, head.output},
                          {load(target), value});
  }
  const Block step{Store{place, cast(DType::int32, min(max(index, 0), op.extent - 1))},
                   For{at, out->shape[1], {Store{target, value}}}};
  Block body = nest({{row, at}}, out->shape, {Store{{out, {row, at}}, load({data, {row % data->shape[0], at}})}});
  append(body, with_scalars({place}, {For{update, indices->shape[0], step}}));
  return body;
}

Block lower_stack(KernelBuilder& builder, const graph::Stack& op) {
  const int64_t run = element_count(builder.input_type(0).shape);
  const Var at{"i0"};
  const Expr value = load({builder.data(Shape{run}), {at}}), step = load({builder.input(1, "step", Shape{1}), {0}});
  return {For{at, run, {Store{{builder.out(Shape{op.steps, run}), {step, at}}, value}}}};
}

Block lower_append(KernelBuilder& builder, const graph::Append& op) {
  const Shape& shape = builder.result_type().shape;
  const int64_t rows = element_count({shape.begin(), shape.begin() + op.axis});
  const int64_t added = element_count(builder.input_type(0).shape) / rows, kept = element_count(shape) / rows - added;
  const Buffer data = builder.data(Shape{rows, added}), out = builder.out(Shape{rows, kept + added});
  const Var row{"i0"}, at{"i1"};
  return {For{row,
              rows,
              {For{at, kept, {Store{{out, {row, at}}, load({out, {row, at + added}})}}},
               For{at, added, {Store{{out, {row, at + kept}}, load({data, {row, at}})}}}}}};
}

}  // namespace convmill
