#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "support/shape.h"

/// The operators. Images are NHWC. On quantised tensors each does the arithmetic of TFLite's reference kernel.
namespace convmill::graph {

class Graph;

/// How a window slides along one axis of an image.
struct Slide {
  int64_t stride = 1, dilation = 1, pad_before = 0, pad_after = 0;

  /// The number of input positions from the first of `taps` taps to the last.
  int64_t span(int64_t taps) const { return (taps - 1) * dilation + 1; }
  bool pads() const { return pad_before + pad_after > 0; }
  bool operator==(const Slide&) const = default;
};

/// Which axis of a rank-4 filter holds the output channels, rows, columns and input channels of one group.
struct FilterLayout {
  int o, h, w, i;
  bool operator==(const FilterLayout&) const = default;
};
constexpr FilterLayout ohwi{0, 1, 2, 3}, oihw{0, 2, 3, 1}, hwio{3, 0, 1, 2}, hwoi{2, 0, 1, 3}, ihwo{3, 1, 2, 0};

/// (data, filter[, bias]): grouped, depthwise, 1-D and dense layers alike. Padding holds real zero. Output channel k
/// reads group k / (output channels / groups). The bias has rank 1: the data's float type, int32 for 8-bit data,
/// int32 or int64 for int16 data, whose filter may be int16 too if that is int32. Quantised sums are scaled to the
/// output's type and saturated.
struct Conv2d {
  Slide rows, columns;
  int64_t groups = 1;
  FilterLayout filter_layout = ohwi;
  /// Whether the product of the data's and the filter's scales is rounded to float32. TFLite does so in uint8
  /// convolutions, and in dense layers whose filter has one scale.
  bool rounds_scale_product = false;
};

/// (data): the largest or the mean value of each window, in the data's own type. Padding never wins a maximum.
struct Pool2d {
  enum class Kind : uint8_t { max, average };
  Kind kind = Kind::max;
  int64_t height = 1, width = 1;
  Slide rows, columns;
  /// Whether padding counts in an average's divisor.
  bool count_padding = false;
  /// Further padding after the rows and the columns, which never counts: how importers express a ceiling mode.
  std::array<int64_t, 2> overhang{};
};

/// (a, b), of equal rank, where an axis of extent 1 is repeated. `prelu` is a where that is positive, and otherwise
/// a * b. Quantised tensors have no `power`. An integer result without a scale comes from the stored integers, and
/// wraps; it has no `power` or `prelu`, and it alone has `shift_right`, with b limited to [0, 31] or [0, 63]. Its
/// `divide` takes a b below 1 for 1, and rounds towards zero, as do averages and means of such integers. Only quantised
/// tensors have `squared_difference`.
struct Binary {
  enum class Kind : uint8_t {
    add,
    subtract,
    multiply,
    divide,
    minimum,
    maximum,
    power,
    prelu,
    shift_right,
    squared_difference
  };
  Kind kind = Kind::add;
};

/// (a, b), of one dtype, which repeat as in Binary: a bool that says whether the relation holds. None holds for a NaN.
struct Compare {
  enum class Kind : uint8_t { less, less_equal, equal };
  Kind kind = Kind::less;
};

/// (condition, a, b), which repeat as in Binary: a where the bool is true, and otherwise b.
struct Select {};

/// (data): a function of each float. `round` takes ties to even.
struct Unary {
  enum class Kind : uint8_t { exp, log, sqrt, tanh, erf, logistic, hard_swish, floor, round, sin, cos, atan };
  Kind kind = Kind::exp;
};

/// (data): any function of 8-bit data. The table has the stored result for each stored value, from the least.
struct Lookup {
  std::vector<int64_t> table;
};

/// (data): a function of int16 data, in straight pieces. With u = (x * multiplier + offset) >> shift, the stored result
/// is (start + slope * (|u| mod 2^bits)) >> result_shift, of piece number |u| >> bits or else the last.
struct Curve {
  struct Piece {
    int32_t start, slope;
  };
  int16_t multiplier = 1;
  int32_t offset = 0;
  int shift = 0, bits = 0, result_shift = 0;
  /// For u from zero up, and for u below zero: as many, or none if the first serve both.
  std::vector<Piece> above, below;
};

/// (data, multiplier, shift), integers that repeat as in Binary: (x - data_zero) * multiplier / 2^shift, rounded once,
/// plus `result_zero` and saturated. It works on stored values. The shift is limited to [1, 63].
struct Rescale {
  enum class Ties : uint8_t { up, away_from_zero };
  Ties ties = Ties::up;
  int32_t data_zero = 0, result_zero = 0;
};

/// (data), integers: (x - data_zero) * multiplier + result_zero, with each step rounded to float32 or float64. A half
/// is then added as `ties` says, the fraction dropped, and the result saturated. It works on stored values.
struct FloatRescale {
  DType arithmetic = DType::float32;
  Rescale::Ties ties = Rescale::Ties::up;
  /// One of each, or one for each index along `axis`.
  std::vector<int64_t> data_zeros;
  std::vector<double> multipliers;
  int axis = 0;
  int32_t result_zero = 0;
};

/// (data): limits values to a range of real numbers. The result has the data's own type.
struct Clamp {
  float low = -std::numeric_limits<float>::infinity(), high = std::numeric_limits<float>::infinity();
};

/// (data): the same real numbers in the output's type: quantises, dequantises, requantises or changes float type.
struct Convert {
  /// Where a float that is quantised lies between two steps: whether it takes the even one, as in ONNX, rather than the
  /// one further from zero.
  bool ties_to_even = false;
};

/// (data): the same stored integers in the output's type, whatever the scales. A narrower type wraps them. A
/// float that becomes an integer loses its fraction and saturates; NaN gives the least value.
struct Cast {};

/// (data): exp(beta * x), normalised along `axis`.
struct Softmax {
  int axis = 0;
  float beta = 1;
};

/// (data): each row of 8-bit data along the last axis, over its Euclidean length. The result has steps of 1/128.
struct Normalize {};

/// (data): the mean over `axes`, which ascend. Each keeps an extent of 1.
struct Mean {
  std::vector<int> axes;
};

/// (data): the sum or the largest value over `axes`, as in Mean; or, along one axis, the first position of the largest.
struct Reduction {
  enum class Kind : uint8_t { sum, max, arg_max };
  Kind kind = Kind::sum;
  std::vector<int> axes;
};

/// (data): an image's values at these rows and columns, interpolated between the four pixels around each place. A place
/// may lie up to one pixel outside, where the edge repeats. The result has the data's own type.
struct Bilinear {
  std::vector<float> rows, columns;
};

/// (data): the same elements in the same order.
struct Reshape {
  Shape shape;
};

/// (data): axis k of the output is axis `axes[k]` of the data.
struct Transpose {
  std::vector<int> axes;
};

/// (data): grows each axis at both ends with the real number `value`. The result has the data's own type.
struct Pad {
  std::vector<int64_t> before, after;
  float value = 0;
};

/// (data): position i along axis k of the output is position `positions[k][i]` of the data. That covers slices, flips,
/// repeats, mirrored padding and nearest-neighbour resizing.
struct Gather {
  std::vector<std::vector<int64_t>> positions;
};

/// (data, indices): with data of (batches, rows, extent, run) and integers of (batches, count), the runs that these
/// pick, as (batches, rows, count, run). A negative index counts from the end, and one out of range picks the nearer
/// end. Where that is an error, a Check comes first.
struct Take {};

/// (data), integers: one int32, which is 1 if any of them lies outside its bounds, and otherwise 0. A 1 makes the whole
/// run fail, so the node stays although nothing uses it.
struct Check {
  /// What the integers are.
  enum class Kind : uint8_t { index, shape };
  Kind kind = Kind::index;
  /// As many of each, which repeat along the elements.
  std::vector<int64_t> least, most;
};

/// (parts...): tensors of one element type, joined along `axis`.
struct Concat {
  int axis = 0;
};

/// (data): the logistic function or tanh of stored int16 with `integer_bits` before the point, in steps of 1/32768.
/// It follows the fixed-point arithmetic of TFLite's int8 LSTM.
struct Sigmoid {
  bool is_tanh = false;
  int integer_bits = 3;
};

/// (volumes[, part]): for each place of a window along the depth of NDHWC data, an image with the channels of all the
/// slices under it, by group and then by tap. Padding holds real zero. A Conv2d of these images is a 3-D convolution.
struct Unfold {
  int64_t taps = 1;
  Slide slide;
  int64_t groups = 1;
  /// The images are cut into so many equal parts, of which the int32 `part` picks one.
  int64_t parts = 1;
  /// Whether each part is one image, and `part` counts a loop's steps. The result may then move: see Sliding.
  bool may_slide = false;
};

/// (rows): for each row of a matrix, the int32 positions of its `count` largest or smallest stored values, in order.
/// Of equal values the earlier comes first, and NaN is the largest.
struct TopK {
  int64_t count = 1;
  bool smallest = false;
};

/// (boxes, scores), as (batches, boxes, 4) and (batches, classes, boxes): non-maximum suppression. For each class, the
/// int32 positions of up to `count` boxes, by falling score, and then -1. A box is its two least and its two greatest
/// coordinates. It is left out if its intersection over union with one that was chosen is over `overlap`.
struct Suppress {
  int64_t count = 1;
  float overlap = 0, least_score = -std::numeric_limits<float>::infinity();
};

/// (data, indices, updates), as (extent or 1, run), (count) and (count, run): `extent` rows of the data, into which
/// each row of updates goes in turn. An index out of range stands for the nearer end.
struct Scatter {
  int64_t extent = 1;
  /// How an update is combined with what is there, unless it replaces that.
  std::optional<Binary::Kind> kind;
};

/// (zero, carried..., others...): runs a graph with these inputs `steps` times. Its first input, an int32 scalar,
/// counts the steps. Its first `carried` outputs are the next step's carried inputs, and each of the others is stacked
/// along a new first axis. The result has the bytes of all outputs, for LoopResult to take apart.
struct Loop {
  std::shared_ptr<const Graph> body;
  int64_t steps = 1;
  size_t carried = 0;
};

/// (loop): the result that comes of one output of a Loop's body.
struct LoopResult {
  size_t output = 0;
  /// In bytes.
  int64_t offset = 0;
  Shape shape;
};

// The next four say where values lie in memory. They come from the last passes, which no other may follow.

/// (data): the same, in memory of its own.
struct Copy {};

/// (data, place): the same data, which takes the memory of `place`.
struct Assign {
  /// If this is over 1, the nodes after `place`, up to this one, are a loop that runs so many times.
  int64_t steps = 1;
};

/// (row, step): the data of a loop's step as that row of the result. The other rows stay as they are.
struct Stack {
  int64_t steps = 1;
};

/// (rows, window): the window with as many of its first rows along `axis` dropped as it gains at its end, in place.
struct Append {
  int axis = 0;
};

using Op =
    std::variant<Conv2d, Pool2d, Binary, Unary, Lookup, Clamp, Convert, Cast, Softmax, Mean, Reduction, Bilinear,
                 Reshape, Transpose, Pad, Gather, Concat, Curve, Rescale, Normalize, Compare, Select, Take, Check,
                 FloatRescale, Sigmoid, Unfold, TopK, Suppress, Scatter, Loop, LoopResult, Copy, Assign, Stack, Append>;

/// Whether the operator is one of these.
template <class... Kinds>
bool is_any(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

/// Whether each output element depends only on the inputs' elements at the same position.
inline bool is_elementwise(const Op& op) {
  return is_any<Binary, Unary, Lookup, Clamp, Convert, Cast, Curve, Rescale, Compare, Select>(op);
}

}  // namespace convmill::graph
