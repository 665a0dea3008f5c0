#include "emit/stack.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill {
namespace {

using namespace ir;

/// Room to spill a counter and a limit for each loop, and an address and a vector for each access. Loops that follow
/// one another share theirs.
int64_t spill_bytes(const Block& block) {
  int64_t own = 0, deepest = 0;
  for (const Stmt& stmt : block) {
    for (const Access& access : own_accesses(stmt))
      own += access.is_view ? 8 : access.ref.buffer->memory == stack_memory ? 0 : 20;
    for (const Block* inner : blocks_of(stmt)) deepest = std::max(deepest, 8 + spill_bytes(*inner));
  }
  return own + deepest;
}

int64_t frame_bytes(const Block& block) {
  int64_t bytes = spill_bytes(block);
  visit_stmts(block, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && alloc->buffer->memory == stack_memory) bytes += round_up(alloc->buffer->bytes(), 8);
  });
  return bytes;
}

}  // namespace

int64_t stack_bound(const FrameSizes& sizes, const Kernel& kernel) {
  const bool has_floats = std::ranges::any_of(kernel.parameters, [](const Buffer& b) { return is_float(b->dtype); });
  return sizes.caller + 8 * std::ssize(kernel.parameters) + sizes.saved + frame_bytes(expand_unrolled(kernel.body)) +
         (has_floats ? sizes.float_callee : sizes.integer_callee);
}

}  // namespace convmill
