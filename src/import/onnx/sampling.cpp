#include "import/onnx/sampling.h"

#include <algorithm>
#include <vector>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/sampler.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {
namespace {

/// `count` float32 numbers from `start` on, `step` apart, along one of `rank` axes.
ValueId evenly_spaced(Node& node, int64_t count, double start, double step, int axis, int rank) {
  return affine(node, counting(node, DType::float32, count, axis, rank), step, start);
}

Shape image_shape_of(Node& node) {
  Shape shape = node.shape(node.input(0));
  if (shape.size() != 4) throw refusal("the data has the shape {}, but must have rank 4", to_string(shape));
  return shape;
}

}  // namespace

ValueId grid_sample(Node& node) {
  const Sampler sampler{.builder = node,
                        .mode = node.attributes.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}),
                        .border = node.attributes.choice("padding_mode", {"zeros", "border", "reflection"}),
                        .is_aligned = node.attributes.flag("align_corners")};
  const ValueId grid = cast(node, node.input(1), DType::float32);
  const Shape shape = node.shape(node.input(0)), places = node.shape(grid);
  const int axes = node.rank(node.input(0)) - 2;
  if (axes < 1 || axes > 3 || places.size() != shape.size() || places.back() != axes)
    throw refusal("a grid of the shape {} does not fit the data's {}", to_string(places), to_string(shape));
  std::vector<std::vector<GridTap>> taps;
  for (int k = 0; k < axes; ++k) {
    const auto span = static_cast<double>(shape[2 + k] - (sampler.is_aligned ? 1 : 0));
    const ValueId from_edge = affine(node, slice_along(node, grid, axes + 1, axes - 1 - k, 1), 1, 1);
    taps.push_back(sampler.taps(affine(node, from_edge, span / 2, sampler.is_aligned ? 0 : -0.5), shape[2 + k]));
  }
  return in_float32(node, node.input(0), [&](ValueId data) {
    return move_axis(node, sampler.sample(move_axis(node, data, 1, -1), taps), -1, 1);
  });
}

/// Each column of the matrix but the last multiplies the coordinates along one axis, from the last axis on.
ValueId affine_grid(Node& node) {
  using enum graph::Binary::Kind;
  const Shape size = node.integers(1, "size"), matrix = node.shape(node.input(0));
  const int rank = static_cast<int>(size.size()), axes = rank - 2;
  if (axes < 2 || axes > 3 || matrix != Shape{size[0], axes, axes + 1})
    throw refusal("theta has the shape {}, which does not fit the size {}", to_string(matrix), to_string(size));
  check_shape("", size, DType::int8);
  const bool is_aligned = node.attributes.flag("align_corners");
  return in_float32(node, node.input(0), [&](ValueId theta) {
    const auto column = [&](int k) {
      Shape shape(rank, 1);
      shape.front() = size[0];
      shape.back() = axes;
      return node.reshape(slice_along(node, theta, 2, k, 1), shape);
    };
    ValueId grid = column(axes);
    for (int k = 0; k < axes; ++k) {
      const int64_t count = size[2 + k];
      const double step = 2.0 / static_cast<double>(is_aligned && count > 1 ? count - 1 : count);
      const ValueId places = evenly_spaced(node, count, -step * static_cast<double>(count - 1) / 2, step, 1 + k, rank);
      grid = binary_step(node, add, binary_step(node, multiply, column(axes - 1 - k), places), grid);
    }
    return grid;
  });
}

/// Samples each region on a fine grid, and pools that. The batch counts as a third spatial axis.
ValueId roi_align(Node& node) {
  using enum graph::Binary::Kind;
  const Shape shape = image_shape_of(node), list = node.shape(node.input(1));
  if (list.size() != 2 || list[1] != 4 || node.shape(node.input(2)) != Shape{list[0]})
    throw refusal("the regions have the shape {}, but must be (regions, 4), with a batch index each", to_string(list));
  node.attributes.choice("mode", {"avg"});
  const int64_t ratio = node.attributes.integer("sampling_ratio", 0);
  if (ratio < 1)
    throw refusal("sampling_ratio is {}, so the number of samples depends on the data", ratio)
        .hint("export the model with a fixed sampling_ratio, such as 2");
  const Shape bins{node.attributes.integer("output_height", 1), node.attributes.integer("output_width", 1)};
  check_shape("", {ratio, bins[0], ratio, bins[1]}, DType::float32);
  const char* const key = "coordinate_transformation_mode";
  const bool is_centred = (node.opset >= 16 || node.attributes.has(key)) &&
                          node.attributes.choice(key, {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const ValueId corners = affine(node, node.reshape(cast(node, node.input(1), DType::float32), {1, list[0], 1, 1, 4}),
                                 node.attributes.real("spatial_scale", 1), is_centred ? -0.5 : 0);

  const Sampler sampler{.builder = node, .border = "border"};
  const ValueId images =
      take_indices(node, counting(node, DType::int32, shape[0]), node.input(2), 0, Indexing::from_start);
  std::vector<std::vector<GridTap>> taps{{GridTap{aligned_at(node, images, 1, 5)}}};
  Values is_outside;
  for (int k = 0; k < 2; ++k) {
    const ValueId start = slice_along(node, corners, 4, 1 - k, 1);
    ValueId length = binary_step(node, subtract, slice_along(node, corners, 4, 3 - k, 1), start);
    if (!is_centred) length = node.add_step(graph::Clamp{.low = 1}, {length});
    const ValueId step = scalar_step(node, divide, length, static_cast<double>(bins[k] * ratio));
    const ValueId ahead = binary_step(node, multiply, evenly_spaced(node, bins[k] * ratio, 0.5, 1, 2 + k, 5), step);
    const ValueId places = binary_step(node, add, ahead, start);
    taps.push_back(sampler.taps(places, shape[2 + k]));
    const ValueId near = node.add_step(graph::Clamp{.low = -1, .high = static_cast<float>(shape[2 + k])}, {places});
    is_outside.push_back(cast(node, binary_step(node, subtract, places, near), DType::boolean));
  }
  return in_float32(node, node.input(0), [&](ValueId data) {
    ValueId samples = sampler.sample(aligned_at(node, move_axis(node, data, 1, -1), 1, 5), taps);
    const ValueId zero = node.add_scalar(node.dtype(data), 0);
    samples = where(node, logical_or(node, is_outside[0], is_outside[1]), zero, samples);
    const graph::Pool2d pool{.kind = graph::Pool2d::Kind::average,
                             .height = ratio,
                             .width = ratio,
                             .rows = {.stride = ratio},
                             .columns = {.stride = ratio}};
    return move_axis(node, node.add(pool, {node.reshape(samples, squeezed(node.shape(samples), {0}))}), -1, 1);
  });
}

/// The samples of each window make one row of an image, on which a plain convolution runs.
ValueId deform_conv(Node& node) {
  using enum graph::Binary::Kind;
  const Shape shape = image_shape_of(node), window = taps_of(node);
  const Slides slides = slides_of(node, window);
  const int64_t batch = shape[0], sets = node.attributes.integer("offset_group", 1), taps = element_count(window);
  if (sets < 1 || shape[1] % sets != 0) throw refusal("{} channels do not divide into {} groups", shape[1], sets);
  const Shape size{window_count(slides[0], shape[2], window[0]), window_count(slides[1], shape[3], window[1])};
  // (batch and set, row, column, row of the window, its column, part)
  const auto by_tap = [&](size_t input, int64_t parts, std::string_view role) {
    const Shape given = node.shape(node.input(input)), needed{batch, sets * taps * parts, size[0], size[1]};
    if (given != needed)
      throw refusal("{} has the shape {}, but must be {}", role, to_string(given), to_string(needed));
    return node.transpose(node.reshape(cast(node, node.input(input), DType::float32),
                                       {batch * sets, window[0], window[1], parts, size[0], size[1]}),
                          {0, 4, 5, 1, 2, 3});
  };
  const ValueId offsets = by_tap(2, 2, "the offset");
  const Sampler sampler{.builder = node};
  std::vector<std::vector<GridTap>> corners;
  for (int k = 0; k < 2; ++k) {
    const ValueId places =
        cast(node, window_places(node, slides[k], size[k], 1 + k, window[k], 3 + k, 6), DType::float32);
    const ValueId unpadded = affine(node, places, 1, -static_cast<double>(slides[k].pad_before));
    corners.push_back(
        sampler.taps(binary_step(node, add, slice_along(node, offsets, 5, k, 1), unpadded), shape[2 + k]));
  }
  const int64_t channels = shape[1] / sets;
  const ValueId rows = in_float32(node, node.input(0), [&](ValueId data) {
    const ValueId images = node.reshape(data, {batch * sets, channels, shape[2], shape[3]});
    ValueId samples = sampler.sample(move_axis(node, images, 1, -1), corners);
    if (node.optional_input(4)) samples = binary_step(node, multiply, samples, by_tap(4, 1, "the mask"));
    return shuffle(node, samples, {batch, sets, element_count(size), taps, channels}, {0, 2, 3, 1, 4}, {1, 1, 1, 2});
  });
  const Shape filter = node.shape(node.input(1));
  Values inputs{rows, node.reshape(node.input(1), {filter[0], filter[1], 1, taps})};
  if (node.optional_input(3)) inputs.push_back(node.input(3));
  const graph::Conv2d conv{.groups = node.attributes.integer("group", 1), .filter_layout = graph::oihw};
  return move_axis(node, node.reshape(node.add(conv, inputs), {batch, size[0], size[1], filter[0]}), -1, 1);
}

}  // namespace convmill::importer::onnx
