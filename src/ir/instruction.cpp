#include "ir/instruction.h"

#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

/// The element of the viewed buffer that has these indices in the view.
Ref element_of(const View& view, const std::vector<Expr>& indices, const Scope& scope) {
  Expr offset = flat_offset(view.first, scope).to_expr(scope);
  for (size_t axis = 0; axis < indices.size(); ++axis) offset = offset + indices[axis] * view.strides[axis];
  Ref element = view.first;
  for (size_t axis = element.indices.size(); axis-- > 0;) {
    element.indices[axis] = axis == 0 ? offset : offset % element.buffer->shape[axis];
    offset = offset / element.buffer->shape[axis];
  }
  return element;
}

Block rename_buffer(Block block, const Buffer& old, const Buffer& renamed) {
  return map_refs(std::move(block), old->name, [&](const Ref& ref) { return Ref{renamed, ref.indices}; });
}

/// Marks the meaning's own names, so that they cannot be taken for the kernel's.
std::string private_name(const std::string& name) { return name + "_"; }

Block with_private_names(Block block) {
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = with_private_names(std::move(*inner));
    if (auto* loop = stmt.as<For>()) {
      const Var renamed{private_name(loop->var.name)};
      loop->body = substitute(std::move(loop->body), loop->var, renamed);
      loop->var = renamed;
    } else if (auto* alloc = stmt.as<Alloc>()) {
      const Buffer old = alloc->buffer;
      alloc->buffer = make_buffer(private_name(old->name), old->dtype, old->shape, old->memory);
      alloc->body = rename_buffer(std::move(alloc->body), old, alloc->buffer);
    }
  }
  return block;
}

/// A load's test for padding, written out, since a view's flat offsets have no axes to check.
Expr with_plain_check(const Expr& node) {
  const auto* read = node.as<Load>();
  if (read == nullptr || !read->fill) return node;
  Expr inside = integer(DType::boolean, 1);
  for (const int axis : read->checked) inside = both(inside, is_inside(read->ref, axis));
  return select(inside, load(read->ref), *read->fill);
}

}  // namespace

Operand Operand::strided(std::vector<int64_t> required) const { return {role, buffer, std::move(required), range}; }

Operand Operand::within(Interval values) const { return {role, buffer, strides, values}; }

Operand operand(Role role, std::string name, DType dtype, Shape shape, Memory memory) {
  std::vector<int64_t> strides = strides_of(shape);
  return {role, make_buffer(std::move(name), dtype, std::move(shape), memory), std::move(strides)};
}

Operand number(std::string name) { return operand(Role::in, std::move(name), DType::int32, {}); }

Block copying(const Operand& to, const Operand& from) {
  const std::vector<Var> vars = numbered("i", to.buffer->shape.size());
  return nest(vars, to.buffer->shape, {Store{{to.buffer, as_indices(vars)}, load({from.buffer, as_indices(vars)})}});
}

Call call_of(std::shared_ptr<const Instruction> instruction, std::vector<Argument> arguments) {
  return {instruction.get(), std::move(arguments), std::move(instruction)};
}

Call call_of(Instruction instruction, std::vector<Argument> arguments) {
  return call_of(std::make_shared<const Instruction>(std::move(instruction)), std::move(arguments));
}

Block meaning_of(const Call& call, const Scope& scope) {
  const std::vector<Operand>& operands = call.instruction->operands;
  Block meaning = call.instruction->meaning;
  bool has_calls = false;  // whose private names would be taken for its own
  visit_stmts(meaning, [&](const Stmt& stmt) { has_calls |= stmt.as<Call>() != nullptr; });
  Block block = map_exprs(with_private_names(has_calls ? emulate(std::move(meaning)) : std::move(meaning)),
                          [](const Expr& expr) { return map_nodes(expr, with_plain_check); });
  for (const Operand& operand : operands) {
    const BufferInfo& old = *operand.buffer;
    block = rename_buffer(std::move(block), operand.buffer, make_buffer(private_name(old.name), old.dtype, old.shape));
  }
  for (size_t k = 0; k < operands.size(); ++k) {
    const std::string name = private_name(operands[k].buffer->name);
    if (const auto* view = std::get_if<View>(&call.arguments[k])) {
      block = map_refs(std::move(block), name, [&](const Ref& ref) { return element_of(*view, ref.indices, scope); });
      continue;
    }
    const auto pass = [&](const Expr& node) {
      const bool is_operand = node.as<Load>() != nullptr && node.as<Load>()->ref.buffer->name == name;
      return is_operand ? std::get<Expr>(call.arguments[k]) : node;
    };
    block = map_exprs(std::move(block), [&](const Expr& expr) { return map_nodes(expr, pass); });
  }
  return simplify(std::move(block), scope);
}

Block emulate(Block block, const Scope& scope) {
  Block result;
  for (Stmt& stmt : block) {
    if (const auto* call = stmt.as<Call>()) {
      append(result, meaning_of(*call, scope));
      continue;
    }
    auto* loop = stmt.as<For>();
    if (loop != nullptr) loop->marks.unrolled = false;
    for (Block* inner : blocks_of(stmt))
      *inner = emulate(std::move(*inner), loop != nullptr ? scope.inside(*loop) : scope);
    if (auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->memory.is_register()) {
      const Buffer old = alloc->buffer;
      alloc->buffer = make_buffer(old->name, old->dtype, old->shape, stack_memory);
      alloc->body = rename_buffer(std::move(alloc->body), old, alloc->buffer);
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace convmill::ir
