#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/known.h"
#include "schedule/window.h"
#include "support/lists.h"

namespace convmill::ir {
namespace {

/// A perfect nest around `sum += data * weight`, perhaps with a cast of the product.
struct SumOfProducts {
  SumOfProducts(std::string_view primitive, const For& outermost, Scope outer) : scope{std::move(outer)} {
    const Stmt whole{outermost};
    const std::vector<const For*> loops = perfect_nest(whole);
    for (const For* loop : loops) {
      if (!as_integer(loop->extent)) throw ScheduleError{primitive, "the extent of {} is not constant", loop->var.name};
      vars.push_back(loop->var);
      scope = scope.inside(*loop);
    }
    const Reduce* step = loops.back()->body.size() == 1 ? loops.back()->body[0].as<Reduce>() : nullptr;
    const Apply* product = nullptr;
    if (step != nullptr && step->op == Op::add && !is_float(step->value.dtype()) && !uses_any(load(step->target), vars))
      product = as_op(as_op(step->value, Op::cast) != nullptr ? children(step->value)[0] : step->value, Op::multiply);
    if (product == nullptr || !is_known(product->args[1]))
      throw ScheduleError{primitive, "{} is not a sum of integers times constants", outermost.var.name};
    sum = step->target;
    data = product->args[0];
    weight = product->args[1];
  }

  Scope scope;
  std::vector<Var> vars;
  Ref sum;
  Expr data = 0, weight = 0;
};

/// The load in a function of one element of a buffer with one axis.
Ref only_element(const Expr& data, std::span<const Var> vars) {
  const std::vector<Access> reads = own_accesses(If{data});
  const Expr rest = map_nodes(data, [](const Expr& node) {
    return node.as<Load>() != nullptr && !node.as<Load>()->fill ? cast(node.dtype(), 0) : node;
  });
  if (reads.size() != 1 || reads[0].ref.indices.size() != 1 || has_load(rest) || uses_any(rest, vars))
    throw ScheduleError{"linearize", "the data is not one element of a flat buffer"};
  return reads[0].ref;
}

}  // namespace

Schedule& Schedule::linearize(const Site& site, const Walk& walk, const std::string& name) {
  const Applying applying{*this, "linearize", site, walk.loops, name};
  require_new_buffer("linearize", name);
  if (walk.shared_by) names_.require_loop("linearize", *walk.shared_by);
  Schedule changed = *this;
  changed.rewrite("linearize", site, [&](const For& loop, const Scope& outer) -> Block {
    const SumOfProducts old{"linearize", loop, outer};
    const Ref element = only_element(old.data, old.vars);
    Linear start = Linear::of(element.indices[0]);
    const std::vector<Var> sharing = walk.shared_by ? std::vector{*walk.shared_by} : std::vector<Var>{},
                           moving = concatenated<Var>({sharing, old.vars});
    const Expr offset =
        start.take([&](const Linear::Term& term) { return uses_any(term.atom, moving); }).to_expr(old.scope);
    Scope walking;
    for (size_t k = 0; k < walk.loops.size(); ++k) walking = walking.with(walk.loops[k], {0, walk.extents[k] - 1});
    const auto is_outer = [&](const Var& var) { return std::ranges::count(moving, var) == 0; };
    if (std::ranges::any_of(vars_in(offset, old.scope), is_outer) || touches(changed.kernel_.body, name) ||
        std::ranges::count(changed.kernel_.parameters, name, &BufferInfo::name) > 0)
      throw ScheduleError{"linearize", "not every sum reads its data in the same way"};

    const Array offsets = values_of(offset, moving, old.scope), places = values_of(walk.offset, walk.loops, walking);
    const int64_t terms = offsets.size(), steps = places.size();
    std::map<int64_t, int64_t> first_step;
    for (int64_t step = 0; step < steps; ++step) first_step.try_emplace(places.integer(step), step);
    const Interval starts = start.bounds(outer);
    const auto is_read_anyway = [&](int64_t place) { return place <= old.scope.bounds(offset).high; };
    if (starts.low + first_step.begin()->first < 0 ||
        (!is_read_anyway(first_step.rbegin()->first) &&
         starts.high + first_step.rbegin()->first >= element.buffer->shape[0]))
      throw ScheduleError{"linearize", "the walk leaves {}", element.buffer->name};
    std::vector<int64_t> step_of;
    for (int64_t term = 0; term < terms; ++term) {
      if (!first_step.contains(offsets.integer(term))) throw ScheduleError{"linearize", "the walk misses an element"};
      step_of.push_back(first_step[offsets.integer(term)]);
    }

    std::vector<Var> filters = vars_in(old.weight, old.scope);
    std::erase_if(filters, std::not_fn(is_outer));
    const Array given = values_of(old.weight, concatenated<Var>({filters, moving}), old.scope);
    filters.insert(filters.end(), sharing.begin(), sharing.end());
    Shape shape{given.shape().begin(), given.shape().begin() + std::ssize(filters)};
    const int64_t of_one = given.size() / element_count(shape);
    shape.insert(shape.end(), walk.extents.begin(), walk.extents.end());
    Array weights{given.dtype(), shape};
    for (int64_t at = 0, size = given.size(); at < size; ++at) {
      const int64_t to = at / of_one * steps + step_of[at % terms];
      weights.set_integer(to, weights.integer(to) + given.integer(at));
    }
    const Buffer packed = changed.kernel_.parameters.emplace_back(make_constant(name, weights));
    const Expr data = map_nodes(old.data, [&](const Expr& node) {
      return node.as<Load>() != nullptr ? load({element.buffer, {start.to_expr(outer) + walk.offset}}) : node;
    });
    const Expr product = data * load({packed, as_indices(concatenated<Var>({filters, walk.loops}))});
    return nest(walk.loops, walk.extents, {Reduce{Op::add, old.sum, cast(old.sum.buffer->dtype, product)}});
  });
  return *this = std::move(changed.drop_unused_constants());
}

Schedule& Schedule::narrow_sum(const std::string& name) {
  const Applying applying{*this, "narrow_sum", name};
  names_.require_buffer("narrow_sum", name);
  kernel_.body = simplify(rewrite_allocs(kernel_.body, name, [&](const Alloc& alloc, const Scope& outer) {
    const Store* start = alloc.body.size() == 3 ? alloc.body[0].as<Store>() : nullptr;
    const For* parts = start != nullptr ? alloc.body[1].as<For>() : nullptr;
    if (parts == nullptr || !alloc.buffer->shape.empty() || !is_known(start->value))
      throw ScheduleError{"narrow_sum", "{} is not a constant plus one sum", name};
    const SumOfProducts old{"narrow_sum", *parts, outer};
    const Shape extents = values_of(0, old.vars, old.scope).shape();
    if (alloc.buffer->dtype == DType::int64) {
      std::vector<Var> vars = vars_in(old.weight, old.scope);
      std::erase_if(vars, [&](const Var& var) { return outer.depth_of(var) == 0; });
      const Array weights = values_of(old.weight, concatenated<Var>({vars, old.vars}), old.scope);
      const Interval data = old.scope.bounds(old.data);
      const int64_t terms = element_count(extents) / extents[0];
      for (int64_t at = 0, count = weights.size(), size = 0; at < count; ++at) {
        size = (at % terms == 0 ? 0 : size) + std::abs(weights.integer(at));
        if (size * std::max(-data.low, data.high) > INT32_MAX)
          throw ScheduleError{"narrow_sum", "a part of {} may overflow 32 bits", name};
      }
    }
    const Ref part{make_buffer(name, DType::int32, {extents[0]}, alloc.buffer->memory), {parts->var}};
    Block one = nest(std::span{old.vars}.subspan(1), {extents.begin() + 1, extents.end()},
                     {Reduce{Op::add, part, old.data * old.weight}});
    one.insert(one.begin(), Store{part, 0});
    Expr total = start->value;
    for (int64_t k = 0; k < extents[0]; ++k) total = total + cast(total.dtype(), load({part.buffer, {k}}));
    Block body = map_exprs({alloc.body[2]}, [&](const Expr& expr) {
      return map_nodes(expr, [&](const Expr& node) { return node == load(old.sum) ? total : node; });
    });
    body.insert(body.begin(), around(*parts, std::move(one)));
    return Alloc{part.buffer, std::move(body)};
  }));
  return *this;
}

}  // namespace convmill::ir
