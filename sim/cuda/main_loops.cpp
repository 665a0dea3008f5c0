#include "cuda/main_loops.h"

#include <algorithm>
#include <map>

namespace cudasim {
namespace {

/// The lines of each natural loop.
std::vector<std::vector<int>> loops_of(const std::vector<Line>& lines) {
  std::vector<std::vector<int>> successors(lines.size()), predecessors(lines.size()), loops;
  for (int at = 0; at < std::ssize(lines); ++at) {
    if (lines[at].flow == Flow::branch) successors[at].push_back(lines[at].target);
    if (lines[at].flow == Flow::next || !lines[at].guard.empty()) successors[at].push_back(at + 1);
  }
  enum class Visit : uint8_t { none, open, done };
  std::vector<Visit> visits(lines.size());
  std::map<int, std::vector<int>> latches;
  for (std::vector<int> path{0}; !path.empty();) {
    const int at = path.back();
    visits[at] = successors[at].empty() ? Visit::done : Visit::open;
    if (successors[at].empty()) {
      path.pop_back();
      continue;
    }
    const int next = successors[at].back();
    successors[at].pop_back();
    predecessors[next].push_back(at);
    if (visits[next] == Visit::open) latches[next].push_back(at);
    if (visits[next] == Visit::none) path.push_back(next);
  }
  for (auto& [header, waiting] : latches) {
    std::vector<bool> is_inside(lines.size());
    is_inside[header] = true;
    std::vector<int>& loop = loops.emplace_back(1, header);
    while (!waiting.empty()) {
      const int at = waiting.back();
      waiting.pop_back();
      if (is_inside[at]) continue;
      is_inside[at] = true;
      loop.push_back(at);
      waiting.insert(waiting.end(), predecessors[at].begin(), predecessors[at].end());
    }
  }
  return loops;
}

}  // namespace

void mark_main_loops(std::vector<Line>& lines) {
  const auto multiplies = [&](int at) {
    const std::vector<std::string_view>& words = lines[at].source->words;
    return std::ranges::any_of(words, [](std::string_view word) { return word == "mma" || word == "mma_async"; });
  };
  std::vector<std::vector<int>> loops = loops_of(lines);
  std::ranges::sort(loops, {}, &std::vector<int>::size);
  for (const std::vector<int>& loop : loops) {
    const bool holds_main_loop = std::ranges::any_of(loop, [&](int at) { return lines[at].is_in_main_loop; });
    if (holds_main_loop || std::ranges::none_of(loop, multiplies)) continue;
    for (const int at : loop) lines[at].is_in_main_loop = true;
  }
}

}  // namespace cudasim
