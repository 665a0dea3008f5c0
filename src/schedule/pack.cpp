#include <algorithm>
#include <ranges>

#include "ir/interpret.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/window.h"

namespace convmill::ir {
namespace {

/// The loops, without their bodies, around the one statement that reads `buffer`.
std::vector<For> loops_around(const Block& block, const std::string& buffer) {
  const auto reads = [&](const Stmt& stmt) { return touches({stmt}, buffer); };
  if (std::ranges::count_if(block, reads) != 1)
    throw ScheduleError{"pack", "{} is not read in exactly one place", buffer};
  const Stmt& stmt = *std::ranges::find_if(block, reads);
  if (const auto* alloc = stmt.as<Alloc>()) return loops_around(alloc->body, buffer);
  if (stmt.as<If>() != nullptr || stmt.as<Call>() != nullptr)
    throw ScheduleError{"pack", "{} is read under a condition or by an instruction", buffer};
  const auto* loop = stmt.as<For>();
  if (loop == nullptr) return {};
  std::vector<For> loops = loops_around(loop->body, buffer);
  loops.insert(loops.begin(), For{loop->var, loop->extent});
  return loops;
}

/// The loops that write `value` to every element of `packed` that the kernel will read, and the buffer's shape.
std::pair<Block, Shape> packing_loops(const std::vector<For>& loops, const std::vector<Var>& order, const Store& step) {
  Scope scope;
  for (const For& loop : loops) scope = scope.inside(loop);
  Shape shape;
  for (const Var& var : order) {
    if (scope.depth_of(var) == 0)
      throw ScheduleError{"pack", "{} is not read inside {}", to_string(step.value), var.name};
    shape.push_back(scope.bounds(var).high + 1);
  }
  Block body{step};
  std::vector<Expr> needed{step.value};
  for (const For& loop : std::views::reverse(loops)) {
    if (std::ranges::count(order, loop.var) > 0) {
      const Var own{step.target.buffer->name + "_" + loop.var.name};
      body = {For{own, loop.extent, substitute(std::move(body), loop.var, own)}};
      needed.push_back(loop.extent);
    } else if (std::ranges::any_of(needed, [&](const Expr& expr) { return uses(expr, loop.var); })) {
      throw ScheduleError{"pack", "{} also depends on {}", to_string(step.value), loop.var.name};
    }
  }
  return {body, shape};
}

}  // namespace

Schedule& Schedule::pack(const std::string& buffer, const std::vector<Var>& order, const Staging& into,
                         int64_t least_run) {
  const Applying applying{*this, "pack", buffer, order, into};
  require_new_buffer("pack", into.name);
  require_loops("pack", order);
  const Buffer source = this->buffer(buffer);
  if (source->memory != main_memory || written_buffers(kernel_.body).contains(buffer))
    throw ScheduleError{"pack", "the kernel itself writes {}", buffer};
  const std::vector<For> loops = loops_around(kernel_.body, buffer);

  // The operand is the largest expression that reads nothing else, bar constant tables of lower rank.
  const auto is_operand = [&](const Expr& expr) {
    return !any_node(expr, [&](const Expr& node) {
      const BufferInfo* read = node.as<Load>() != nullptr ? node.as<Load>()->ref.buffer.get() : nullptr;
      return read != nullptr && read->name != buffer && (!read->data || read->shape.size() >= source->shape.size());
    });
  };
  std::vector<Expr> operands;
  map_operands(kernel_.body, buffer, is_operand, [&](const Expr& operand) { return operands.emplace_back(operand); });
  if (operands.size() != 1) throw ScheduleError{"pack", "{} is not read in exactly one place", buffer};
  const DType dtype = storage_type("pack", operands[0], into);

  const Store step{{make_buffer(into.name, dtype, {}), as_indices(order)}, cast(dtype, operands[0])};
  auto [packing, shape] = packing_loops(loops, order, step);
  if (!shape.empty()) shape.back() = std::max(shape.back(), least_run);
  Buffer packed = make_buffer(into.name, dtype, shape, into.memory);
  packing = simplify(map_refs(std::move(packing), into.name, [&](const Ref& ref) { return Ref{packed, ref.indices}; }));
  if (source->data) {
    const Array elements{dtype, shape};
    interpret(packing, {{into.name, elements}});
    packed = make_constant(into.name, elements);
    *std::ranges::find(kernel_.parameters, buffer, &BufferInfo::name) = packed;
  }
  Block body = simplify(map_operands(kernel_.body, buffer, is_operand, [&](const Expr& operand) {
    return cast(operand.dtype(), load({packed, as_indices(order)}));
  }));
  append(packing, body);
  kernel_.body = source->data ? std::move(body) : Block{Alloc{packed, std::move(packing)}};
  names_.add(kernel_);
  return *this;
}

}  // namespace convmill::ir
