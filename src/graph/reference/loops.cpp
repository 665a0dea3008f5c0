#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "graph/reference.h"
#include "graph/reference/operators.h"
#include "graph/strided.h"

namespace convmill::graph::reference {

Array compute(const Loop& loop, const Inputs& inputs, const TensorType& result) {
  std::vector<Array> arguments;
  for (const Tensor& input : inputs) arguments.push_back(input.array);
  std::vector<std::string> results(loop.body->outputs().size());
  for (int64_t step = 0; step < loop.steps; ++step) {
    arguments[0] = Array::of(DType::int32, {}, {static_cast<double>(step)});
    const std::vector<Array> outputs = evaluate(*loop.body, arguments);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (k < loop.carried) arguments[k + 1] = outputs[k];
      if (k >= loop.carried || step + 1 == loop.steps) results[k] += outputs[k].bytes();
    }
  }
  std::string bytes;
  for (const std::string& part : results) bytes += part;
  return {result.dtype, result.shape, bytes};
}

Array compute(const LoopResult& part, const Inputs& inputs, const TensorType& result) {
  return {result.dtype, result.shape, inputs[0].array.bytes().substr(part.offset, result.bytes())};
}

Array compute(const Copy& /*copy*/, const Inputs& inputs, const TensorType& /*result*/) { return inputs[0].array; }

Array compute(const Assign& /*assign*/, const Inputs& inputs, const TensorType& /*result*/) { return inputs[0].array; }

/// The other rows are not known here, and are zeros.
Array compute(const Stack& /*stack*/, const Inputs& inputs, const TensorType& result) {
  Array output{result.dtype, result.shape};
  const std::string_view row = inputs[0].array.bytes();
  std::ranges::copy(row, output.elements<char>().begin() + inputs[1].array.integer(0) * std::ssize(row));
  return output;
}

Array compute(const Append& append, const Inputs& inputs, const TensorType& result) {
  const int64_t added = inputs[0].type.shape[append.axis];
  std::vector<std::vector<int64_t>> kept;
  for (const int64_t extent : result.shape) {
    const int64_t first = std::ssize(kept) == append.axis ? added : 0;
    std::vector<int64_t>& positions = kept.emplace_back(extent - first);
    std::iota(positions.begin(), positions.end(), first);
  }
  return concatenated({gathered(inputs[1].array, kept), inputs[0].array}, append.axis, result.shape);
}

}  // namespace convmill::graph::reference
