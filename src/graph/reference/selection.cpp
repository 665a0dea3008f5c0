#include <algorithm>
#include <numeric>
#include <vector>

#include "graph/reference/operators.h"

namespace convmill::graph::reference {
namespace {

/// In float32, as the runtimes have it.
float overlap_of(const Array& boxes, int64_t a, int64_t b) {
  const auto corner = [&](int64_t box, int k) { return static_cast<float>(boxes.real(4 * box + k)); };
  const auto area = [&](int64_t box) { return (corner(box, 2) - corner(box, 0)) * (corner(box, 3) - corner(box, 1)); };
  const auto shared = [&](int k) {
    return std::min(corner(a, k + 2), corner(b, k + 2)) - std::max(corner(a, k), corner(b, k));
  };
  if (!(shared(0) > 0 && shared(1) > 0)) return 0;
  return shared(0) * shared(1) / (area(a) + area(b) - shared(0) * shared(1));
}

}  // namespace

Array compute(const TopK& top, const Inputs& inputs, const TensorType& result) {
  const Array& data = inputs[0].array;
  const int64_t length = data.shape()[1];
  const auto is_less = [&](int64_t a, int64_t b) {
    return is_float(data.dtype()) ? is_larger(data.real(b), data.real(a)) : data.integer(a) < data.integer(b);
  };
  Array output{result.dtype, result.shape};
  std::vector<int64_t> order(length);
  for (int64_t row = 0; row < result.shape[0]; ++row) {
    std::iota(order.begin(), order.end(), row * length);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return top.smallest ? is_less(a, b) : is_less(b, a); });
    for (int64_t k = 0; k < top.count; ++k) output.set_integer(row * top.count + k, order[k] % length);
  }
  return output;
}

Array compute(const Suppress& suppress, const Inputs& inputs, const TensorType& result) {
  const Array& scores = inputs[1].array;
  const int64_t length = scores.shape()[2];
  Array output = tabulate(result, [](int64_t /*at*/) { return -1; });
  for (int64_t row = 0; row < scores.size() / length; ++row) {
    const auto score = [&](int64_t box) { return scores.real(row * length + box); };
    const int64_t first = row / result.shape[1] * length;
    std::vector<int64_t> candidates, chosen;
    for (int64_t box = 0; box < length; ++box)
      if (score(box) >= suppress.least_score) candidates.push_back(box);
    std::ranges::stable_sort(candidates, std::greater{}, score);
    for (const int64_t box : candidates) {
      const auto hides = [&](int64_t other) {
        return overlap_of(inputs[0].array, first + other, first + box) > suppress.overlap;
      };
      if (std::ssize(chosen) == suppress.count || std::ranges::any_of(chosen, hides)) continue;
      output.set_integer(row * suppress.count + std::ssize(chosen), box);
      chosen.push_back(box);
    }
  }
  return output;
}

}  // namespace convmill::graph::reference
