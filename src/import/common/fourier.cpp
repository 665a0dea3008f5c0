#include "import/common/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

/// The OHWI filter that multiplies tap t by `scale * exp(i * angle(k, t))` for output k, as real and imaginary parts.
template <class Angle>
ValueId rotations(Builder& builder, int64_t outputs, const Shape& window, int64_t parts, double scale,
                  const Angle& angle) {
  Array filter = builder.budget().allocate(DType::float32, {2 * outputs, window[0], window[1], parts});
  const int64_t taps = element_count(window);
  for (int64_t at = 0, size = filter.size(); at < size; ++at) {
    const int64_t from = at % parts, row = at / parts / taps, to = row % 2;
    const double turn = angle(row / 2, at / parts % taps);
    filter.set_real(at, scale * (from == to ? std::cos(turn) : to == 1 ? std::sin(turn) : -std::sin(turn)));
  }
  return builder.add_constant(filter);
}

/// The number of columns of the matrix in which a long transform lays out its points. The second step's weights grow
/// with it, and the first's with the square of the rows.
int64_t columns_for(int64_t length) {
  constexpr int64_t longest_direct = 64;
  const auto weights = [&](int64_t columns) { return length / columns * (length / columns) + length * columns; };
  int64_t best = 1;
  for (int64_t columns = 2; length > longest_direct && columns * columns <= length; ++columns)
    if (length % columns == 0 && weights(columns) < weights(best)) best = columns;
  return best;
}

}  // namespace

/// One step of Cooley and Tukey's, as two convolutions: short transforms down the columns, and then a group for each of
/// their frequencies, which adds up the columns.
ValueId fourier_transform(Builder& builder, ValueId data, int axis, const Fourier& transform) {
  const int64_t length = transform.length, bins = transform.bins;
  const int rank = builder.rank(data);
  check_shape("", {length}, DType::float32);
  if (rank < 2 || axis == rank - 1 || builder.shape(data).back() > 2)
    throw refusal("the data has the shape {}, but must end in a real part and perhaps an imaginary one",
                  to_string(builder.shape(data)));
  const int64_t parts = builder.shape(data).back(), extent = builder.shape(data)[axis];
  const int64_t columns = columns_for(length), rows = length / columns, per_row = ceil_div(bins, rows);
  const double unit = (transform.is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  const auto angle = [&](int64_t steps) { return unit * static_cast<double>(steps % length); };

  return in_float32(builder, data, [&](ValueId points) {
    points = slice_along(builder, pad_axis(builder, points, axis, 0, std::max<int64_t>(length - extent, 0)), axis, 0,
                         length);
    points = move_axis(builder, points, axis, rank - 2);
    Shape shape = builder.shape(points);
    const int64_t count = flattened(shape, rank - 2)[0];
    const double scale = transform.is_inverse ? 1 / static_cast<double>(length) : 1;
    ValueId result = 0;
    if (columns == 1) {
      const ValueId matrix =
          rotations(builder, bins, {1, length}, parts, scale, [&](int64_t k, int64_t t) { return angle(k * t); });
      const ValueId signals = builder.reshape(points, {count, length * parts});
      result = dense(builder, signals, {builder.reshape(matrix, {2 * bins, length * parts})});
    } else {
      const ValueId down = rotations(builder, rows, {rows, 1}, parts, scale,
                                     [&](int64_t k, int64_t t) { return angle(k * t * columns); });
      const ValueId across = rotations(builder, rows * per_row, {1, columns}, 2, 1, [&](int64_t k, int64_t t) {
        return angle((k / per_row + k % per_row * rows) * t);
      });
      result = builder.add_step(graph::Conv2d{}, {builder.reshape(points, {count, rows, columns, parts}), down});
      result =
          builder.add(graph::Conv2d{.groups = rows}, {builder.reshape(result, {1, count, columns, 2 * rows}), across});
      const Positions order = positions_of(builder, bins, [&](int64_t k) { return k % rows * per_row + k / rows; });
      result = take(builder, builder.reshape(result, {count, rows * per_row, 2}), {{1, order}});
    }
    shape[rank - 2] = bins;
    shape.back() = 2;
    return move_axis(builder, builder.reshape(result, shape), rank - 2, axis);
  });
}

}  // namespace convmill::importer
