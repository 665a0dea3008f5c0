#include "import/tflite/movement.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/shapes.h"
#include "import/tflite/indexing.h"

namespace convmill::importer::tflite {
namespace {

/// One axis of a resize.
struct Sampling {
  /// The distance between the outputs is `span / steps` input pixels.
  int64_t extent, outputs, span, steps;
  bool aligned, centred;

  float step() const { return static_cast<float>(span) / static_cast<float>(steps); }
};

template <class Options>
Sampling sampling(Operator& op, int axis) {
  const auto* options = optional_options<Options>(op);
  const bool aligned = options != nullptr && options->align_corners();
  const Shape size = op.integers(1, "the size");
  check_shape("", size, DType::int8);
  if (size.size() != 2) throw refusal("the size is {}, but must have two extents", to_string(size));
  const int64_t extent = rank4_shape(op, 0, "the data")[axis], outputs = size[axis - 1];
  const int64_t ends = aligned && outputs > 1 ? 1 : 0;
  return {extent, outputs, extent - ends, outputs - ends, aligned, options != nullptr && options->half_pixel_centers()};
}

/// For signed integers, TFLite works in 1/1024 of a pixel.
std::vector<float> places_of(Operator& op, int axis) {
  const Sampling along = sampling<schema::BilinearOptions>(op, axis);
  const DType dtype = op.dtype(op.input(0));
  const int64_t fixed_step = (1024 * along.span + along.steps / 2) / along.steps;
  op.budget().spend(along.outputs * size_of(DType::float32));
  std::vector<float> places;
  for (int64_t k = 0; k < along.outputs; ++k) {
    const float offset = along.centred ? 0.5F : 0;
    const int64_t fixed = k * fixed_step + (along.centred ? fixed_step / 2 - 512 : 0);
    const float place = dtype == DType::int8 || dtype == DType::int16
                            ? static_cast<float>(fixed) / 1024
                            : (static_cast<float>(k) + offset) * along.step() - offset;
    places.push_back(std::min(place, static_cast<float>(along.extent)));
  }
  return places;
}

Positions nearest_of(Operator& op, int axis) {
  const Sampling along = sampling<schema::NearestOptions>(op, axis);
  return positions_of(op, along.outputs, [&](int64_t k) {
    const float place = (static_cast<float>(k) + (along.centred ? 0.5F : 0)) * along.step();
    return std::min(static_cast<int64_t>(along.aligned ? std::round(place) : place), along.extent - 1);
  });
}

/// The end of a slice that is given as a distance from its start.
int64_t offset_end(int64_t extent, int64_t start, int64_t distance, int64_t step) {
  const int64_t shift = step < 0 ? 1 : 0;
  return std::clamp(start < 0 ? start + extent : start, -shift, extent - shift) +
         std::clamp(distance, -2 * extent, 2 * extent);
}

/// The operands of SPACE_TO_BATCH_ND and its inverse, with one spatial axis seen as a single column.
struct Blocks {
  explicit Blocks(Operator& op)
      : size{op.integers(1, "the block")},
        margins{op.integers(2, "the margins")},
        stated{size, margins},
        image{op.input(0)},
        is_column{size.size() == 1} {
    check_shape("", size, DType::int8);
    if ((!is_column && size.size() != 2) || op.rank(image) != std::ssize(size) + 2 || margins.size() != 2 * size.size())
      throw refusal("the block {} and the margins {} do not fit the shape {}", to_string(size), to_string(margins),
                    to_string(op.shape(image)));
    if (std::ranges::any_of(margins, [](int64_t margin) { return margin < 0; })) throw refusal("a margin is negative");
    if (is_column) image = op.reshape(image, unsqueezed(op.shape(image), {2}));
    size.resize(2, 1);
    margins.insert(margins.begin(), 2, 0);
    margins.resize(8);
  }

  ValueId restored(Operator& op, ValueId result) const {
    return is_column ? op.reshape(result, squeezed(op.shape(result), {2})) : result;
  }

  Shape size;
  /// A pair for each axis of the image.
  std::vector<int64_t> margins;
  Blocking stated;
  ValueId image;
  bool is_column;
};

}  // namespace

ValueId reshape(Operator& op) {
  const auto* options = optional_options<schema::ReshapeOptions>(op);
  const std::optional<ValueId> given = op.optional_input(1);
  Shape target = given && op.rank(*given) == 1 ? op.integers(1, "the shape")
                 : options != nullptr          ? short_list(options->new_shape())
                                               : short_list(op.output().shape());
  if (target == Shape{0} && !given) target.clear();  // That is how the oldest files write a scalar.
  return op.add(graph::Reshape{infer_extent(op.shape(op.input(0)), target)}, {op.input(0)});
}

ValueId squeeze(Operator& op) {
  const auto* options = optional_options<schema::SqueezeOptions>(op);
  const std::vector<int64_t> axes = short_list(options == nullptr ? nullptr : options->axes());
  return op.add(graph::Reshape{squeezed(op.shape(op.input(0)), axes)}, {op.input(0)});
}

ValueId expand_dims(Operator& op) {
  return op.add(graph::Reshape{unsqueezed(op.shape(op.input(0)), op.integers(1, "the axis"))}, {op.input(0)});
}

ValueId transpose(Operator& op) {
  return op.add(graph::Transpose{permutation(op.integers(1, "the axes"), op.rank(op.input(0)))}, {op.input(0)});
}

ValueId constant_pad(Operator& op) {
  const std::optional<ValueId> value = op.optional_input(2);
  return pad(op, op.input(0), op.integers(1, "the paddings"), value ? op.scalar(*value, "the padding value") : 0);
}

ValueId mirror_pad(Operator& op) {
  const auto* options = optional_options<schema::MirrorPadOptions>(op);
  const Border border = options != nullptr && options->symmetric() ? Border::symmetric : Border::reflect;
  return pad_from_data(op, op.input(0), op.integers(1, "the paddings"), border);
}

ValueId shape_of(Operator& op) {
  const Shape shape = op.shape(op.input(0));
  return op.add_constant(Array::of(element_of(op.output()).dtype, {std::ssize(shape)}, {shape.begin(), shape.end()}));
}

ValueId rank_of(Operator& op) { return op.add_number(DType::int32, op.rank(op.any_input(0))); }

ValueId broadcast_args(Operator& op) {
  Shape shape = op.integers(0, "the first shape"), other = op.integers(1, "the second shape");
  if (shape.size() < other.size()) std::swap(shape, other);
  other.insert(other.begin(), shape.size() - other.size(), 1);
  for (size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] != other[k] && shape[k] != 1 && other[k] != 1)
      throw refusal("the shapes {} and {} do not broadcast", to_string(shape), to_string(other));
    if (shape[k] == 1) shape[k] = other[k];
  }
  check_shape("", shape, DType::int8, 0);
  return op.add_constant(Array::of(element_of(op.output()).dtype, {std::ssize(shape)}, {shape.begin(), shape.end()}));
}

ValueId zeros_like(Operator& op) {
  const graph::Element element = element_of(op.output());
  return op.add_constant(op.budget().allocate(element.dtype, op.shape(op.any_input(0))), element.quantization);
}

ValueId slice(Operator& op) {
  if (!op.is_constant(op.input(1)) || !op.is_constant(op.input(2))) return moving_slice(op);
  const Shape shape = op.shape(op.input(0)), starts = op.integers(1, "the start"), sizes = op.integers(2, "the size");
  if (starts.size() != shape.size() || sizes.size() != shape.size())
    throw refusal("the start {} and the size {} do not fit the shape {}", to_string(starts), to_string(sizes),
                  to_string(shape));
  std::map<int, Positions> kept;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (starts[axis] < 0 || starts[axis] > shape[axis])
      throw refusal("the start {} is outside the shape {}", to_string(starts), to_string(shape));
    kept[axis] = positions_of(op, sizes[axis] == -1 ? shape[axis] - starts[axis] : sizes[axis],
                              [&](int64_t k) { return starts[axis] + k; });
  }
  return take(op, op.input(0), std::move(kept));
}

/// Each entry of the lists is one subscript of Python's, of a kind that the masks give.
ValueId strided_slice(Operator& op) {
  const auto& options = options_of<schema::StridedSliceOptions>(op);
  const Shape shape = op.shape(op.input(0)), starts = op.integers(1, "the start"), ends = op.integers(2, "the end"),
              steps = op.integers(3, "the step");
  if (ends.size() != starts.size() || steps.size() != starts.size())
    throw refusal("the start, end and step differ in length");
  const int rank = static_cast<int>(shape.size()), count = static_cast<int>(starts.size());
  std::map<int, Positions> kept;
  Shape result;
  int axis = 0;
  for (int k = 0; k < count; ++k) {
    const auto is = [&](uint32_t mask) { return (mask >> k & 1) != 0; };
    if (is(options.ellipsis_mask())) {
      const int later = count - k - 1 - std::popcount(options.new_axis_mask() % (1U << count) >> (k + 1));
      while (axis < rank - later) result.push_back(shape[axis++]);
    } else if (is(options.new_axis_mask())) {
      result.push_back(1);
    } else if (axis == rank) {
      throw refusal("there are more subscripts than the shape {} has axes", to_string(shape));
    } else {
      const int64_t start = is(options.begin_mask()) ? (steps[k] > 0 ? 0 : -1) : starts[k];
      const int64_t stated = options.offset() ? offset_end(shape[axis], start, ends[k], steps[k]) : ends[k];
      const int64_t end = is(options.end_mask()) ? (steps[k] > 0 ? INT64_MAX : INT64_MIN) : stated;
      const bool shrinks = is(options.shrink_axis_mask());
      kept[axis] = shrinks ? Positions{start < 0 ? start + shape[axis] : start}
                           : slice_of(op, shape[axis], start, end, steps[k]);
      if (!shrinks) result.push_back(std::ssize(kept[axis]));
      ++axis;
    }
  }
  result.insert(result.end(), shape.begin() + axis, shape.end());
  return op.reshape(take(op, op.input(0), std::move(kept)), result);
}

ValueId gather(Operator& op) {
  const auto* options = optional_options<schema::GatherOptions>(op);
  const int64_t batch_axes = options == nullptr ? 0 : options->batch_dims();
  return take_indices(op, op.input(0), op.input(1), options == nullptr ? 0 : options->axis(), Indexing::from_start,
                      batch_axes < 0 ? batch_axes + op.rank(op.input(1)) : batch_axes);
}

ValueId reverse(Operator& op) { return flip(op, op.input(0), op.integers(1, "the axes")); }
ValueId tile_of(Operator& op) { return tile(op, op.input(0), op.integers(1, "the repeats")); }
ValueId broadcast_to(Operator& op) { return expand(op, op.input(0), op.integers(1, "the shape")); }
ValueId fill(Operator& op) { return expand(op, op.input(1), op.integers(0, "the shape")); }

ValueId split_evenly(Operator& op) { return split(op, op.input(1), op.integer(0, "the axis")); }

ValueId split_by_sizes(Operator& op) {
  const int axis = normalize_axis(op.integer(2, "the axis"), op.rank(op.input(0)));
  Shape sizes = op.long_list(1, "the sizes");
  int64_t rest = op.shape(op.input(0))[axis];
  for (const int64_t size : sizes) rest -= std::clamp<int64_t>(size, 0, max_tensor_bytes);
  std::ranges::replace(sizes, -1, rest);
  return split(op, op.input(0), axis, sizes);
}

ValueId pack(Operator& op) {
  const auto* options = optional_options<schema::PackOptions>(op);
  return stack(op, op.all_inputs(), options == nullptr ? 0 : options->axis());
}

ValueId unpack(Operator& op) {
  const auto* options = optional_options<schema::UnpackOptions>(op);
  const int64_t axis = options == nullptr ? 0 : options->axis();
  const ValueId first = split(op, op.input(0), axis);
  const Shape shape = squeezed(op.shape(first), {axis});
  for (ValueId& part : op.further_results) part = op.reshape(part, shape);
  return op.reshape(first, shape);
}

ValueId resize_nearest(Operator& op) { return take(op, op.input(0), {{1, nearest_of(op, 1)}, {2, nearest_of(op, 2)}}); }

ValueId resize_bilinear(Operator& op) {
  return op.add(graph::Bilinear{places_of(op, 1), places_of(op, 2)}, {op.input(0)});
}

ValueId to_space(Operator& op) {
  return depth_to_space(op, op.input(0), options_of<schema::DepthToSpaceOptions>(op).block());
}

ValueId to_depth(Operator& op) {
  return space_to_depth(op, op.input(0), options_of<schema::SpaceToDepthOptions>(op).block());
}

ValueId space_to_batch(Operator& op) {
  const Blocks blocks{op};
  const ValueId padded = pad(op, blocks.image, blocks.margins, 0);
  const Shape s = op.shape(padded), &b = blocks.size;
  const ValueId batches = blocks.restored(
      op, shuffle(op, padded, {s[0], s[1] / b[0], b[0], s[2] / b[1], b[1], s[3]}, {2, 4, 0, 1, 3, 5}, {3, 1, 1, 1}));
  op.model.dilations.note(batches, op.input(0), blocks.stated);
  return batches;
}

ValueId batch_to_space(Operator& op) {
  Blocks blocks{op};
  const Shape s = op.shape(blocks.image), &b = blocks.size;
  const ValueId whole =
      shuffle(op, blocks.image, {b[0], b[1], s[0] / b[0] / b[1], s[1], s[2], s[3]}, {2, 3, 0, 4, 1, 5}, {1, 2, 2, 1});
  for (int64_t& margin : blocks.margins) margin = -margin;
  const ValueId result = blocks.restored(op, pad_from_data(op, whole, blocks.margins, Border::edge));
  return op.model.dilations.fold(op, op.input(0), blocks.stated, op.shape(result)).value_or(result);
}

}  // namespace convmill::importer::tflite
