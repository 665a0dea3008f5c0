#include "targets/cuda/memories.h"

#include "ir/simplify.h"
#include "ir/walk.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {
namespace {

using namespace ir;

Alloc own_share(const Alloc& alloc) {
  const BufferInfo& whole = *alloc.buffer;
  const bool is_a_blocks = is_shared(whole.memory) || whole.memory == tensor_memory;
  std::vector<Var> workers;
  visit_stmts(alloc.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && (is_a_blocks ? spans_cluster(loop->marks.bound_to) : !loop->marks.bound_to.empty()))
      workers.push_back(loop->var);
  });
  Shape shape = whole.shape;
  std::vector<bool> is_dealt(shape.size());
  const size_t axes = is_a_blocks ? std::min<size_t>(shape.size(), 1) : shape.size();
  for (const Access& access : accesses(alloc.body))
    for (size_t axis = 0; access.ref.buffer->name == whole.name && axis < axes; ++axis)
      if (const Expr& index = access.ref.indices[axis];
          uses_any(index, workers) && (!is_a_blocks || index.as<Var>() != nullptr))
        is_dealt[axis] = true, shape[axis] = 1;
  const Block body = with_operand(alloc.body, "block", [&](const Call& call) -> Argument {
    const Ref& target = std::get<View>(call.arguments[0]).first;
    return target.buffer->name == whole.name ? target.indices[0] : std::get<Expr>(call.arguments[2]);
  });
  const Buffer share =
      make_buffer(whole.name, whole.dtype, shape, whole.memory == thread_memory ? stack_memory : whole.memory);
  return {share, map_refs(body, whole.name, [&](Ref ref) {
            for (size_t axis = 0; axis < shape.size(); ++axis)
              if (is_dealt[axis]) ref.indices[axis] = 0;
            return Ref{share, ref.indices};
          })};
}

/// Bits 7 and up of a byte's offset choose how the 16-byte pieces of its row are permuted. The part of the offset that
/// is whole periods of that pattern stays outside, where the assembler can fold it.
Expr swizzled(const Ref& ref, const BufferInfo& buffer, const Scope& scope) {
  Linear offset;  // unlike a flat offset it keeps its remainders, and so its bounds
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis)
    offset.add(Linear::of(ref.indices[axis]), strides_of(buffer.shape)[axis]);
  const int64_t size = size_of(buffer.dtype), span = buffer.memory.swizzle, period = 8 * span / size;
  if (span == 0) return offset.to_expr(scope);
  Linear periods = offset.take([&](const Linear::Term& term) { return term.factor % period == 0; });
  periods.constant = floor_div(offset.constant, period) * period;
  offset.constant -= periods.constant;
  const Expr rest = offset.to_expr(scope);
  return simplify(periods.to_expr(scope) + apply(Op::exclusive_or, {rest, rest / (128 / size) % (span / widest_move) *
                                                                              (widest_move / size)}),
                  scope);
}

void flatten(Block& block, const BufferInfo& old, const Buffer& flat, const Scope& scope) {
  for (Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    if (blocks_of(stmt).empty())
      stmt = map_refs({stmt}, old.name, [&](const Ref& ref) { return Ref{flat, {swizzled(ref, old, scope)}}; })[0];
    for (Block* inner : blocks_of(stmt)) flatten(*inner, old, flat, loop != nullptr ? scope.inside(*loop) : scope);
  }
}

void change_calls(Block& block, const std::function<void(Call&)>& change) {
  for (Stmt& stmt : block) {
    if (auto* call = stmt.as<Call>()) change(*call);
    for (Block* inner : blocks_of(stmt)) change_calls(*inner, change);
  }
}

}  // namespace

Block dealt_out(Block block) {
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = dealt_out(std::move(*inner));
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->memory != stack_memory)
      stmt = own_share(*alloc);
  }
  return block;
}

Block with_shared(const Buffer& buffer, Block block, const Scope& scope) {
  const Buffer flat = make_buffer(buffer->name, buffer->dtype, {element_count(buffer->shape)}, arena_memory);
  flatten(block, *buffer, flat, scope);
  return {Alloc{flat, std::move(block)}};
}

Block in_tensor_memory(const Buffer& buffer, const Expr& base, Block block) {
  constexpr int64_t lane_step = 1 << 16;
  const int64_t columns = element_count(buffer->shape) / buffer->shape[0] / tensor_lanes;
  change_calls(block, [&](Call& call) {
    for (Argument& argument : call.arguments) {
      const auto* view = std::get_if<View>(&argument);
      if (view == nullptr || view->first.buffer->name != buffer->name) continue;
      const std::vector<Expr>& at = view->first.indices;
      Expr offset = 0;
      for (size_t axis = 1; axis < at.size(); ++axis) offset = offset * buffer->shape[axis] + at[axis];
      argument = base + at.front() * columns + (offset / columns * lane_step + offset % columns);
    }
  });
  return block;
}

Block with_operand(Block block, const std::string& name, const std::function<Argument(const Call&)>& make) {
  change_calls(block, [&](Call& call) {
    for (size_t k = 0; k < call.arguments.size(); ++k)
      if (call.instruction->operands[k].buffer->name == name) call.arguments[k] = make(call);
  });
  return block;
}

}  // namespace convmill::cuda
