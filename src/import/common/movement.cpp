#include "import/common/movement.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

int64_t modulo(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

int64_t folded_in(int64_t position, int64_t extent, Border border) {
  if (border == Border::edge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  if (border == Border::wrap) return modulo(position, extent);
  const int64_t mirror = 2 * extent - (border == Border::reflect ? 2 : 1);
  const int64_t phase = modulo(position, border == Border::reflect ? mirror : mirror + 1);
  return std::min(phase, mirror - phase);
}

Shape image_shape(const Builder& builder, ValueId image, int64_t block) {
  Shape shape = builder.shape(image);
  if (shape.size() != 4) throw refusal("the data has the shape {}, but must have rank 4", to_string(shape));
  if (block < 1 || block > max_tensor_bytes) throw refusal("there is no block size {}", block);
  return shape;
}

int64_t least_index(int64_t extent, Indexing indexing) { return indexing == Indexing::from_either_end ? -extent : 0; }

int64_t position_at(int64_t index, int64_t extent, Indexing indexing) {
  if (indexing == Indexing::unchecked && index < 0) index += extent;
  if (indexing == Indexing::clipped || indexing == Indexing::unchecked)
    return std::clamp<int64_t>(index, 0, extent - 1);
  if (index < least_index(extent, indexing) || index >= extent)
    throw refusal("index {} is out of range for an extent of {}", index, extent);
  return index < 0 ? index + extent : index;
}

void check_indices(const Builder& builder, ValueId indices) {
  if (is_float(builder.dtype(indices)))
    throw refusal("the indices are {}, but must be integers", name_of(builder.dtype(indices)));
}

}  // namespace

Positions positions_of(Builder& builder, int64_t count, const std::function<int64_t(int64_t)>& position) {
  check_shape("", {count}, DType::int64, 0);
  builder.budget().spend(count * size_of(DType::int64));
  Positions positions(count);
  for (int64_t k = 0; k < count; ++k) positions[k] = position(k);
  return positions;
}

Positions slice_of(Builder& builder, int64_t extent, int64_t start, int64_t end, int64_t step) {
  if (step == 0) throw refusal("a step is 0");
  step = std::clamp(step, -max_tensor_bytes, max_tensor_bytes);
  const int64_t shift = step < 0 ? 1 : 0;
  for (int64_t* bound : {&start, &end})
    *bound = std::clamp(*bound < 0 ? *bound + extent : *bound, -shift, extent - shift);
  const int64_t count = std::max<int64_t>(ceil_div(step < 0 ? start - end : end - start, std::abs(step)), 0);
  return positions_of(builder, count, [&](int64_t k) { return start + k * step; });
}

ValueId take(Builder& builder, ValueId data, std::map<int, Positions> by_axis) {
  Shape shape = builder.shape(data);
  graph::Gather gather;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    gather.positions.push_back(by_axis.contains(axis) ? std::move(by_axis[axis])
                                                      : positions_of(builder, shape[axis], std::identity{}));
    shape[axis] = std::ssize(gather.positions.back());
  }
  check_shape("", shape, builder.dtype(data), 0);
  if (element_count(shape) == 0) return builder.add_constant(Array{builder.dtype(data), shape});
  return builder.add(gather, {data});
}

ValueId take_indices(Builder& builder, ValueId data, ValueId indices, int64_t axis, Indexing indexing,
                     int64_t batch_axes) {
  check_indices(builder, indices);
  const int along = normalize_axis(axis, builder.rank(data));
  const Shape from = builder.shape(data), picks = builder.shape(indices);
  if (batch_axes < 0 || batch_axes > std::min(along, builder.rank(indices)) ||
      !std::equal(from.begin(), from.begin() + batch_axes, picks.begin()))
    throw refusal("the shapes {} and {} do not share {} axes before axis {}", to_string(from), to_string(picks),
                  batch_axes, along);
  Shape shape = from;
  shape.insert(shape.erase(shape.begin() + along), picks.begin() + batch_axes, picks.end());
  const Shape list = flattened(picks, static_cast<int>(batch_axes));
  if (builder.is_constant(indices) && element_count(shape) == 0)
    return builder.add_constant(Array{builder.dtype(data), shape});
  if (builder.is_constant(indices)) {
    const Array given = builder.constant(indices, "the indices");
    const Positions positions = positions_of(
        builder, given.size(), [&](int64_t k) { return position_at(given.integer(k), from[along], indexing); });
    if (list[0] <= 1) return builder.reshape(take(builder, data, {{along, positions}}), shape);
  }
  if (indexing == Indexing::clipped) {
    const ValueId zero = builder.add_constant(Array{builder.dtype(indices), {}});
    indices = where(builder, compare(builder, Relation::less, indices, zero), zero, indices);
  } else if (!builder.is_constant(indices) && indexing != Indexing::unchecked) {
    builder.add_step(graph::Check{graph::Check::Kind::index, {least_index(from[along], indexing)}, {from[along] - 1}},
                     {indices});
  }
  const Shape parts{list[0], element_count({from.begin() + batch_axes, from.begin() + along}), from[along],
                    flattened(from, along + 1)[1]};
  return builder.reshape(builder.add(graph::Take{}, {builder.reshape(data, parts), builder.reshape(indices, list)}),
                         shape);
}

ValueId slice_along(Builder& builder, ValueId data, int axis, int64_t start, int64_t count) {
  if (start == 0 && count == builder.shape(data).at(axis)) return data;
  return take(builder, data, {{axis, positions_of(builder, count, [&](int64_t k) { return start + k; })}});
}

ValueId move_axis(Builder& builder, ValueId data, int from, int to) {
  const int rank = builder.rank(data);
  std::vector<int> axes = normalize_axes(other_axes({from}, rank), rank);
  axes.insert(axes.begin() + normalize_axis(to, rank), normalize_axis(from, rank));
  return builder.transpose(data, axes);
}

ValueId stack(Builder& builder, std::vector<ValueId> parts, int64_t axis) {
  if (parts.empty()) throw refusal("there are no tensors to stack");
  for (ValueId& part : parts) part = builder.reshape(part, unsqueezed(builder.shape(part), {axis}));
  return concat(builder, parts, axis);
}

ValueId flip(Builder& builder, ValueId data, const std::vector<int64_t>& axes) {
  std::map<int, Positions> backwards;
  for (const int axis : normalize_axes(axes, builder.rank(data)))
    backwards[axis] = slice_of(builder, builder.shape(data)[axis], -1, INT64_MIN, -1);
  return take(builder, data, std::move(backwards));
}

ValueId tile(Builder& builder, ValueId data, Shape repeats) {
  check_shape("", repeats, DType::int8, 0);
  const int rank = std::max(builder.rank(data), static_cast<int>(repeats.size()));
  repeats.insert(repeats.begin(), rank - repeats.size(), 1);
  data = aligned_at(builder, data, rank - builder.rank(data), rank);
  std::map<int, Positions> copies;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t extent = builder.shape(data)[axis];
    copies[axis] = positions_of(builder, extent * repeats[axis], [&](int64_t k) { return k % extent; });
  }
  return take(builder, data, std::move(copies));
}

ValueId expand(Builder& builder, ValueId data, Shape shape) {
  const int rank = std::max(builder.rank(data), static_cast<int>(shape.size()));
  shape.insert(shape.begin(), rank - shape.size(), 1);
  data = aligned_at(builder, data, rank - builder.rank(data), rank);
  const Shape own = builder.shape(data);
  std::map<int, Positions> repeats;
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == own[axis] || shape[axis] == 1) continue;
    if (own[axis] != 1) throw refusal("the shapes {} and {} do not broadcast", to_string(own), to_string(shape));
    repeats[axis] = positions_of(builder, shape[axis], [](int64_t) { return 0; });
  }
  return repeats.empty() ? data : take(builder, data, std::move(repeats));
}

ValueId number_range(Call& call) {
  const double start = call.scalar(call.input(0), "the start"), end = call.scalar(call.input(1), "the end"),
               step = call.scalar(call.input(2), "the step"), count = std::ceil((end - start) / step);
  if (!(count <= max_tensor_bytes && std::max(std::abs(start), std::abs(end)) <= 0x1p53))
    throw refusal("the range from {} to {} in steps of {} is too large", start, end, step);
  Array list = call.budget().allocate(call.dtype(call.input(0)), {static_cast<int64_t>(std::max(count, 0.0))});
  for (int64_t k = 0, size = list.size(); k < size; ++k) list.set_real(k, start + static_cast<double>(k) * step);
  return call.add_constant(list);
}

ValueId concat(Builder& builder, std::vector<ValueId> parts, int64_t axis) {
  const ValueId first = parts.at(0);
  std::erase_if(parts, [&](ValueId part) { return element_count(builder.shape(part)) == 0; });
  return parts.empty() ? first : builder.add(graph::Concat{normalize_axis(axis, builder.rank(parts[0]))}, parts);
}

ValueId split(Call& call, ValueId data, int64_t axis, Shape sizes) {
  const int along = normalize_axis(axis, call.rank(data));
  const int64_t extent = call.shape(data)[along], even = ceil_div(extent, call.output_count);
  if (sizes.empty())
    sizes = positions_of(call, call.output_count, [&](int64_t k) { return std::min(even, extent - k * even); });
  if (std::ssize(sizes) != call.output_count)
    throw refusal("there are {} sizes for {} outputs", sizes.size(), call.output_count);
  std::vector<ValueId> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > extent - start || (std::ssize(parts) + 1 == call.output_count && start + size != extent))
      throw refusal("an extent of {} does not split into these {} parts", extent, sizes.size());
    parts.push_back(take(call, data, {{along, slice_of(call, extent, start, start + size)}}));
    start += size;
  }
  call.further_results.assign(parts.begin() + 1, parts.end());
  return parts[0];
}

ValueId pad_from_data(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, Border border) {
  const Shape shape = builder.shape(data);
  const auto is_huge = [](int64_t amount) { return amount < -max_tensor_bytes || amount > max_tensor_bytes; };
  if (pairs.size() != 2 * shape.size() || std::ranges::any_of(pairs, is_huge))
    throw refusal("the paddings {} do not fit the shape {}", to_string(pairs), to_string(shape));
  std::map<int, Positions> padded;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t before = pairs[2 * axis], after = pairs[2 * axis + 1];
    const int64_t first = std::max<int64_t>(-before, 0), kept = shape[axis] - first + std::min<int64_t>(after, 0);
    padded[static_cast<int>(axis)] = positions_of(builder, before + shape[axis] + after, [&](int64_t k) {
      if (kept < 1) throw refusal("the paddings {} crop all of the shape {}", to_string(pairs), to_string(shape));
      return first + folded_in(k - before - first, kept, border);
    });
  }
  return take(builder, data, std::move(padded));
}

ValueId shuffle(Builder& builder, ValueId data, const Shape& parts, const std::vector<int>& axes,
                const std::vector<int>& merges) {
  const ValueId moved = builder.transpose(builder.reshape(data, parts), axes);
  const Shape extents = builder.shape(moved);
  Shape shape;
  auto first = extents.begin();
  for (const int count : merges) {
    shape.push_back(element_count({first, first + count}));
    first += count;
  }
  return builder.reshape(moved, shape);
}

ValueId depth_to_space(Builder& builder, ValueId image, int64_t block, bool channel_major) {
  const Shape s = image_shape(builder, image, block);
  const int64_t depth = s[3] / block / block;
  if (channel_major)
    return shuffle(builder, image, {s[0], s[1], s[2], depth, block, block}, {0, 1, 4, 2, 5, 3}, {1, 2, 2, 1});
  return shuffle(builder, image, {s[0], s[1], s[2], block, block, depth}, {0, 1, 3, 2, 4, 5}, {1, 2, 2, 1});
}

ValueId space_to_depth(Builder& builder, ValueId image, int64_t block, bool channel_major) {
  const Shape s = image_shape(builder, image, block);
  const std::vector<int> axes = channel_major ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 1, 3, 2, 4, 5};
  return shuffle(builder, image, {s[0], s[1] / block, block, s[2] / block, block, s[3]}, axes, {1, 1, 1, 3});
}

}  // namespace convmill::importer
