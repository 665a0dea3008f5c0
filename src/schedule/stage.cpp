#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// The load in an expression that has one, and otherwise only constants.
const Load* sole_load(const Expr& expr) {
  if (const auto* read = expr.as<Load>()) return read;
  const Load* found = nullptr;
  for (const Expr& child : children(expr)) {
    if (child.as<Integer>() != nullptr || child.as<Real>() != nullptr) continue;
    if (found != nullptr) return nullptr;
    found = sole_load(child);
    if (found == nullptr) return nullptr;
  }
  return found;
}

/// Reads an element that may lie outside its buffer, since a window is only an estimate.
Expr load_anywhere(const Ref& element, const std::optional<Expr>& fill) {
  std::vector<int> axes(element.indices.size());
  std::iota(axes.begin(), axes.end(), 0);
  return load(element, axes, fill);
}

Block stage_reads(Block body, const Buffer& source, const Window& window, const Staging& into) {
  const std::vector<Var> vars = numbered(into.name, window.shape.size());
  const std::optional<Expr> fill = padding_of(body, source->name);
  Shape shape = window.shape;
  for (size_t axis = 0; axis < into.multiples.size(); ++axis) shape[axis] = round_up(shape[axis], into.multiples[axis]);
  const auto element = [&](const std::optional<Expr>& padding) {
    Expr value = load_anywhere(window.to_original(vars, source), padding);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] > window.shape[axis])
        value = select(less(vars[axis], window.shape[axis]), value, cast(source->dtype, padding.value_or(0)));
    return value;
  };
  Buffer copy;
  std::optional<Expr> staged;
  body = map_operands(std::move(body), source->name, sole_load, [&](const Expr& operand) {
    const Load& read = *sole_load(operand);
    const Expr value = map_nodes(operand, [&](const Expr& node) {
      return node.as<Load>() != nullptr ? element(read.fill ? read.fill : fill) : node;
    });
    if (staged && *staged != value) throw ScheduleError{"stage", "{} is read in two different ways", source->name};
    staged = value;
    copy = make_buffer(into.name, storage_type("stage", value, into), shape, into.memory);
    return cast(operand.dtype(), load(window.to_copy(read.ref, copy)));
  });
  Block filled = nest(vars, shape, {Store{{copy, as_indices(vars)}, cast(copy->dtype, staged.value_or(0))}});
  append(filled, std::move(body));
  return {Alloc{copy, std::move(filled)}};
}

Block stage_writes(Block body, const Buffer& source, const Window& window, const Staging& into) {
  if (into.dtype.value_or(source->dtype) != source->dtype)
    throw ScheduleError{"stage", "the loop writes {}, so its type cannot change", source->name};
  if (padding_of(body, source->name))
    throw ScheduleError{"stage", "the loop both writes {} and reads its padding", source->name};
  const std::vector<Var> vars = numbered(into.name, window.shape.size());
  const Ref original = window.to_original(vars, source);
  const Ref copy{make_buffer(into.name, source->dtype, window.shape, into.memory), as_indices(vars)};
  Expr exists = integer(DType::boolean, 1);
  for (int axis = 0; axis < std::ssize(vars); ++axis) exists = both(exists, is_inside(original, axis));

  Block all = nest(vars, window.shape, {Store{copy, load_anywhere(original, {})}});
  append(all,
         map_refs(std::move(body), source->name, [&](const Ref& ref) { return window.to_copy(ref, copy.buffer); }));
  append(all, nest(vars, window.shape, {If{exists, {Store{original, load(copy)}}}}));
  return {Alloc{copy.buffer, std::move(all)}};
}

/// The buffer of this name, which must be from outside the block, if the block uses it.
Buffer outside_buffer(const Block& block, const std::string& name) {
  visit_stmts(block, [&](const Stmt& stmt) {
    if (stmt.as<Alloc>() != nullptr && stmt.as<Alloc>()->buffer->name == name)
      throw ScheduleError{"stage", "{} is allocated inside the loop", name};
  });
  for (const Access& access : accesses(block))
    if (access.ref.buffer->name == name) return access.ref.buffer;
  return nullptr;
}

}  // namespace

Staged Schedule::stage(const std::string& buffer, const Site& site, const Staging& into) {
  const Applying applying{*this, "stage", buffer, site, into};
  require_new_buffer("stage", into.name);
  size_t rank = this->buffer(buffer)->shape.size();
  rewrite("stage", site, [&](For loop, const Scope& scope) -> Block {
    const Buffer source = outside_buffer(loop.body, buffer);
    if (!source) return {std::move(loop)};  // such as a border that is all padding
    const Window window = Window::of("stage", loop.body, source, scope.inside(loop), into.sparse_axes);
    rank = window.shape.size();
    const auto how = written_buffers(loop.body).contains(buffer) ? stage_writes : stage_reads;
    if (how == stage_writes) parallel_.clear();  // windows may overlap
    loop.body = how(std::move(loop.body), source, window, into);
    return {std::move(loop)};
  });
  return add_copy(into.name, rank);
}

}  // namespace convmill::ir
