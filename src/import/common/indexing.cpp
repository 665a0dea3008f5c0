#include "import/common/indexing.h"

#include <algorithm>
#include <map>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

using Operation = graph::Binary::Kind;

/// The indices as int32 from 0, where they may count from the end. `extents` repeats along their elements.
ValueId checked_indices(Builder& builder, ValueId indices, const Shape& extents) {
  if (is_float(builder.dtype(indices)))
    throw refusal("the indices are {}, but must be integers", name_of(builder.dtype(indices)));
  graph::Check check;
  for (const int64_t extent : extents) {
    check.least.push_back(-extent);
    check.most.push_back(extent - 1);
  }
  const Shape shape = builder.shape(indices);
  if (builder.is_constant(indices)) {
    const Array given = builder.constant(indices, "the indices");
    Array places = builder.budget().allocate(DType::int32, shape);
    for (int64_t at = 0, size = places.size(); at < size; ++at) {
      const int64_t index = given.integer(at), extent = extents[at % std::ssize(extents)];
      if (index < -extent || index >= extent)
        throw refusal("index {} is out of range for an extent of {}", index, extent);
      places.set_integer(at, index < 0 ? index + extent : index);
    }
    return builder.add_constant(places);
  }
  builder.add_step(check, {indices});
  indices = cast(builder, indices, DType::int32);
  const ValueId ends =
      builder.add_constant(Array::of(DType::int32, {std::ssize(extents)}, {extents.begin(), extents.end()}));
  const ValueId is_negative = compare(builder, Relation::less, indices, builder.add_number(DType::int32, 0));
  return builder.reshape(where(builder, is_negative, binary_step(builder, Operation::add, indices, ends), indices),
                         shape);
}

/// The number of axes that each point picks along, after the first `batch_axes`.
int axes_of_points(const Shape& data, const Shape& points, int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= std::ssize(points) || points.back() < 1 ||
      batch_axes + points.back() > std::ssize(data) ||
      !std::equal(data.begin(), data.begin() + batch_axes, points.begin()))
    throw refusal("indices of the shape {} do not fit the data's {}", to_string(points), to_string(data));
  return static_cast<int>(points.back());
}

/// For each point, its flat position among these extents.
ValueId flat_positions(Builder& builder, ValueId points, const Shape& extents) {
  points = checked_indices(builder, points, extents);
  const int last = builder.rank(points) - 1;
  ValueId flat = slice_along(builder, points, last, 0, 1);
  for (int64_t k = 1; k < std::ssize(extents); ++k) {
    flat = number_step(builder, Operation::multiply, flat, static_cast<double>(extents[k]));
    flat = binary_step(builder, Operation::add, flat, slice_along(builder, points, last, k, 1));
  }
  return builder.reshape(flat, squeezed(builder.shape(flat), {last}));
}

void check_alongside(const Shape& data, const Shape& indices, int axis) {
  bool fits = data.size() == indices.size();
  for (int k = 0; fits && k < std::ssize(data); ++k) fits = k == axis || indices[k] <= data[k];
  if (!fits) throw refusal("indices of the shape {} do not fit the data's {}", to_string(indices), to_string(data));
}

/// The data, seen as `extent` rows, with a row of updates put at each position.
ValueId scatter_rows(Builder& builder, ValueId data, int64_t extent, ValueId positions, ValueId updates,
                     Combination kind) {
  const int64_t count = element_count(builder.shape(positions));
  updates = builder.reshape(updates, infer_extent(builder.shape(updates), {count, -1}));
  const int64_t run = builder.shape(updates)[1];
  data = builder.rank(data) == 0 ? expand(builder, data, {1, run}) : builder.reshape(data, {extent, run});
  return builder.add(graph::Scatter{extent, kind}, {data, builder.reshape(positions, {count}), updates});
}

/// Each tap of each window along one axis, where those on padding stand for the nearest that is not.
Positions taps_in_data(Builder& builder, const graph::Slide& slide, int64_t taps, int64_t extent, int64_t windows) {
  return positions_of(builder, windows * taps, [&](int64_t k) {
    const int64_t start = k / taps * slide.stride - slide.pad_before;
    const int64_t first = ceil_div(-start, slide.dilation), last = floor_div(extent - 1 - start, slide.dilation);
    return start + std::min(std::max(k % taps, first), last) * slide.dilation;
  });
}

}  // namespace

ValueId take_along(Builder& builder, ValueId data, ValueId indices, int64_t axis, Indexing indexing) {
  const int along = normalize_axis(axis, builder.rank(data)), last = builder.rank(data) - 1;
  const Shape shape = builder.shape(indices);
  check_alongside(builder.shape(data), shape, along);
  for (int k = 0; k <= last; ++k)
    if (k != along) data = slice_along(builder, data, k, 0, shape[k]);
  data = move_axis(builder, data, along, last);
  indices = move_axis(builder, indices, along, last);
  return move_axis(builder, take_indices(builder, data, indices, last, indexing, last), last, along);
}

ValueId take_points(Builder& builder, ValueId data, ValueId indices, int64_t batch_axes) {
  Shape shape = builder.shape(data);
  const int axes = axes_of_points(shape, builder.shape(indices), batch_axes);
  const auto first = shape.begin() + batch_axes;
  const Shape extents{first, first + axes};
  *first = element_count(extents);
  shape.erase(first + 1, first + axes);
  const ValueId positions = flat_positions(builder, indices, extents);
  return take_indices(builder, builder.reshape(data, shape), positions, batch_axes, Indexing::unchecked, batch_axes);
}

ValueId scatter_along(Builder& builder, ValueId data, ValueId indices, ValueId updates, int64_t axis,
                      Combination kind) {
  const Shape shape = builder.shape(data), picks = builder.shape(indices), strides = strides_of(shape);
  const int rank = builder.rank(data), along = normalize_axis(axis, rank);
  check_alongside(shape, picks, along);
  if (builder.shape(updates) != picks)
    throw refusal("the updates have the shape {}, but the indices {}", to_string(builder.shape(updates)),
                  to_string(picks));
  const auto offsets = [&](ValueId positions, int k) {
    return number_step(builder, Operation::multiply, positions, static_cast<double>(strides[k]));
  };
  ValueId flat = offsets(checked_indices(builder, indices, {shape[along]}), along);
  for (int k = 0; k < rank; ++k)
    if (k != along)
      flat = binary_step(builder, Operation::add, flat, offsets(counting(builder, DType::int32, picks[k], k, rank), k));
  return builder.reshape(scatter_rows(builder, data, element_count(shape), flat, updates, kind), shape);
}

ValueId scatter_points(Builder& builder, ValueId data, const Shape& shape, ValueId indices, ValueId updates,
                       Combination kind) {
  check_shape("", shape, builder.dtype(data));
  const Shape extents{shape.begin(), shape.begin() + axes_of_points(shape, builder.shape(indices), 0)};
  const ValueId positions = flat_positions(builder, indices, extents);
  return builder.reshape(scatter_rows(builder, data, element_count(extents), positions, updates, kind), shape);
}

/// The axes after the last in which the block is smaller make one row.
ValueId update_slice(Builder& builder, ValueId data, ValueId block, ValueId starts) {
  const Shape shape = builder.shape(data), size = builder.shape(block);
  check_alongside(shape, size, -1);
  if (builder.shape(starts) != Shape{std::ssize(shape)} || is_float(builder.dtype(starts)))
    throw refusal("there must be an integer start for each axis of {}", to_string(shape));
  int axes = builder.rank(data);
  while (axes > 0 && size[axes - 1] == shape[axes - 1]) --axes;
  if (axes == 0) return block;
  ValueId rows = builder.add_number(DType::int32, 0);
  for (int k = 0; k < axes; ++k) {
    const ValueId start =
        limited_to(builder, slice_along(builder, starts, 0, k, 1), 0, static_cast<double>(shape[k] - size[k]));
    const ValueId offsets = counting(builder, DType::int32, size[k], k, axes);
    const ValueId own = binary_step(builder, Operation::add, cast(builder, start, DType::int32), offsets);
    rows = binary_step(builder, Operation::add,
                       number_step(builder, Operation::multiply, rows, static_cast<double>(shape[k])), own);
  }
  return builder.reshape(scatter_rows(builder, data, flattened(shape, axes)[0], rows, block, {}), shape);
}

Ranking top_k(Builder& builder, ValueId data, int64_t axis, const graph::TopK& op) {
  const int along = normalize_axis(axis, builder.rank(data)), last = builder.rank(data) - 1;
  data = move_axis(builder, data, along, last);
  Shape shape = builder.shape(data);
  const ValueId rows = builder.add(op, {builder.reshape(data, flattened(shape, last))});
  shape.back() = op.count;
  const ValueId positions = builder.reshape(rows, shape),
                values = take_along(builder, data, positions, last, Indexing::unchecked);
  return {move_axis(builder, values, last, along), move_axis(builder, positions, last, along)};
}

ValueId ordered_corners(Builder& builder, ValueId boxes) {
  const int last = builder.rank(boxes) - 1;
  const ValueId a = slice_along(builder, boxes, last, 0, 2), b = slice_along(builder, boxes, last, 2, 2);
  return concat(builder,
                {binary_step(builder, Operation::minimum, a, b), binary_step(builder, Operation::maximum, a, b)}, last);
}

ValueId corners_around(Builder& builder, ValueId centres, ValueId sizes) {
  const ValueId half = scalar_step(builder, Operation::multiply, sizes, 0.5);
  return concat(
      builder,
      {binary_step(builder, Operation::subtract, centres, half), binary_step(builder, Operation::add, centres, half)},
      -1);
}

ValueId chosen_marks(Builder& builder, ValueId positions) {
  return number_step(builder, Operation::minimum, number_step(builder, Operation::add, positions, 1), 1);
}

ValueId count_marks(Builder& builder, ValueId marks) {
  const ValueId list = builder.reshape(marks, {element_count(builder.shape(marks))});
  return reduce(builder, graph::Reduction::Kind::sum, list, {0}, true);
}

std::vector<ValueId> places_of_maxima(Builder& builder, ValueId data, const Shape& taps,
                                      const std::vector<graph::Slide>& slides, const Shape& pooled) {
  const Shape shape = builder.shape(data);
  const int axes = static_cast<int>(taps.size());
  std::map<int, Positions> under;
  Shape parts{shape[0]};
  std::vector<int> order{0};
  for (int k = 0; k < axes; ++k) {
    under[k + 1] = taps_in_data(builder, slides[k], taps[k], shape[k + 1], pooled[k + 1]);
    parts.insert(parts.end(), {pooled[k + 1], taps[k]});
    order.push_back(2 * k + 1);
  }
  parts.push_back(shape.back());
  for (int k = 0; k < axes; ++k) order.push_back(2 * k + 2);
  order.push_back(2 * axes + 1);
  const ValueId windows = shuffle(builder, take(builder, data, under), parts, order, {axes + 1, axes, 1});
  const ValueId best = builder.reshape(
      reduce(builder, graph::Reduction::Kind::arg_max, windows, {1}, false, graph::Element{DType::int32}), pooled);

  std::vector<ValueId> places;
  for (int k = 0; k < axes; ++k) {
    const auto size = static_cast<double>(taps[k]);
    const ValueId outer = number_step(builder, Operation::divide, best, static_cast<double>(strides_of(taps)[k]));
    const ValueId tap = remainder_of(builder, outer, builder.add_number(DType::int32, size), Rounding::towards_zero);
    const ValueId first = number_step(builder, Operation::multiply,
                                      counting(builder, DType::int32, pooled[k + 1], k + 1, axes + 2), size);
    const Positions& table = under.at(k + 1);
    const ValueId list =
        builder.add_constant(Array::of(DType::int32, {std::ssize(table)}, {table.begin(), table.end()}));
    places.push_back(
        take_indices(builder, list, binary_step(builder, Operation::add, tap, first), 0, Indexing::unchecked));
  }
  return places;
}

}  // namespace convmill::importer
