#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/copy.h"

namespace convmill::ir {
namespace {

/// Turns the accesses of one statement, in a short loop, into copies of whole aligned runs.
class Widener {
 public:
  Widener(const For& loop, const Scope& scope)
      : body_{loop.body}, lane_{loop.var}, width_{*as_integer(loop.extent)}, scope_{scope.inside(loop)} {}

  std::optional<Block> run() {
    std::optional<Guarded> guarded =
        Guarded::of(map_exprs(body_, [&](const Expr& expr) { return with_lane_outside(expr); }), scope_);
    if (!guarded || !share(guarded->conditions)) return {};
    guards_ = guarded->conditions;
    Stmt step = guarded->step;
    const std::set<std::string> written = written_buffers({step});
    if (const auto* store = step.as<Store>(); store != nullptr && is_run(store->target)) {
      if (const auto whole = as_run(store->value); whole && !written.contains(whole->source.buffer->name))
        return under(guards_, {each(WideLoops{}.copy, Store{store->target, whole->to_expr()})});
    }
    change_own_exprs(step, [&](const Expr& expr) { return with_local_reads(expr, written); });

    // Branches keep a compiler from starting later loads early, so the guards cover only what needs them.
    const bool reads_memory = std::ranges::any_of(
        own_accesses(step), [](const Access& access) { return access.reads && !is_local(access.ref); });
    auto* store = step.as<Store>();
    if (store == nullptr || !is_run(store->target) || touches({If{store->value}}, store->target.buffer->name))
      return with_reads(under(guards_, {unrolled(step)}));
    const Ref target = store->target;
    const auto* narrowing = as_op(store->value, Op::cast);
    if (narrowing != nullptr && is_float(target.buffer->dtype) && is_float(narrowing->args[0].dtype()))
      store->value = Expr{narrowing->args[0]};
    store->target = local(target.buffer->name, store->value.dtype());
    const For write = each(WideLoops{}.write, Store{target, cast(target.buffer->dtype, load(store->target))});
    Block all = reads_memory ? under(guards_, {unrolled(step), write}) : Block{unrolled(step)};
    if (!reads_memory) append(all, under(guards_, {write}));
    return with_reads({Alloc{store->target.buffer, std::move(all)}});
  }

 private:
  static bool is_local(const Ref& ref) { return ref.buffer->memory == stack_memory || ref.buffer->memory.is_private; }

  /// If `sum` is the lane plus a multiple of the width: how many widths.
  std::optional<Expr> runs_before(Linear sum) const {
    sum.add(Linear::of(lane_), -1);
    for (Linear::Term& term : sum.terms) {
      if (term.factor % width_ != 0 || uses(term.atom, lane_)) return {};
      term.factor /= width_;
    }
    if (sum.constant % width_ != 0) return {};
    sum.constant /= width_;
    return sum.to_expr(scope_);
  }

  /// With 8 lanes, (8 * a + lane) / 24 is a / 3, and the remainder is 8 * (a % 3) + lane.
  Expr with_lane_outside(const Expr& expr) const {
    return map_nodes(expr, [&](const Expr& raw) {
      Expr node = raw.dtype() == DType::int32 && !has_load(raw) ? simplify(raw, scope_) : raw;
      const auto* apply = node.as<Apply>();
      if (apply == nullptr || (apply->op != Op::divide && apply->op != Op::remainder)) return node;
      const int64_t divisor = as_integer(apply->args[1]).value_or(1);
      const auto runs = divisor % width_ == 0 ? runs_before(Linear::of(apply->args[0])) : std::nullopt;
      if (!runs) return node;
      return simplify(
          apply->op == Op::divide ? *runs / (divisor / width_) : *runs % (divisor / width_) * width_ + lane_, scope_);
    });
  }

  /// Rewrites the conditions without the lane, if all lanes agree on them.
  bool share(std::vector<Expr>& conditions) const {
    for (Expr& condition : conditions) {
      const auto *below = as_op(condition, Op::less), *within = as_op(condition, Op::less_equal);
      const bool agree = !uses(condition, lane_) ||
                         (below != nullptr && runs_before(Linear::of(below->args[0] - below->args[1]))) ||
                         (within != nullptr && runs_before(Linear::of(within->args[1] - within->args[0])));
      if (!agree) return false;
      condition = simplify(substitute(condition, lane_, 0), scope_);
    }
    return true;
  }

  bool is_run(const Ref& ref) const {
    return !is_local(ref) && std::ranges::none_of(ref.indices, has_load) && runs_before(flat_offset(ref, scope_));
  }

  bool is_always_inside(const Ref& ref) const {
    for (int axis = 0; axis < std::ssize(ref.indices); ++axis)
      if (!is_constant(simplify(is_inside(ref, axis), scope_), 1)) return false;
    return true;
  }

  std::optional<Copied> as_run(const Expr& expr) const {
    std::optional<Copied> copied = Copied::of(expr, scope_);
    return copied && is_run(copied->source) && share(copied->conditions) ? copied : std::nullopt;
  }

  Expr with_local_reads(const Expr& expr, const std::set<std::string>& written) {
    std::optional<Copied> run = as_run(expr);
    if (const auto single = run ? std::nullopt : Copied::of(expr, scope_)) return single->to_expr();
    if (!run) {  // the side of a select that is not chosen may lie outside its buffer
      const auto* choice = as_op(expr, Op::select);
      if (choice != nullptr && !has_load(choice->args[0])) return expr;
      return map_children(expr, [&](const Expr& child) { return with_local_reads(child, written); });
    }
    if (written.contains(run->source.buffer->name)) return expr;
    for (const Expr& guard : guards_) {
      const auto is_in_index = [&](const Expr& node) {
        return node.as<Var>() != nullptr && uses(load(run->source), *node.as<Var>());
      };
      if (!is_always_inside(run->source) && any_node(guard, is_in_index)) add_condition(run->conditions, guard, scope_);
    }
    const Expr value = run->to_expr();
    const auto found = std::ranges::find(reads_, value, &Store::value);
    return load(found != reads_.end()
                    ? found->target
                    : reads_.emplace_back(Store{local(run->source.buffer->name, value.dtype()), value}).target);
  }

  Ref local(const std::string& like, DType dtype) const {
    std::string name = fmt::format("{}_run{}", like, reads_.size());
    while (touches(body_, name)) name += '_';
    return {make_buffer(name, dtype, {width_}, stack_memory), {lane_}};
  }
  For unrolled(const Stmt& step) const { return {lane_, width_, {step}, {.unrolled = true}}; }
  For each(const Var& var, const Store& store) const { return {var, width_, substitute({store}, lane_, var)}; }

  Block with_reads(Block rest) const {
    for (const Store& read : reads_) {
      rest.insert(rest.begin(), each(WideLoops{}.read, read));
      rest = {Alloc{read.target.buffer, std::move(rest)}};
    }
    return rest;
  }

  const Block& body_;
  Var lane_;
  int64_t width_;
  Scope scope_;
  std::vector<Expr> guards_;
  std::vector<Store> reads_;
};

}  // namespace

Schedule& Schedule::widen(const Site& site) {
  const Applying applying{*this, "widen", site};
  return rewrite("widen", site, [&](For loop, const Scope& scope) -> Block {
    if (!as_integer(loop.extent)) throw ScheduleError{"widen", "the extent of {} is not constant", loop.var.name};
    for (const Var& made : {WideLoops{}.read, WideLoops{}.write, WideLoops{}.copy})
      if (scope.inside(loop).depth_of(made) > 0)
        throw ScheduleError{"widen", "{} lies in a run already", loop.var.name};
    if (auto wide = is_constant(loop.extent, 1) ? std::nullopt : Widener{loop, scope}.run()) return *wide;
    loop.marks.unrolled = true;
    return {std::move(loop)};
  });
}

}  // namespace convmill::ir
