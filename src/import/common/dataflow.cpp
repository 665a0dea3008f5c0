#include "import/common/dataflow.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>

namespace convmill::importer {

std::vector<size_t> Dataflow::all_steps() const {
  std::vector<size_t> all(steps.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<size_t> Dataflow::steps_for(const Tensors& wanted) const {
  std::multimap<int64_t, size_t> makers;
  for (size_t k = 0; k < steps.size(); ++k)
    for (const int64_t output : steps[k].outputs) makers.emplace(output, k);
  std::set<size_t> needed;
  for (Tensors open = wanted; !open.empty();) {
    const auto [first, end] = makers.equal_range(open.back());
    open.pop_back();
    for (auto maker = first; maker != end; ++maker) {
      const Tensors& inputs = steps[maker->second].inputs;
      if (needed.insert(maker->second).second) open.insert(open.end(), inputs.begin(), inputs.end());
    }
    makers.erase(first, end);
  }
  return {needed.begin(), needed.end()};
}

std::vector<size_t> Dataflow::sorted(const std::vector<size_t>& chosen) const {
  std::map<int64_t, std::vector<size_t>> waiting;  // for each tensor that is yet to be made
  for (const size_t k : chosen)
    for (const int64_t output : steps[k].outputs) waiting[output];
  std::vector<size_t> missing(steps.size()), order;
  std::set<size_t> ready;
  for (const size_t k : chosen) {
    for (const int64_t input : steps[k].inputs) {
      if (!waiting.contains(input)) continue;
      waiting.at(input).push_back(k);
      ++missing[k];
    }
    if (missing[k] == 0) ready.insert(k);
  }
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (const int64_t output : steps[order.back()].outputs) {
      for (const size_t k : waiting.at(output))
        if (--missing[k] == 0) ready.insert(k);
      waiting.at(output).clear();
    }
  }
  std::ranges::copy_if(chosen, std::back_inserter(order), [&](size_t k) { return missing[k] > 0; });
  return order;
}

Dataflow::Tensors Dataflow::cut_before(const std::vector<size_t>& order, const std::function<bool(size_t)>& avoided,
                                       const Tensors& inputs, const Tensors& outputs) const {
  std::set<int64_t> varying{inputs.begin(), inputs.end()}, lost, candidates;
  Tensors cut;
  const auto keep = [&](const Tensors& tensors) {
    std::ranges::copy_if(tensors, std::back_inserter(cut),
                         [&](int64_t tensor) { return candidates.erase(tensor) > 0; });
  };
  for (const size_t k : order) {
    const Step& step = steps[k];
    const auto reads = [&](const std::set<int64_t>& tensors) {
      return std::ranges::any_of(step.inputs, [&](int64_t input) { return tensors.contains(input); });
    };
    if (avoided(k) || reads(lost)) {
      keep(step.inputs);
      lost.insert(step.outputs.begin(), step.outputs.end());
    } else if (reads(varying) && !step.takes_shapes) {
      varying.insert(step.outputs.begin(), step.outputs.end());
      candidates.insert(step.outputs.begin(), step.outputs.end());
    }
  }
  keep(outputs);
  return cut;
}

}  // namespace convmill::importer
