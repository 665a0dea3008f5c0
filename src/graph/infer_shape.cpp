#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/infer.h"
#include "graph/strided.h"

namespace convmill::graph {
namespace {

constexpr int64_t max_attribute = int64_t{1} << 20;

void check_range(const Candidate& node, std::string_view what, int64_t value, int64_t least,
                 int64_t most = max_attribute) {
  node.require(least <= value && value <= most, "the {} is {}, but must be from {} to {}", what, value, least, most);
}

const Shape& shape_of_rank(const Candidate& node, size_t input, std::string_view what, size_t rank) {
  const Shape& shape = node.type(input).shape;
  node.require(shape.size() == rank, "the {} has rank {}, but must have rank {}", what, shape.size(), rank);
  return shape;
}

bool is_permutation(const std::vector<int>& axes, size_t rank) {
  std::vector<int> all(rank);
  std::iota(all.begin(), all.end(), 0);
  return std::ranges::is_permutation(axes, all);
}

/// Whether a tensor of these positive extents has at most `limit` elements, found without overflow.
bool at_most(const Shape& shape, int64_t limit) {
  for (const int64_t extent : shape) limit /= extent;
  return limit > 0;
}

/// One axis of an image, with the window that slides along it.
struct Axis {
  std::string_view name;
  int64_t extent, taps;
  Slide slide;
  int64_t overhang = 0;

  int64_t padded() const { return slide.pad_before + extent + slide.pad_after + overhang; }
  int64_t windows() const { return (padded() - slide.span(taps)) / slide.stride + 1; }
  int64_t start(int64_t window) const { return window * slide.stride - slide.pad_before; }
  /// The greatest position or step that an index along the axis involves.
  int64_t reach() const { return std::max({padded(), slide.stride, slide.dilation}); }
};

void check_window(const Candidate& node, const Axis& axis) {
  check_range(node, "window's size", axis.taps, 1);
  check_range(node, "stride", axis.slide.stride, 1);
  check_range(node, "dilation", axis.slide.dilation, 1);
  for (const int64_t padding : {axis.slide.pad_before, axis.slide.pad_after, axis.overhang})
    check_range(node, "padding", padding, 0);
  const int64_t span = axis.slide.span(axis.taps);
  node.require(span <= axis.padded(), "the window spans {} {}, but the padded data has {}", span, axis.name,
               axis.padded());
}

Shape windowed_shape(const Candidate& node, const Axis& rows, const Axis& columns, int64_t channels) {
  for (const Axis& axis : {rows, columns}) check_window(node, axis);
  const TensorType& data = node.type(0);
  const Shape reach{data.shape[0], rows.reach(), columns.reach(), data.shape[3]};
  node.require(at_most(reach, max_tensor_bytes / size_of(data.dtype)),
               "with its padding and strides the data reaches {}, over the limit of {} bytes",
               convmill::to_string(reach), max_tensor_bytes);
  return {data.shape[0], rows.windows(), columns.windows(), channels};
}

Shape result_shape(const Candidate& node, const Conv2d& conv) {
  const Shape& data = shape_of_rank(node, 0, "data", 4);
  const Shape& filter = shape_of_rank(node, 1, "kernel", 4);
  const auto [o, h, w, i] = conv.filter_layout;
  node.require(is_permutation({o, h, w, i}, 4), "the kernel's layout does not name each of its 4 axes once");
  check_range(node, "number of groups", conv.groups, 1, max_tensor_bytes);
  node.require(filter[i] * conv.groups == data[3], "the data has {} channels, but the kernel takes {}", data[3],
               filter[i] * conv.groups);
  node.require(filter[o] % conv.groups == 0, "{} output channels do not divide into {} groups", filter[o], conv.groups);
  if (node.inputs.size() == 3) {
    const int64_t count = shape_of_rank(node, 2, "bias", 1)[0];
    node.require(count == filter[o], "the bias has {} values, but the kernel has {} output channels", count, filter[o]);
  }
  return windowed_shape(node, {"rows", data[1], filter[h], conv.rows}, {"columns", data[2], filter[w], conv.columns},
                        filter[o]);
}

/// A window with nothing to count has neither a maximum nor a mean. Only those at the ends can be so.
void check_no_empty_window(const Candidate& node, const Axis& axis, bool padding_counts) {
  const int64_t begin = padding_counts ? -axis.slide.pad_before : 0;
  const int64_t end = axis.extent + (padding_counts ? axis.slide.pad_after : 0);
  const auto check = [&](int64_t window) {
    const int64_t tap = std::max<int64_t>(ceil_div(begin - axis.start(window), axis.slide.dilation), 0);
    node.require(tap < axis.taps && axis.start(window) + tap * axis.slide.dilation < end,
                 "window {} along the {} covers only padding", window, axis.name);
  };
  for (int64_t window = 0; window < axis.windows() && axis.start(window) < begin; ++window) check(window);
  check(axis.windows() - 1);
}

Shape result_shape(const Candidate& node, const Pool2d& pool) {
  const Shape& data = shape_of_rank(node, 0, "data", 4);
  const Axis rows{"rows", data[1], pool.height, pool.rows, pool.overhang[0]};
  const Axis columns{"columns", data[2], pool.width, pool.columns, pool.overhang[1]};
  Shape shape = windowed_shape(node, rows, columns, data[3]);
  for (const Axis& axis : {rows, columns})
    check_no_empty_window(node, axis, pool.kind == Pool2d::Kind::average && pool.count_padding);
  return shape;
}

Shape common_shape(const Candidate& node, const Shape& a, const Shape& b) {
  node.require(a.size() == b.size(), "the inputs have ranks {} and {}", a.size(), b.size());
  Shape shape;
  for (size_t axis = 0; axis < a.size(); ++axis) {
    node.require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "the shapes {} and {} do not broadcast",
                 convmill::to_string(a), convmill::to_string(b));
    shape.push_back(std::max(a[axis], b[axis]));
  }
  return shape;
}

Shape result_shape(const Candidate& node, const Clamp& clamp) {
  node.require(clamp.low <= clamp.high, "the range from {} to {} is empty", clamp.low, clamp.high);
  return node.type(0).shape;
}

/// The other elementwise operators.
template <class Elementwise>
Shape result_shape(const Candidate& node, const Elementwise& /*op*/) {
  Shape shape = node.type(0).shape;
  for (const Value* input : node.inputs) shape = common_shape(node, shape, input->type.shape);
  return shape;
}

void check_axis(const Candidate& node, int axis) {
  const int64_t rank = std::ssize(node.type(0).shape);
  node.require(0 <= axis && axis < rank, "the axis is {}, but the data has rank {}", axis, rank);
}

Shape result_shape(const Candidate& node, const Softmax& softmax) {
  check_axis(node, softmax.axis);
  node.require(std::isfinite(softmax.beta) && softmax.beta > 0, "beta is {}, but must be positive and finite",
               softmax.beta);
  return node.type(0).shape;
}

Shape result_shape(const Candidate& node, const Normalize& /*normalize*/) {
  node.require(!node.type(0).shape.empty(), "the data is a scalar");
  return node.type(0).shape;
}

Shape result_shape(const Candidate& node, const Mean& mean) {
  node.require(std::ranges::adjacent_find(mean.axes, std::greater_equal{}) == mean.axes.end(),
               "the axes ({}) do not ascend", fmt::join(mean.axes, ", "));
  Shape shape = node.type(0).shape;
  for (const int axis : mean.axes) {
    check_axis(node, axis);
    shape[axis] = 1;
  }
  return shape;
}

Shape result_shape(const Candidate& node, const Reduction& reduction) {
  node.require(reduction.kind != Reduction::Kind::arg_max || reduction.axes.size() == 1,
               "there are {} axes, but it takes one", reduction.axes.size());
  return result_shape(node, Mean{reduction.axes});
}

Shape result_shape(const Candidate& node, const Bilinear& bilinear) {
  Shape shape = shape_of_rank(node, 0, "data", 4);
  for (const int axis : {1, 2}) {
    const std::vector<float>& places = axis == 1 ? bilinear.rows : bilinear.columns;
    for (const double place : places)
      node.require(-1 <= place && place <= static_cast<double>(shape[axis]), "the place {} is outside an extent of {}",
                   place, shape[axis]);
    shape[axis] = std::ssize(places);
  }
  return shape;
}

Shape result_shape(const Candidate& node, const Reshape& reshape) {
  const int64_t count = element_count(node.type(0).shape);
  const bool positive = std::ranges::all_of(reshape.shape, [](int64_t extent) { return extent > 0; });
  node.require(positive && at_most(reshape.shape, count) && element_count(reshape.shape) == count,
               "the {} elements of {} do not make the shape {}", count, convmill::to_string(node.type(0).shape),
               convmill::to_string(reshape.shape));
  return reshape.shape;
}

Shape result_shape(const Candidate& node, const Transpose& transpose) {
  const Shape& data = node.type(0).shape;
  node.require(is_permutation(transpose.axes, data.size()), "({}) does not name each of the data's {} axes once",
               fmt::join(transpose.axes, ", "), data.size());
  return permuted(data, transpose.axes);
}

Shape result_shape(const Candidate& node, const Pad& pad) {
  Shape shape = node.type(0).shape;
  node.require(pad.before.size() == shape.size() && pad.after.size() == shape.size(),
               "there is padding before {} axes and after {}, but the data has {}", pad.before.size(), pad.after.size(),
               shape.size());
  node.require(!std::isnan(pad.value), "the padding's value is not a number");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    check_range(node, "padding", pad.before[axis], 0);
    check_range(node, "padding", pad.after[axis], 0);
    shape[axis] += pad.before[axis] + pad.after[axis];
  }
  return shape;
}

Shape result_shape(const Candidate& node, const Gather& gather) {
  Shape shape = shape_of_rank(node, 0, "data", gather.positions.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (const int64_t position : gather.positions[axis]) check_range(node, "position", position, 0, shape[axis] - 1);
    shape[axis] = std::ssize(gather.positions[axis]);
  }
  return shape;
}

Shape result_shape(const Candidate& node, const Take& /*take*/) {
  const Shape &data = shape_of_rank(node, 0, "data", 4), &indices = shape_of_rank(node, 1, "list of indices", 2);
  node.require(data[0] == indices[0], "the data has {} batches, but the indices {}", data[0], indices[0]);
  return {data[0], data[1], indices[1], data[3]};
}

Shape result_shape(const Candidate& node, const Check& check) {
  const int64_t count = std::ssize(check.least);
  node.require(std::ssize(check.most) == count && count > 0 && element_count(node.type(0).shape) % count == 0,
               "there are {} values, but there must be {}", element_count(node.type(0).shape), count);
  return {1};
}

Shape result_shape(const Candidate& node, const FloatRescale& rescale) {
  for (const int64_t count : {std::ssize(rescale.data_zeros), std::ssize(rescale.multipliers)}) {
    if (count == 1) continue;
    check_axis(node, rescale.axis);
    node.require(count == node.type(0).shape[rescale.axis], "there are {} scales or zero points for {} channels", count,
                 node.type(0).shape[rescale.axis]);
  }
  return node.type(0).shape;
}

Shape result_shape(const Candidate& node, const Concat& concat) {
  check_axis(node, concat.axis);
  Shape shape = node.type(0).shape;
  int64_t extent = 0;
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    const Shape& part = shape_of_rank(node, k, "part", shape.size());
    extent += shape[concat.axis] = part[concat.axis];
    node.require(part == shape, "the shapes {} and {} differ beside axis {}", convmill::to_string(node.type(0).shape),
                 convmill::to_string(part), concat.axis);
  }
  shape[concat.axis] = extent;
  return shape;
}

Shape result_shape(const Candidate& node, const Unfold& unfold) {
  const Shape& data = shape_of_rank(node, 0, "data", 5);
  const Axis depth{"slices", data[1], unfold.taps, unfold.slide};
  check_window(node, depth);
  check_range(node, "number of groups", unfold.groups, 1, max_tensor_bytes);
  node.require(data[4] % unfold.groups == 0, "{} channels do not divide into {} groups", data[4], unfold.groups);
  const int64_t images = data[0] * depth.windows();
  node.require(unfold.parts > 0 && images % unfold.parts == 0 && (unfold.parts == 1 || node.inputs.size() == 2),
               "{} images cannot be had in {} parts", images, unfold.parts);
  return {images / unfold.parts, data[2], data[3], unfold.taps * data[4]};
}

Shape result_shape(const Candidate& node, const TopK& top) {
  const Shape& data = shape_of_rank(node, 0, "data", 2);
  check_range(node, "number of values to keep", top.count, 1, data[1]);
  return {data[0], top.count};
}

Shape result_shape(const Candidate& node, const Suppress& suppress) {
  const Shape &boxes = shape_of_rank(node, 0, "list of boxes", 3),
              &scores = shape_of_rank(node, 1, "list of scores", 3);
  node.require(boxes == Shape{scores[0], scores[2], 4}, "the boxes {} do not fit the scores {}",
               convmill::to_string(boxes), convmill::to_string(scores));
  check_range(node, "number of boxes to keep", suppress.count, 1, max_tensor_bytes);
  return {scores[0], scores[1], suppress.count};
}

Shape result_shape(const Candidate& node, const Scatter& scatter) {
  const Shape &data = shape_of_rank(node, 0, "data", 2), &indices = shape_of_rank(node, 1, "list of indices", 1);
  node.require((data[0] == 1 || data[0] == scatter.extent) && node.type(2).shape == Shape{indices[0], data[1]},
               "the updates {} do not fit {} indices into {}", convmill::to_string(node.type(2).shape), indices[0],
               convmill::to_string(data));
  return {scatter.extent, data[1]};
}

Shape result_shape(const Candidate& node, const Loop& loop) {
  check_range(node, "number of steps", loop.steps, 2);
  const Graph& body = *loop.body;
  const std::vector<TensorType> results = result_types(loop);
  node.require(
      body.inputs().size() == node.inputs.size() && loop.carried < node.inputs.size() && loop.carried <= results.size(),
      "its body does not fit its inputs");
  for (size_t k = 0; k < node.inputs.size(); ++k) {
    const TensorType& wanted = k > 0 && k <= loop.carried ? results[k - 1] : body.type(body.inputs()[k].value);
    node.require(node.type(k) == wanted, "input {} is {}, but {} in its body", k, to_string(node.type(k)),
                 to_string(wanted));
  }
  int64_t bytes = 0;
  for (const TensorType& result : results) bytes += result.bytes();
  return {bytes};
}

Shape result_shape(const Candidate& /*node*/, const LoopResult& result) { return result.shape; }

Shape result_shape(const Candidate& node, const Stack& stack) {
  Shape shape = node.type(0).shape;
  shape.insert(shape.begin(), stack.steps);
  return shape;
}

Shape result_shape(const Candidate& node, const Append& /*append*/) { return node.type(1).shape; }

}  // namespace

Shape infer_shape(const Candidate& node) {
  return std::visit([&](const auto& op) { return result_shape(node, op); }, node.op);
}

}  // namespace convmill::graph
