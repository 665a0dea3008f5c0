#include "import/onnx/grid_sample.h"

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::onnx {
namespace {

/// One of the pixels that make up each result: its position as an int32, and unless that is 1 its weight.
struct GridTap {
  ValueId position;
  std::optional<ValueId> weight;
};

class GridSampler {
 public:
  explicit GridSampler(Node& node)
      : node_{node},
        mode_{node.attributes.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})},
        border_{node.attributes.choice("padding_mode", {"zeros", "border", "reflection"})},
        is_aligned_{node.attributes.flag("align_corners")} {}

  /// How many pixels of zeros the data needs on each side.
  int64_t margin() const { return border_ == "zeros" ? 1 : 0; }

  /// The taps along an axis for coordinates that run from -1 to 1.
  std::vector<GridTap> taps(ValueId coordinates, int64_t extent) {
    const auto size = static_cast<double>(extent);
    const ValueId place = line(line(coordinates, 1, 1), (is_aligned_ ? size - 1 : size) / 2, is_aligned_ ? 0 : -0.5);
    if (mode_ == "nearest") return {{position(function(graph::Unary::Kind::round, place), size)}};
    const ValueId below = function(graph::Unary::Kind::floor, place),
                  t = binary_step(node_, graph::Binary::Kind::subtract, place, below);
    const auto at = [&](double offset) { return position(line(below, 1, offset), size); };
    if (mode_.ends_with("linear")) return {{at(0), line(t, -1, 1)}, {at(1), t}};
    // Keys's cubic with a slope of -3/4, within one pixel and beyond.
    const auto near = [&](ValueId d) { return line(times(times(line(d, 1.25, -2.25), d), d), 1, 1); };
    const auto far = [&](ValueId d) { return line(times(line(times(line(d, -0.75, 3.75), d), 1, -6), d), 1, 3); };
    return {
        {at(-1), far(line(t, 1, 1))}, {at(0), near(t)}, {at(1), near(line(t, -1, 1))}, {at(2), far(line(t, -1, 2))}};
  }

  ValueId times(ValueId a, ValueId b) { return binary_step(node_, graph::Binary::Kind::multiply, a, b); }

 private:
  ValueId function(graph::Unary::Kind kind, ValueId value) { return node_.add_step(graph::Unary{kind}, {value}); }

  ValueId line(ValueId value, double slope, double start) {
    if (slope != 1) value = scalar_step(node_, graph::Binary::Kind::multiply, value, slope);
    return start == 0 ? value : scalar_step(node_, graph::Binary::Kind::add, value, start);
  }

  ValueId position(ValueId pixel, double size) {
    if (border_ == "reflection" && size > 1) {
      const double period = is_aligned_ ? 2 * size - 2 : 2 * size;
      const ValueId turns =
          function(graph::Unary::Kind::floor, scalar_step(node_, graph::Binary::Kind::divide, pixel, period));
      const ValueId phase = binary_step(node_, graph::Binary::Kind::add, line(turns, -period, 0), pixel);
      pixel =
          binary_step(node_, graph::Binary::Kind::minimum, line(phase, -1, is_aligned_ ? period : period - 1), phase);
    }
    const auto extra = static_cast<double>(margin());
    return cast(node_,
                node_.add_step(graph::Clamp{0, static_cast<float>(size - 1 + 2 * extra)}, {line(pixel, 1, extra)}),
                DType::int32);
  }

  Node& node_;
  std::string mode_, border_;
  bool is_aligned_;
};

}  // namespace

ValueId grid_sample(Node& node) {
  using enum graph::Binary::Kind;
  GridSampler sampler{node};
  const Shape shape = node.shape(node.input(0));
  const ValueId grid = cast(node, node.input(1), DType::float32);
  const int axes = node.rank(node.input(0)) - 2;
  Shape places = node.shape(grid);
  if (axes < 1 || axes > 3 || places.size() != shape.size() || places.back() != axes)
    throw refusal("a grid of the shape {} does not fit the data's {}", to_string(places), to_string(shape));
  places.pop_back();
  return in_float32(node, node.input(0), [&](ValueId data) {
    std::vector<int64_t> margins(2 * shape.size());
    std::fill(margins.begin() + 2, margins.end() - 2, sampler.margin());
    data = pad(node, move_axis(node, data, 1, -1), margins, 0);
    std::vector<GridTap> taps;
    for (int k = 0; k < axes; ++k) {
      const std::vector<GridTap> own = sampler.taps(slice_along(node, grid, axes + 1, axes - 1 - k, 1), shape[2 + k]);
      for (const GridTap& outer : std::exchange(taps, k == 0 ? own : std::vector<GridTap>{})) {
        const ValueId start = number_step(node, multiply, outer.position, static_cast<double>(node.shape(data)[1 + k]));
        for (const GridTap& inner : own)
          taps.push_back({binary_step(node, add, start, inner.position),
                          outer.weight && inner.weight ? std::optional{sampler.times(*outer.weight, *inner.weight)}
                                                       : std::nullopt});
      }
    }
    const ValueId pixels = node.reshape(data, infer_extent(node.shape(data), {shape[0], -1, shape[1]}));
    const auto term = [&](const GridTap& tap) {
      const ValueId values = take_indices(node, pixels, node.reshape(tap.position, places), 1, Indexing::unchecked, 1);
      return tap.weight ? sampler.times(values, *tap.weight) : values;
    };
    ValueId sum = term(taps[0]);
    for (size_t k = 1; k < taps.size(); ++k) sum = binary_step(node, add, term(taps[k]), sum);
    return move_axis(node, sum, -1, 1);
  });
}

}  // namespace convmill::importer::onnx
