#include "schedule/names.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/walk.h"
#include "support/error.h"

namespace convmill::ir {

void Names::add(const Block& block) {
  visit_stmts(block, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) add(loop->var);
    if (const auto* alloc = stmt.as<Alloc>()) add_buffer(alloc->buffer->name);
  });
}

void Names::add(const Kernel& kernel) {
  add(kernel.body);
  for (const Buffer& parameter : kernel.parameters) add_buffer(parameter->name);
}

void Names::require_loop(std::string_view primitive, const Var& loop) const {
  if (!loops_.contains(loop.name))
    throw InternalError{"{}: there is no loop {}; the loops are {}", primitive, loop.name, fmt::join(loops_, ", ")};
}

void Names::require_buffer(std::string_view primitive, const std::string& buffer) const {
  if (!buffers_.contains(buffer))
    throw InternalError{"{}: there is no buffer {}; the buffers are {}", primitive, buffer, fmt::join(buffers_, ", ")};
}

void Names::require_buffer_prefix(std::string_view primitive, std::string_view prefix) const {
  if (std::ranges::none_of(buffers_, [&](const std::string& name) { return name.starts_with(prefix); }))
    throw InternalError{"{}: no buffer starts with {}; the buffers are {}", primitive, prefix,
                        fmt::join(buffers_, ", ")};
}

}  // namespace convmill::ir
