#include <numeric>

#include "graph/graph.h"
#include "graph/reference/operators.h"
#include "graph/strided.h"

namespace convmill::graph::reference {

Array compute(const Gather& gather, const Inputs& inputs, const TensorType& /*result*/) {
  return gathered(inputs[0].array, gather.positions);
}

Array compute(const Take& /*take*/, const Inputs& inputs, const TensorType& result) {
  const int64_t rows = result.shape[1], count = result.shape[2], run = result.shape[3];
  const int64_t extent = inputs[0].type.shape[2];
  Array output{result.dtype, result.shape};
  for (int64_t at = 0, size = output.size(); at < size; ++at) {
    const int64_t row = at / run / count, index = inputs[1].array.integer(row / rows * count + at / run % count);
    const int64_t position = std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
    copy_element(inputs[0].array, (row * extent + position) * run + at % run, output, at);
  }
  return output;
}

Array compute(const Check& check, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  bool fails = false;
  for (int64_t at = 0, size = data.size(); at < size; ++at) {
    const int64_t bound = at % std::ssize(check.least);
    fails |= data.integer(at) < check.least[bound] || data.integer(at) > check.most[bound];
  }
  return tabulate(result, [&](int64_t /*at*/) { return fails; });
}

Array compute(const Concat& concat, const Inputs& inputs, const TensorType& result) {
  std::vector<Array> parts;
  for (const Tensor& input : inputs) parts.push_back(input.array);
  return concatenated(parts, concat.axis, result.shape);
}

Array compute(const Reshape& reshape, const Inputs& inputs, const TensorType& /*result*/) {
  return inputs[0].array.reshaped(reshape.shape);
}

Array compute(const Transpose& transpose, const Inputs& inputs, const TensorType& /*result*/) {
  return transposed(inputs[0].array, transpose.axes);
}

Array compute(const Pad& pad, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  const auto channel_of = channel_finder(result);
  Array output = tabulate(result, [&](int64_t at) { return stored(result, pad.value, channel_of(at)); });
  const std::vector<int64_t> strides = strides_of(result.shape);
  const int64_t first = std::inner_product(strides.begin(), strides.end(), pad.before.begin(), int64_t{0});
  for_each_offset(data.shape(), strides,
                  [&](int64_t at, int64_t offset) { output.set_real(first + offset, data.real(at)); });
  return output;
}

Array compute(const Unfold& unfold, const Inputs& inputs, const TensorType& result) {
  const Shape& data = inputs[0].type.shape;
  const int64_t pixels = data[2] * data[3], run = data[4] / unfold.groups;
  const int64_t windows = result.shape[0] * unfold.parts / data[0];
  const int64_t first = inputs.size() > 1 ? inputs[1].array.integer(0) * result.shape[0] : 0;
  Array output = zeros_of(result);
  for (int64_t at = 0, size = output.size(); at < size; ++at) {
    const int64_t pixel = at / result.shape[3], image = first + pixel / pixels;
    const int64_t tap = at / run % unfold.taps, channel = at / run / unfold.taps % unfold.groups * run + at % run;
    const int64_t slice = image % windows * unfold.slide.stride + tap * unfold.slide.dilation - unfold.slide.pad_before;
    if (slice < 0 || slice >= data[1]) continue;
    copy_element(inputs[0].array, ((image / windows * data[1] + slice) * pixels + pixel % pixels) * data[4] + channel,
                 output, at);
  }
  return output;
}

Array compute(const Scatter& scatter, const Inputs& inputs, const TensorType& result) {
  Array output{result.dtype, result.shape, broadcast(inputs[0].array, result.shape).bytes()};
  const int64_t run = result.shape[1];
  const TensorType row_type{result, {run}};
  const auto row_of = [&](const Array& rows, int64_t k) {
    return Array{result.dtype, {run}, rows.bytes().substr(k * row_type.bytes(), row_type.bytes())};
  };
  for (int64_t k = 0; k < inputs[1].array.size(); ++k) {
    const int64_t place = std::clamp<int64_t>(inputs[1].array.integer(k), 0, scatter.extent - 1);
    Array row = row_of(inputs[2].array, k);
    if (scatter.kind)
      row = compute(Binary{*scatter.kind}, {{row_of(output, place), row_type}, {row, row_type}}, row_type);
    for (int64_t at = 0; at < run; ++at) copy_element(row, at, output, place * run + at);
  }
  return output;
}

}  // namespace convmill::graph::reference
