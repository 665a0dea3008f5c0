#include "lower/conv.h"

#include <algorithm>
#include <utility>

#include "lower/short_scaling.h"
#include "lower/tabled_scaling.h"

namespace convmill {
namespace {

using namespace ir;

/// `of(k)` for each output channel k.
std::vector<int64_t> per_channel(const KernelBuilder& builder, const std::function<int64_t(int64_t)>& of) {
  std::vector<int64_t> values(builder.result_type().shape[3]);
  for (int64_t k = 0; k < std::ssize(values); ++k) values[k] = of(k);
  return values;
}

/// The outputs along one axis, by which of their taps fall on padding: each near a border is a class of its own, and
/// those between are one.
struct BorderClasses {
  BorderClasses(const graph::Slide& slide, int64_t taps, int64_t extent, int64_t outputs)
      : slide{slide}, extent{extent} {
    while (before < outputs && !is_in_image(before, 0)) ++before;
    while (before + between < outputs && is_in_image(before + between, taps - 1)) ++between;
    count = outputs - std::max<int64_t>(between - 1, 0);
  }

  bool is_in_image(int64_t output, int64_t tap) const {
    const int64_t at = output * slide.stride + tap * slide.dilation - slide.pad_before;
    return at >= 0 && at < extent;
  }
  Expr class_of(const Var& output) const {
    return between < 2 ? Expr{output} : min(output, before) + max(output - (before + between - 1), 0);
  }
  int64_t member_of(int64_t index) const { return index <= before ? index : index + std::max<int64_t>(between - 1, 0); }

  graph::Slide slide;
  int64_t extent, before = 0, between = 0, count;
};

/// The bias, less the data's zero point times the weights of the taps that lie in the image.
Expr bias_by_border(KernelBuilder& builder, const ConvShape& shape, DType sum_type) {
  const std::vector<graph::ValueId>& inputs = builder.layer.head().inputs;
  const Array& filter = builder.graph.value(inputs[1]).constant.value();
  const graph::FilterLayout layout = shape.op.filter_layout;
  const int64_t channels = filter.shape()[layout.o], taps = shape.taps_down * shape.taps_across;
  const Shape strides = strides_of(filter.shape());
  std::vector<int64_t> of_tap(channels * taps);
  for (int64_t at = 0, size = filter.size(); at < size; ++at) {
    const auto along = [&](int axis) { return at / strides[axis] % filter.shape()[axis]; };
    of_tap[along(layout.o) * taps + along(layout.h) * shape.taps_across + along(layout.w)] +=
        filter.integer(at) - builder.input_type(1).zero_point(along(layout.o));
  }
  const BorderClasses rows{shape.op.rows, shape.taps_down, shape.in_rows, shape.rows},
      columns{shape.op.columns, shape.taps_across, shape.in_columns, shape.columns};
  Array table{sum_type, {rows.count, columns.count, channels}};
  for (int64_t at = 0, size = table.size(); at < size; ++at) {
    const int64_t k = at % channels, x = columns.member_of(at / channels % columns.count),
                  y = rows.member_of(at / channels / columns.count);
    int64_t bias = inputs.size() > 2 ? builder.graph.value(inputs[2]).constant.value().integer(k) : 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      if (rows.is_in_image(y, tap / shape.taps_across) && columns.is_in_image(x, tap % shape.taps_across))
        bias -= builder.input_type(0).zero_point() * of_tap[k * taps + tap];
    table.set_integer(at, bias);
  }
  const ConvLoops loops;
  return load({builder.constant("bias", table), {rows.class_of(loops.y), columns.class_of(loops.x), loops.k}});
}

Expr requantize(KernelBuilder& builder, const Expr& sum, const Expr& k) {
  return rescale_sum(sum, [&](const std::string& name, DType dtype, int64_t (*part)(const Multiplier&)) {
    const auto of_channel = [&](int64_t channel) {
      return part(conv_multiplier(builder.graph, builder.layer.head(), channel));
    };
    return builder.look_up(name, dtype, per_channel(builder, of_channel), k);
  });
}

Expr scaled_by_table(KernelBuilder& builder, const TabledScaling& scaling, const Expr& sum, const Var& k) {
  Array numbers{DType::int64, {std::ssize(scaling.channels), ScalingForm::numbers}};
  for (int64_t at = 0, size = numbers.size(); at < size; ++at)
    numbers.set_integer(at, scaling.channels[at / ScalingForm::numbers].at(at % ScalingForm::numbers));
  const Buffer table = builder.constant("scaling", numbers);
  return scaling.form.result(sum,
                             [&](ScalingForm::Number which) { return load({table, {k, static_cast<int>(which)}}); });
}

}  // namespace

ConvShape ConvShape::of(const graph::Graph& graph, const graph::Node& node) {
  const auto& op = std::get<graph::Conv2d>(node.op);
  const Shape &in = graph.type(node.inputs[0]).shape, &filter = graph.type(node.inputs[1]).shape;
  const Shape& out = graph.type(node.output).shape;
  return {op,
          in[0],
          in[1],
          in[2],
          out[1],
          out[2],
          filter[op.filter_layout.h],
          filter[op.filter_layout.w],
          in[3] / op.groups,
          out[3] / op.groups};
}

ConvShape ConvShape::transposed() const {
  ConvShape shape = *this;
  std::swap(shape.op.rows, shape.op.columns);
  std::swap(shape.in_rows, shape.in_columns);
  std::swap(shape.rows, shape.columns);
  std::swap(shape.taps_down, shape.taps_across);
  return shape;
}

bool has_constant_weights(const graph::Graph& graph, const graph::Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](graph::ValueId id) { return graph.value(id).constant.has_value(); });
}

bool fits_int8(const graph::Element& filter) {
  const auto is_centred = [&](int32_t zero_point) { return zero_point == lowest(filter.dtype) - INT8_MIN; };
  return size_of(filter.dtype) == 1 && std::ranges::all_of(filter.quantization.value().zero_points, is_centred);
}

DType sum_type_of(const graph::Graph& graph, const graph::Node& node) {
  const DType data = graph.type(node.inputs[0]).dtype;
  if (is_float(data)) return DType::float32;
  if (node.inputs.size() > 2) return graph.type(node.inputs[2]).dtype;
  return data == DType::int16 ? DType::int64 : DType::int32;
}

Multiplier conv_multiplier(const graph::Graph& graph, const graph::Node& node, int64_t channel) {
  const double product =
      static_cast<double>(graph.type(node.inputs[0]).scale()) * graph.type(node.inputs[1]).scale(channel);
  const bool rounds = std::get<graph::Conv2d>(node.op).rounds_scale_product;
  return Multiplier::of((rounds ? static_cast<float>(product) : product) / graph.type(node.output).scale());
}

Expr conv_bias(KernelBuilder& builder, int32_t origin, const Expr& k) {
  const graph::Node& node = builder.layer.head();
  if (origin == builder.input_type(0).zero_point())
    return node.inputs.size() > 2 ? load({builder.parameter(node.inputs[2], "bias"), {k}}) : 0;
  const DType sum_type = sum_type_of(builder.graph, node);
  const SumScaling scaling = SumScaling::of(builder.graph, builder.layer, origin);
  const auto bias = [&](int64_t channel) { return wrap_to(sum_type, scaling.channels[channel].bias); };
  return builder.look_up("bias", sum_type, per_channel(builder, bias), k);
}

Expr conv_result(KernelBuilder& builder, const Expr& sum, const Expr& k, const LowerOptions& options) {
  if (options.scaling) return options.scaling(sum);
  if (const auto shorter = scaled_shortly(builder, sum, k, options.short_scaling)) return *shorter;
  const auto scales = [&](int64_t channel) {
    return conv_multiplier(builder.graph, builder.layer.head(), channel).is_one() ? 0 : 1;
  };
  const graph::Element& result = builder.result_type();
  if (is_float(sum.dtype())) return repack(sum, result);
  if (sum.dtype() != DType::int32 || result.dtype != DType::int32 || std::ranges::max(per_channel(builder, scales)) > 0)
    return repack(requantize(builder, sum, k), result);
  return result.zero_point() == 0 ? sum : repack(sum, result);
}

Block lower_conv(KernelBuilder& builder, const LowerOptions& options) {
  const graph::Node& node = builder.layer.head();
  const ConvShape shape = ConvShape::of(builder.graph, node);
  const graph::Conv2d& op = shape.op;
  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const graph::Element &data_type = builder.input_type(0), &filter_type = builder.input_type(1);
  const DType sum_type = sum_type_of(builder.graph, node);

  const int64_t joined = options.joined_groups, width = joined * shape.in_channels;
  const Expr first_channel = k / (joined * shape.out_channels) * width;
  const Ref pixel{builder.data(), {n, position(op.rows, y, ry), position(op.columns, x, rx), first_channel + c}};
  Ref tap{builder.parameter(node.inputs[1], "kernel"), {0, 0, 0, 0}};
  tap.indices[op.filter_layout.o] = k;
  tap.indices[op.filter_layout.h] = ry;
  tap.indices[op.filter_layout.w] = rx;
  tap.indices[op.filter_layout.i] = c - k / shape.out_channels % joined * shape.in_channels;
  const DType factor_type = is_float(sum_type) ? DType::float32 : DType::int32;
  Expr input = cast(factor_type, load(pixel, {1, 2}, options.only_products ? 0 : data_type.zero_point()));
  Expr weight = cast(factor_type, load(tap));
  const int32_t origin = options.only_products ? 0 : options.data_origin.value_or(data_type.zero_point());
  if (!is_float(sum_type)) {
    input = input - origin;
    const auto zero_points = per_channel(builder, [&](int64_t channel) { return filter_type.zero_point(channel); });
    weight = weight - cast(DType::int32, builder.look_up("kernel_zero", filter_type.dtype, zero_points, k));
  }
  if (joined > 1) weight = select(is_inside(tap, op.filter_layout.i), weight, 0);

  const TabledScaling* tabled = options.tabled_scaling;
  Expr bias = 0;
  if (tabled != nullptr)
    weight = weight * cast(DType::int32, load({builder.constant("live", tabled->is_live), {k}}));
  else if (options.only_products && origin != data_type.zero_point())
    bias = bias_by_border(builder, shape, sum_type);
  else
    bias = conv_bias(builder, origin, k);

  const bool narrows = options.only_products && sum_type == DType::int64 && has_constant_weights(builder.graph, node) &&
                       SumScaling::of(builder.graph, builder.layer).products_fit_int32();
  const Ref sum = scalar("sum", narrows || tabled != nullptr ? DType::int32 : sum_type);
  const Expr channels =
      op.groups % joined == 0 ? Expr{width} : min(width, op.groups * shape.in_channels - first_channel);
  Block steps = nest({{ry, rx}}, {shape.taps_down, shape.taps_across},
                     {For{c, channels, {Reduce{Op::add, sum, cast(sum.buffer->dtype, input * weight)}}}});
  Expr total = cast(sum_type, load(sum));
  if (options.only_products && !is_constant(bias, 0)) total = total + cast(sum_type, std::exchange(bias, 0));
  const Expr result =
      tabled != nullptr ? scaled_by_table(builder, *tabled, load(sum), k) : conv_result(builder, total, k, options);
  const auto stored = [&](Stmt last) { return with_sum(sum, bias, std::move(steps), std::move(last)); };
  const std::vector<graph::Node>& nodes = builder.layer.nodes;
  const size_t done = tabled != nullptr && nodes.size() > 1 && graph::is_any<graph::Clamp>(nodes[1].op) ? 2 : 1;
  Block one;
  if (options.keeps_result && nodes.size() > done) {
    const Ref kept = scalar("kept", result.dtype());
    Block both = stored(Store{kept, result});
    both.emplace_back(builder.store({n, y, x, k}, load(kept), done));
    one = {Alloc{kept.buffer, std::move(both)}};
  } else {
    one = stored(builder.store({n, y, x, k}, result, done));
  }
  return nest({{n, y, x, k}}, builder.result_type().shape, std::move(one));
}

}  // namespace convmill
