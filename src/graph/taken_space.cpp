#include "graph/taken_space.h"

#include <algorithm>
#include <iterator>

namespace convmill::graph {
namespace {

void merge_range(std::map<int64_t, int64_t>& ranges, TakenSpace::Range range) {
  auto [start, end] = range;
  auto next = ranges.upper_bound(end);
  while (next != ranges.begin() && std::prev(next)->second >= start) {
    start = std::min(start, std::prev(next)->first);
    end = std::max(end, std::prev(next)->second);
    ranges.erase(std::prev(next));
  }
  ranges.emplace_hint(next, start, end);
}

}  // namespace

TakenSpace::TakenSpace(int64_t times) : leaves_{times}, throughout_(2 * times), starting_(2 * times) {}

std::vector<int64_t> TakenSpace::spanning_nodes(int64_t first, int64_t last) const {
  std::vector<int64_t> nodes;
  for (int64_t low = leaves_ + first, high = leaves_ + last + 1; low < high; low /= 2, high /= 2) {
    if (low % 2 == 1) nodes.push_back(low++);
    if (high % 2 == 1) nodes.push_back(--high);
  }
  return nodes;
}

void TakenSpace::take(int64_t first, int64_t last, Range range) {
  for (const int64_t node : spanning_nodes(first, last)) merge_range(throughout_[node], range);
  for (int64_t node = leaves_ + first; node > 0; node /= 2) merge_range(starting_[node], range);
}

std::vector<TakenSpace::Range> TakenSpace::during(int64_t first, int64_t last) const {
  // Whatever is taken then is either taken at the first time, or starts by the last.
  std::vector<Range> all;
  for (int64_t node = leaves_ + first; node > 0; node /= 2)
    all.insert(all.end(), throughout_[node].begin(), throughout_[node].end());
  for (const int64_t node : spanning_nodes(first + 1, last))
    all.insert(all.end(), starting_[node].begin(), starting_[node].end());
  return all;
}

}  // namespace convmill::graph
