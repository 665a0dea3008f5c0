#include "schedule/unify.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/copy.h"
#include "schedule/known.h"

namespace convmill::ir {
namespace {

bool reads_registers(const Expr& expr) {
  return any_node(expr, [](const Expr& node) {
    return node.as<Load>() != nullptr && node.as<Load>()->ref.buffer->memory.is_register();
  });
}

bool lies_within(const Expr& value, Interval range, const Scope& scope) {
  if (range.contains(scope.bounds(value))) return true;
  const auto* read = value.as<Load>();
  if (read == nullptr || read->fill || !read->ref.buffer->data) return false;
  const Array& constant = *read->ref.buffer->data;
  for (int64_t at = 0, size = constant.size(); at < size; ++at)
    if (constant.integer(at) < range.low || constant.integer(at) > range.high) return false;
  return true;
}

/// Walks a meaning (`wanted`) and a loop nest (`found`) side by side.
class Unifier {
 public:
  Unifier(const Instruction& instruction, Scope scope, bool leaves_values, const ByValue* by_value = nullptr)
      : operands_{instruction.operands},
        scope_{std::move(scope)},
        leaves_values_{leaves_values},
        by_value_{by_value},
        arguments_(operands_.size()) {
    for (size_t k = 0; k < operands_.size(); ++k)
      if (is_table(operands_[k].buffer)) arguments_[k] = View{*by_value_->table, operands_[k].strides};
  }

  Match run(const Block& meaning, const For& loop) {
    const For* outer = meaning.size() == 1 ? meaning[0].as<For>() : nullptr;
    if (outer == nullptr) return {{}, "its meaning is not a loop"};
    if (!match(*outer, loop)) return {{}, mismatch_};
    Match result;
    for (const std::optional<Argument>& argument : arguments_) result.arguments.push_back(argument.value_or(Expr{0}));
    return operands_are_apart(result.arguments) ? result : Match{{}, mismatch_};
  }

 private:
  template <class... Args>
  bool fail(fmt::format_string<Args...> reason, Args&&... args) {
    mismatch_ = fmt::format(reason, std::forward<Args>(args)...);
    return false;
  }

  bool match(const Block& wanted, const Block& found) {
    if (wanted.size() != found.size())
      return fail("it has {} statements where the loop has {}", wanted.size(), found.size());
    const auto match_kinds = [&](const auto& a, const auto& b) {
      if constexpr (std::same_as<decltype(a), decltype(b)>)
        return match(a, b);
      else
        return fail("it has another kind of statement");
    };
    return std::ranges::equal(wanted, found,
                              [&](const Stmt& a, const Stmt& b) { return std::visit(match_kinds, a.kind, b.kind); });
  }

  bool match(const For& wanted, const For& found) {
    if (has_load(wanted.extent) && !match(wanted.extent, found.extent)) return false;
    if (!has_load(wanted.extent) && wanted.extent != found.extent)
      return fail("it runs {} times where {} runs {} times", to_string(wanted.extent), found.var.name,
                  to_string(found.extent));
    own_vars_.push_back(wanted.var);
    loops_.push_back(found.var);
    scope_ = scope_.inside(found);
    return match(wanted.body, found.body);
  }

  bool match(const If& wanted, const If& found) {
    return match(wanted.condition, found.condition) && match(wanted.body, found.body) &&
           match(wanted.otherwise, found.otherwise);
  }

  bool match(const Store& wanted, const Store& found) {
    return match(wanted.target, found.target) && match(wanted.value, found.value);
  }

  bool match(const Reduce& wanted, const Reduce& found) {
    if (wanted.op != found.op)
      return fail("it reduces by '{}', not '{}'", info_of(wanted.op).spelling, info_of(found.op).spelling);
    return match(wanted.target, found.target) && match(wanted.value, found.value);
  }

  bool match(const Alloc& wanted, const Alloc& found) {
    if (wanted.buffer->dtype != found.buffer->dtype || wanted.buffer->shape != found.buffer->shape)
      return fail("its {} is not like {}", wanted.buffer->name, found.buffer->name);
    locals_[wanted.buffer->name] = found.buffer;
    return match(wanted.body, found.body);
  }

  bool match(const Call&, const Call&) { return fail("a meaning may not call"); }

  bool match(const Expr& wanted, const Expr& found) {
    if (wanted.dtype() != found.dtype())
      return fail("it takes {} where the loop has {}", name_of(wanted.dtype()), name_of(found.dtype()));
    if (const std::optional<Expr> known = by_value_ != nullptr && is_known(found) ? decoded(wanted) : std::nullopt)
      return agree(*known, found);
    if (by_value_ != nullptr && as_op(wanted, Op::select) != nullptr) return match_copied(children(wanted), found);
    if (const auto* read = wanted.as<Load>()) {
      if (locals_.contains(read->ref.buffer->name)) return match_local(read->ref, found);
      return read->checked.empty() ? match_operand(read->ref, found) : match_padded(*read, found);
    }
    const auto *a = wanted.as<Apply>(), *b = found.as<Apply>();
    if (a == nullptr || b == nullptr || a->op != b->op) {
      const bool is_same_index = !has_load(wanted) && simplify(in_loops(wanted), scope_) == found;
      return is_same_index || fail("it computes {} where the loop has {}", to_string(wanted), to_string(found));
    }
    const auto before = arguments_;
    if (std::ranges::equal(a->args, b->args, [&](const Expr& x, const Expr& y) { return match(x, y); })) return true;
    if (a->op != Op::add && a->op != Op::multiply) return false;
    const std::string first_reason = mismatch_;
    arguments_ = before;
    return (match(a->args[0], b->args[1]) && match(a->args[1], b->args[0])) || fail("{}", first_reason);
  }

  bool is_table(const Buffer& operand) const {
    return by_value_ != nullptr && by_value_->table && operand->name == "table";
  }

  /// Part of the meaning in the terms of the loops, if it reads nothing but the table.
  std::optional<Expr> decoded(const Expr& wanted) const {
    if (any_node(wanted, [&](const Expr& node) { return node.as<Load>() && !is_table(node.as<Load>()->ref.buffer); }))
      return {};
    return map_nodes(in_loops(wanted), [&](const Expr& node) {
      if (node.as<Load>() == nullptr) return node;
      Ref element = *by_value_->table;
      element.indices.back() = flat_offset(node.as<Load>()->ref, scope_).to_expr(scope_);
      return load(element);
    });
  }

  bool agree(const Expr& wanted, const Expr& found) {
    std::string claim = to_string(wanted) + " = " + to_string(found);
    for (const Var& var : vars_in(less(wanted, found), scope_)) claim += fmt::format(", {}", scope_.bounds(var).high);
    if (wanted == found || by_value_->proven.contains(claim)) return true;
    if (is_float(wanted.dtype()) || !always_equal(wanted, found, scope_))
      return fail("it has {} where the loop has {}", to_string(wanted), to_string(found));
    by_value_->proven.insert(std::move(claim));
    return true;
  }

  /// `wanted` is a condition, an element and the padding.
  bool match_copied(std::span<const Expr> wanted, const Expr& found) {
    const std::optional<Copied> copied = Copied::of(found, scope_);
    const std::optional<Expr> condition = decoded(wanted[0]);
    if (!copied || !condition || wanted[1].as<Load>() == nullptr || !is_known(all_of(copied->conditions)))
      return fail("it copies where the loop computes {}", to_string(found));
    return agree(*condition, all_of(copied->conditions)) &&
           (copied->conditions.empty() || match(wanted[2], copied->fill.value())) &&
           match(wanted[1], load(copied->source));
  }

  bool match_local(const Ref& wanted, const Expr& found) {
    const Expr same = simplify(in_loops(load({locals_.at(wanted.buffer->name), wanted.indices})), scope_);
    return same == found || fail("it uses {} where the loop has {}", to_string(same), to_string(found));
  }

  /// Solves for the start of the window on each checked axis. The view then starts at 0 on those.
  bool match_padded(const Load& wanted, const Expr& found) {
    const auto* read = found.as<Load>();
    const std::string& name = wanted.ref.buffer->name;
    if (read == nullptr) return fail("it reads {} where the loop computes {}", name, to_string(found));
    if (read->fill && (read->fill != wanted.fill || !std::ranges::includes(wanted.checked, read->checked)))
      return fail("{} is not padded as the operand {} is", to_string(found), name);
    const Shape &formal = wanted.ref.buffer->shape, &actual = read->ref.buffer->shape;
    Ref own = wanted.ref, other = read->ref;
    for (const int axis : wanted.checked) {
      if (actual.size() != formal.size() || actual[axis] != formal[axis] ||
          strides_of(actual)[axis] != operands_[index_of(own)].strides[axis])
        return fail("{} and the operand {} differ on axis {}", other.buffer->name, name, axis);
      Linear moving = Linear::of(std::exchange(own.indices[axis], 0));
      const Expr start = moving.take([](const Linear::Term& term) { return has_load(term.atom); }).to_expr(scope_);
      if (!match(start, simplify(std::exchange(other.indices[axis], 0) - in_loops(moving.to_expr({})), scope_)))
        return false;
    }
    return match(own, other);
  }

  bool match_operand(const Ref& wanted, const Expr& found) {
    const Operand& operand = operands_[index_of(wanted)];
    const std::string& name = operand.buffer->name;
    if (operand.range && !lies_within(found, *operand.range, scope_))
      return fail("{} must lie in [{}, {}]", name, operand.range->low, operand.range->high);
    if (operand.is_scalar()) {
      const auto is_read = [&](const auto& local) { return touches({If{found}}, local.second->name); };
      if (uses_any(found, loops_) || reads_registers(found) || std::ranges::any_of(locals_, is_read))
        return fail("{} is a scalar, and {} is not", name, to_string(found));
      return bind(wanted, found);
    }
    const auto* read = found.as<Load>();
    const bool is_register_input = operand.role == Role::in && operand.buffer->memory.is_register();
    const bool is_in_place = read != nullptr && read->ref.buffer->memory == operand.buffer->memory;
    if (leaves_values_ && is_register_input && !is_in_place && loops_.size() == 1 &&
        wanted.indices == as_indices(own_vars_))
      return bind(wanted, found);
    if (read == nullptr) return fail("it reads {} where the loop computes {}", name, to_string(found));
    return read->checked.empty() ? match(wanted, read->ref) : fail("{} may lie in the padding", to_string(read->ref));
  }

  bool match(const Ref& wanted, const Ref& found) {
    if (locals_.contains(wanted.buffer->name)) return match_local(wanted, load(found));
    const auto is_found = [&](const auto& local) { return local.second->name == found.buffer->name; };
    if (std::ranges::any_of(locals_, is_found)) return fail("{} does not outlive the loop", found.buffer->name);
    const Operand& operand = operands_[index_of(wanted)];
    const BufferInfo &formal = *operand.buffer, &actual = *found.buffer;
    if (formal.dtype != actual.dtype)
      return fail("{} holds {}, not {}", actual.name, name_of(actual.dtype), name_of(formal.dtype));
    if (formal.memory != actual.memory && (formal.memory.is_register() || actual.memory.is_register()))
      return fail("{} lies in {}, not in {}", actual.name, actual.memory.name, formal.memory.name);

    if (formal.shape.size() == 1 && has_load(wanted.indices[0])) {
      // A gather touches only the elements that it is asked for, so its table may have any length.
      const auto is_gathered = [&](const Expr& node) { return node.as<Load>() != nullptr && uses_any(node, loops_); };
      if (operand.strides[0] == any_stride ? actual.shape.size() != 1 || !any_node(found.indices[0], is_gathered)
                                           : formal.shape != actual.shape)
        return fail("{} is not a table like {}", actual.name, formal.name);
      return match(wanted.indices[0], found.indices[0]) && bind(wanted, View{{found.buffer, {0}}, {1}});
    }

    View view{found};
    Linear start = flat_offset(found, scope_);
    const Linear offset = start;
    for (size_t axis = 0; axis < wanted.indices.size(); ++axis) {
      const int64_t stride =
          operand.strides[axis] == any_stride ? solve_stride(wanted, axis, offset) : operand.strides[axis];
      view.strides.push_back(stride);
      start.add(Linear::of(simplify(in_loops(wanted.indices[axis]), scope_)), -stride);
    }
    if (by_value_ != nullptr) cancel_by_value(start);
    if (uses_any(start.to_expr(scope_), loops_))
      return fail("{} does not step through memory as the operand {} does", to_string(found), formal.name);
    for (Expr& index : view.first.indices) {
      for (const Var& var : loops_) index = substitute(index, var, 0);
      index = simplify(index, scope_);
    }
    // Where the first iterations are on padding, the operand starts further on.
    if (const int64_t skipped = start.constant - flat_offset(view.first, scope_).constant;
        by_value_ != nullptr && skipped != 0)
      view.first.indices.back() = simplify(view.first.indices.back() + skipped, scope_);
    if (!flat_offset(view.first, scope_).add(start, -1).terms.empty() ||
        flat_offset(view.first, scope_).constant != start.constant)
      return fail("the operand {} does not start at its first element", formal.name);
    if (formal.memory.is_register() && (view.first.indices.empty() || !is_constant(view.first.indices.back(), 0)))
      return fail("{} is not the start of a register", to_string(view.first));
    return bind(wanted, std::move(view));
  }

  /// Drops the terms that move with the loops, if they always add up to the same.
  void cancel_by_value(Linear& sum) const {
    Linear rest = sum;
    const Expr moving =
        rest.take([&](const Linear::Term& term) { return uses_any(term.atom, loops_); }).to_expr(scope_);
    Expr first = moving;
    for (const Var& var : loops_) first = substitute(first, var, 0);
    if (is_known(moving) && always_equal(moving, first, scope_)) sum = rest.add(Linear::of(simplify(first, scope_)));
  }

  /// The stride of an axis, from a loop variable that moves the operand along that axis alone.
  int64_t solve_stride(const Ref& wanted, size_t axis, const Linear& offset) const {
    for (const auto& [atom, factor] : Linear::of(wanted.indices[axis]).terms) {
      const auto moves = [&, var = atom.as<Var>()](const Expr& index) { return var == nullptr || uses(index, *var); };
      if (std::ranges::count_if(wanted.indices, moves) == 1) return offset.factor_of(in_loops(atom)) / factor;
    }
    return 0;
  }

  /// An instruction may read and write in any order, so only whole registers may be both a result and an input.
  bool operands_are_apart(const std::vector<Argument>& arguments) {
    for (size_t k = 0; k < arguments.size(); ++k) {
      if (operands_[k].role == Role::in) continue;
      const BufferInfo& written = *std::get<View>(arguments[k]).first.buffer;
      for (size_t other = 0; other < arguments.size() && !written.memory.is_register(); ++other) {
        const auto* view = std::get_if<View>(&arguments[other]);
        const bool overlaps = view != nullptr ? view->first.buffer->name == written.name
                                              : operands_[other].is_scalar() &&
                                                    touches({If{std::get<Expr>(arguments[other])}}, written.name);
        if (other != k && overlaps) return fail("it would read {} while it writes it", written.name);
      }
    }
    return true;
  }

  bool bind(const Ref& wanted, Argument argument) {
    std::optional<Argument>& bound = arguments_[index_of(wanted)];
    if (bound && *bound != argument) return fail("the operand {} would stand for two things", wanted.buffer->name);
    bound = std::move(argument);
    return true;
  }

  size_t index_of(const Ref& wanted) const {
    return std::ranges::find(operands_, wanted.buffer, &Operand::buffer) - operands_.begin();
  }

  /// An expression of the meaning, in the variables of the loops that it has been matched with.
  Expr in_loops(const Expr& wanted) const {
    return map_nodes(wanted, [&](const Expr& node) {
      for (size_t k = own_vars_.size(); k-- > 0;)
        if (node == own_vars_[k]) return Expr{loops_[k]};
      return node;
    });
  }

  const std::vector<Operand>& operands_;
  Scope scope_;
  bool leaves_values_;
  const ByValue* by_value_;
  std::vector<Var> own_vars_, loops_;
  /// The loop's allocations, by the names of the meaning's.
  std::map<std::string, Buffer> locals_;
  std::vector<std::optional<Argument>> arguments_;
  std::string mismatch_;
};

}  // namespace

Match unify(const Instruction& instruction, const For& loop, const Scope& scope, bool leaves_values) {
  return Unifier{instruction, scope, leaves_values}.run(instruction.meaning, loop);
}

Match unify(const Instruction& instruction, const For& loop, const Scope& scope, const ByValue& by_value) {
  return Unifier{instruction, scope, false, &by_value}.run(instruction.meaning, loop);
}

}  // namespace convmill::ir
