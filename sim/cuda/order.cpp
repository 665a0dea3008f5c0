#include "cuda/order.h"

#include <ranges>

namespace cudasim {

Time Groups::wait(uint32_t lanes, int64_t pending) {
  const uint32_t lane = lanes & (0 - lanes);
  Time complete = 0;
  for (Group& group : std::views::reverse(committed_)) {
    if ((group.lanes & lane) == 0 || pending-- > 0) continue;
    complete = std::max(complete, group.time);
    group.lanes &= ~lanes;
  }
  std::erase_if(committed_, [](const Group& group) { return group.lanes == 0; });
  return complete;
}

}  // namespace cudasim
