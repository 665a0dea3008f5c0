#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

Block with_shape(Block block, const Buffer& seen, const Scope& scope) {
  for (Stmt& stmt : block) {
    std::vector<Block> bodies;
    for (Block* inner : blocks_of(stmt)) bodies.push_back(std::exchange(*inner, {}));
    stmt = map_refs({stmt}, seen->name, [&](const Ref& ref) {
      Expr offset = flat_offset(ref, scope).to_expr(scope);
      Ref moved{seen, std::vector<Expr>(seen->shape.size(), 0)};
      const auto top =
          static_cast<size_t>(std::ranges::find_if(seen->shape, [](int64_t n) { return n > 1; }) - seen->shape.begin());
      for (size_t axis = seen->shape.size(); axis-- > top; offset = offset / seen->shape[axis])
        moved.indices[axis] = axis == top ? offset : offset % seen->shape[axis];
      return moved;
    })[0];
    if (auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->name == seen->name) alloc->buffer = seen;
    const Scope inside = stmt.as<For>() != nullptr ? scope.inside(*stmt.as<For>()) : scope;
    for (size_t k = 0; k < bodies.size(); ++k) *blocks_of(stmt)[k] = with_shape(std::move(bodies[k]), seen, inside);
  }
  return block;
}

}  // namespace

Schedule& Schedule::reshape(const std::string& buffer, const Shape& shape) {
  const Applying applying{*this, "reshape", buffer, shape};
  const Buffer old = this->buffer(buffer);
  bool is_alike = element_count(shape) == element_count(old->shape);
  visit_stmts(kernel_.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    is_alike = is_alike && (alloc == nullptr || alloc->buffer->name != buffer ||
                            (alloc->buffer->shape == old->shape && alloc->buffer->dtype == old->dtype));
  });
  if (!is_alike || padding_of(kernel_.body, buffer))
    throw ScheduleError{"reshape", "{} has another size, copies that differ, or padding that is read", buffer};
  const Buffer seen = old->data ? make_constant(buffer, old->data->reshaped(shape))
                                : make_buffer(buffer, old->dtype, shape, old->memory);
  std::ranges::replace(kernel_.parameters, old, seen);
  kernel_.body = simplify(with_shape(std::move(kernel_.body), seen, {}));
  return *this;
}

}  // namespace convmill::ir
