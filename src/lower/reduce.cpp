#include "lower/reduce.h"

#include <bit>
#include <cmath>

#include "lower/quantized.h"

namespace convmill {
namespace {

using namespace ir;

/// How many of a window's taps count in an average: those in the image, and perhaps those in its padding.
Expr counted_taps(const graph::Slide& slide, int64_t taps, int64_t extent, bool count_padding, const Expr& output) {
  const int64_t low = count_padding ? -slide.pad_before : 0, end = extent + (count_padding ? slide.pad_after : 0);
  const auto first_from = [&](int64_t bound) {
    return (bound - position(slide, output, 0) + (slide.dilation - 1)) / slide.dilation;
  };
  return max(min(taps, first_from(end)) - max(0, first_from(low)), 0);
}

/// Ties go away from zero.
Expr rounded_quotient(const Expr& sum, const Expr& count) {
  return select(less(sum, 0), 0 - (count / 2 - sum) / count, (sum + count / 2) / count);
}

Expr least_of(DType dtype) { return is_float(dtype) ? real(dtype, -INFINITY) : integer(dtype, lowest(dtype)); }

/// The loops of a layer that reduces whole axes: `i` over the result, and `r` over `extents` inside them.
struct Sweep {
  Sweep(KernelBuilder& builder, const std::vector<int>& axes)
      : i{numbered("i", builder.result_type().shape.size())},
        r{numbered("r", axes.size())},
        element{builder.data(), as_indices(i)} {
    for (const int axis : axes) {
      element.indices[axis] = r[extents.size()];
      extents.push_back(builder.input_type(0).shape[axis]);
    }
  }

  /// Starts `sum`, runs `step` for each element, and stores `result`.
  Block around(KernelBuilder& builder, const Ref& sum, const Expr& start, Stmt step, const Expr& result) const {
    return nest(i, builder.result_type().shape,
                with_sum(sum, start, nest(r, extents, {std::move(step)}), builder.store(as_indices(i), result)));
  }

  std::vector<Var> i, r;
  Ref element;
  Shape extents;
};

Block divided_sum(KernelBuilder& builder, const Sweep& sweep, int64_t count) {
  const graph::TensorType& type = builder.input_type(0);
  const Expr stored = load(sweep.element);
  const Expr term = is_float(type.dtype) || type.quantization ? unpack(stored, type) : cast(DType::int64, stored);
  const Ref sum = scalar("sum", term.dtype());
  return sweep.around(builder, sum, 0, Reduce{Op::add, sum, term}, mean_of_sum(builder, load(sum), count));
}

}  // namespace

Expr mean_of_sum(const KernelBuilder& builder, const Expr& sum, int64_t count) {
  const graph::TensorType &type = builder.input_type(0), &result_type = builder.result_type();
  if (is_float(type.dtype)) return repack(count == 1 ? sum : sum / count, result_type);
  if (!type.quantization) return cast(type.dtype, truncated_quotient(sum, count));
  const Multiplier ratio = Multiplier::of(static_cast<double>(type.scale()) / result_type.scale());
  const int bits = std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(count))) - 1, 31 + ratio.exponent);
  return repack(rescale(sum, {(ratio.fraction << bits) / count, ratio.exponent - bits}), result_type);
}

Expr pool_average(const KernelBuilder& builder, const graph::Pool2d& op, const Expr& sum, const Expr& y,
                  const Expr& x) {
  const graph::TensorType& type = builder.input_type(0);
  const auto count = [&](bool with_padding) {
    return counted_taps(op.rows, op.height, type.shape[1], with_padding, y) *
           counted_taps(op.columns, op.width, type.shape[2], with_padding, x);
  };
  const Expr divisor = max(count(op.count_padding), 1);
  if (is_float(type.dtype)) return cast(type.dtype, sum / cast(sum.dtype(), divisor));
  if (!type.quantization) return cast(type.dtype, truncated_quotient(sum, cast(sum.dtype(), divisor)));
  return cast(type.dtype,
              rounded_quotient(sum + (count(op.count_padding) - count(false)) * type.zero_point(), divisor));
}

Block lower_pool(KernelBuilder& builder, const graph::Pool2d& op) {
  const graph::TensorType& type = builder.input_type(0);
  const std::vector<Var> i = numbered("i", 4), r = numbered("r", 2);
  const Ref element{builder.data(), {i[0], position(op.rows, i[1], r[0]), position(op.columns, i[2], r[1]), i[3]}};
  const bool is_max = op.kind == graph::Pool2d::Kind::max;
  const DType sum_type = is_float(type.dtype)          ? DType::float32
                         : is_max || type.quantization ? DType::int32
                                                       : DType::int64;
  const Ref sum = scalar("sum", sum_type);
  const Expr neutral = is_max ? least_of(type.dtype) : constant(type.dtype, 0);

  const Expr result = is_max ? cast(type.dtype, load(sum)) : pool_average(builder, op, load(sum), i[1], i[2]);
  Block steps = nest(r, {op.height, op.width},
                     {Reduce{is_max ? Op::max : Op::add, sum, cast(sum_type, load(element, {1, 2}, neutral))}});
  return nest(i, builder.result_type().shape,
              with_sum(sum, neutral, std::move(steps), builder.store(as_indices(i), result)));
}

Block lower_mean(KernelBuilder& builder, const graph::Mean& op) {
  const Sweep sweep{builder, op.axes};
  return divided_sum(builder, sweep, element_count(sweep.extents));
}

Block lower_reduction(KernelBuilder& builder, const graph::Reduction& op) {
  const Sweep sweep{builder, op.axes};
  if (op.kind == graph::Reduction::Kind::sum) return divided_sum(builder, sweep, 1);
  const DType dtype = builder.input_type(0).dtype;
  const Ref largest = scalar("sum", working_type(dtype));
  const Expr value = cast(largest.buffer->dtype, load(sweep.element));
  if (op.kind == graph::Reduction::Kind::max)
    return sweep.around(builder, largest, least_of(dtype), Reduce{Op::max, largest, value}, cast(dtype, load(largest)));

  const Ref best = scalar("best", DType::int32);
  // The first NaN counts as the largest.
  const Expr is_larger = is_float(dtype) ? select(less_equal(value, load(largest)), integer(DType::boolean, 0),
                                                  less_equal(load(largest), load(largest)))
                                         : less(load(largest), value);
  const For search{sweep.r[0], sweep.extents[0], {If{is_larger, {Store{largest, value}, Store{best, sweep.r[0]}}}}};
  const Store found = builder.store(as_indices(sweep.i), cast(builder.result_type().dtype, load(best)));
  return nest(sweep.i, builder.result_type().shape,
              with_sum(largest, substitute(value, sweep.r[0], 0), {}, with_sum(best, 0, {search}, found).front()));
}

}  // namespace convmill
