#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/fixed_point.h"
#include "graph/reference/operators.h"
#include "graph/strided.h"

namespace convmill::graph::reference {
namespace {

std::vector<double> float_softmax(std::vector<double> row, double beta) {
  const double largest = std::ranges::max(row);
  for (double& value : row) value = std::exp(beta * (value - largest));
  const double sum = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& value : row) value /= sum;
  return row;
}

/// The sums over the axes that the result lacks, divided by `count`.
Array divided_sums(const Tensor& data, int64_t count, const TensorType& result) {
  std::vector<double> sums(element_count(result.shape));
  for_each_offset(data.type.shape, broadcast_strides(result.shape),
                  [&](int64_t at, int64_t offset) { sums[offset] += data.centred(at); });
  if (result.is_unscaled_integer())
    return tabulate(result, [&](int64_t at) { return wrap_to(result.dtype, std::llround(sums[at]) / count); });
  if (!result.quantization) return tabulate(result, [&](int64_t at) { return sums[at] / static_cast<double>(count); });
  const Multiplier multiplier = Multiplier{double{data.type.scale()} / result.scale()}.divided_by(count);
  return tabulate(result, [&](int64_t at) { return saturated(result, multiplier.rescale(std::llround(sums[at]))); });
}

}  // namespace

Array compute(const Softmax& softmax, const Inputs& inputs, const TensorType& result) {
  const Tensor& data = inputs[0];
  const std::vector<int64_t> strides = strides_of(result.shape);
  const int64_t length = result.shape[softmax.axis], stride = strides[softmax.axis];
  Shape rows = result.shape;
  rows[softmax.axis] = 1;
  Array output{result.dtype, result.shape};
  for_each_offset(rows, strides, [&](int64_t /*at*/, int64_t first) {
    if (result.quantization) {
      std::vector<int64_t> row(length);
      for (int64_t k = 0; k < length; ++k) row[k] = data.steps(first + k * stride);
      const double step = double{softmax.beta} * data.type.scale();
      row = data.type.dtype == DType::int16 ? fixed_point_softmax16(row, step)
                                            : fixed_point_softmax(row, step, result.dtype == DType::int16 ? 16 : 8);
      for (int64_t k = 0; k < length; ++k) output.set_integer(first + k * stride, saturated(result, row[k]));
    } else {
      std::vector<double> row(length);
      for (int64_t k = 0; k < length; ++k) row[k] = data.array.real(first + k * stride);
      row = float_softmax(std::move(row), softmax.beta);
      for (int64_t k = 0; k < length; ++k) output.set_real(first + k * stride, row[k]);
    }
  });
  return output;
}

Array compute(const Normalize& /*normalize*/, const Inputs& inputs, const TensorType& result) {
  Array output{result.dtype, result.shape};
  const int64_t length = result.shape.back();
  std::vector<int64_t> row(length);
  for (int64_t first = 0, count = output.size(); first < count; first += length) {
    for (int64_t k = 0; k < length; ++k) row[k] = inputs[0].steps(first + k);
    row = fixed_point_normalized(std::move(row), result.dtype == DType::uint8);
    for (int64_t k = 0; k < length; ++k) output.set_integer(first + k, saturated(result, row[k]));
  }
  return output;
}

Array compute(const Mean& /*mean*/, const Inputs& inputs, const TensorType& result) {
  return divided_sums(inputs[0], inputs[0].array.size() / element_count(result.shape), result);
}

Array compute(const Reduction& reduction, const Inputs& inputs, const TensorType& result) {
  if (reduction.kind == Reduction::Kind::sum) return divided_sums(inputs[0], 1, result);
  const Array& data = inputs[0].array;
  std::vector<int64_t> best(element_count(result.shape), -1);
  for_each_offset(data.shape(), broadcast_strides(result.shape), [&](int64_t at, int64_t offset) {
    if (best[offset] < 0 || is_larger(data.real(at), data.real(best[offset]))) best[offset] = at;
  });
  if (reduction.kind == Reduction::Kind::max) return tabulate(result, [&](int64_t at) { return data.real(best[at]); });
  const int64_t stride = strides_of(data.shape())[reduction.axes[0]], extent = data.shape()[reduction.axes[0]];
  return tabulate(result, [&](int64_t at) { return best[at] / stride % extent; });
}

}  // namespace convmill::graph::reference
