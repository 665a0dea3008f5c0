#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"

namespace convmill::ir {
namespace {

bool adds_to(const Access& access, const std::string& sum) {
  return access.reduction == Op::add && access.ref.buffer->name == sum;
}

/// Whether the loop's iterations add to different elements of the sum.
bool picks_element(const For& loop, const std::string& sum) {
  return std::ranges::any_of(accesses(loop.body), [&](const Access& access) {
    return adds_to(access, sum) && uses(load(access.ref), loop.var);
  });
}

/// The most additions to one element of the sum.
int64_t count_terms(const Block& block, const std::string& sum, const Scope& scope) {
  int64_t terms = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    int64_t own = std::ranges::count_if(own_accesses(stmt), [&](const Access& each) { return adds_to(each, sum); });
    for (const Block* inner : blocks_of(stmt))
      own = std::max(own, count_terms(*inner, sum, loop != nullptr ? scope.inside(*loop) : scope));
    terms += loop != nullptr && !picks_element(*loop, sum) ? own * scope.bounds(loop->extent).high : own;
  }
  return terms;
}

Block moved_to(Block block, const std::string& from, const Buffer& to) {
  return map_refs(std::move(block), from, [&](const Ref& ref) { return Ref{to, ref.indices}; });
}

/// The same loops around other statements.
Block with_each_store(Block block, const std::function<Stmt(const Ref&)>& make) {
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = with_each_store(std::move(*inner), make);
    if (const auto* store = stmt.as<Store>()) stmt = make(store->target);
  }
  return block;
}

/// Puts one level of partial sums between the terms and their total.
struct Level {
  Buffer total, partial;
  /// The loops that give each element of the total its first value.
  Block start;
  Var block_loop;
  int64_t most_terms;
  /// Whether a short last block gets code of its own, so that extents stay constant.
  bool peels;

  /// Cuts the innermost loops that add too many terms, and returns whether there were any.
  bool cut_within(Block& block, const Scope& scope) const {
    bool has_cut = false;
    Block result;
    for (Stmt& stmt : block) {
      const auto* loop = stmt.as<For>();
      const bool is_long = loop != nullptr && count_terms({stmt}, total->name, scope) > most_terms;
      if (is_long && picks_element(*loop, total->name))
        throw ScheduleError{"block_sums", "a long sum lies inside {}, which picks its element", loop->var.name};
      bool is_cut_inside = false;
      for (Block* inner : blocks_of(stmt))
        is_cut_inside |= cut_within(*inner, loop != nullptr ? scope.inside(*loop) : scope);
      append(result, is_long && !is_cut_inside ? cut(*loop, scope) : Block{std::move(stmt)});
      has_cut |= is_cut_inside || is_long;
    }
    block = std::move(result);
    return has_cut;
  }

  Block cut(const For& loop, const Scope& scope) const {
    const int64_t length = std::max<int64_t>(most_terms / count_terms(loop.body, total->name, scope.inside(loop)), 1);
    const auto blocks = [&](const Expr& count, const Expr& first, const Expr& extent) {
      const Block terms = substitute(moved_to(loop.body, total->name, partial), loop.var, first + loop.var);
      Block body = with_each_store(
          start, [&](const Ref& ref) { return Store{{partial, ref.indices}, constant(partial->dtype, 0)}; });
      body.emplace_back(For{loop.var, extent, terms, loop.marks});
      append(body, with_each_store(start,
                                   [&](const Ref& ref) { return Reduce{Op::add, ref, load({partial, ref.indices})}; }));
      return For{block_loop, count, {Alloc{partial, std::move(body)}}};
    };
    const Expr first = block_loop * length, rest = loop.extent % length;
    if (!peels) return {blocks((loop.extent + (length - 1)) / length, first, min(length, loop.extent - first))};
    Block all{blocks(loop.extent / length, first, length)};
    if (!is_constant(simplify(rest, scope), 0)) all.emplace_back(blocks(1, loop.extent - rest, rest));
    return all;
  }
};

Alloc in_levels(const Alloc& alloc, const SumLimits& limits, const Scope& scope) {
  const BufferInfo& sum = *alloc.buffer;
  const auto named = [&](const std::string& name) { return make_buffer(name, sum.dtype, sum.shape, sum.memory); };
  Alloc result{named(sum.name + "_total")};
  const std::string& total = result.buffer->name;
  result.body = moved_to(alloc.body, sum.name, result.buffer);
  const auto first_use = std::ranges::find_if(result.body, [&](const Stmt& stmt) {
    return std::ranges::any_of(accesses({stmt}), [&](const Access& access) {
      return access.ref.buffer->name == total ? access.reads || access.reduction || access.is_view : access.writes;
    });
  });
  const Block start{result.body.begin(), first_use};
  if (!touches(start, total)) throw ScheduleError{"block_sums", "{} does not start with a first value", sum.name};
  for (int depth = 0; depth == 0 || count_terms(result.body, total, scope) > 2 * limits.block; ++depth) {
    const Level level{.total = result.buffer,
                      .partial = named(depth == 0 ? sum.name : fmt::format("{}_level{}", sum.name, depth)),
                      .start = start,
                      .block_loop = {fmt::format("{}_block{}", sum.name, depth)},
                      .most_terms = limits.block,
                      .peels = depth == 0};
    if (!level.cut_within(result.body, scope)) throw ScheduleError{"block_sums", "{} has no loop to cut", sum.name};
  }
  result.body = simplify(std::move(result.body), scope);
  return result;
}

void block_within(Block& block, const SumLimits& limits, const Scope& scope) {
  for (Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    for (Block* inner : blocks_of(stmt)) block_within(*inner, limits, loop != nullptr ? scope.inside(*loop) : scope);
    auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && is_float(alloc->buffer->dtype) &&
        count_terms(alloc->body, alloc->buffer->name, scope) > limits.longest)
      *alloc = in_levels(*alloc, limits, scope);
  }
}

}  // namespace

Schedule& Schedule::block_sums(const SumLimits& limits) {
  const Applying applying{*this, "block_sums", limits.block};
  if (limits.block < 2 || limits.longest < limits.block)
    throw ScheduleError{"block_sums", "a block takes from 2 terms to those of the longest sum"};
  Block body = kernel_.body;
  block_within(body, limits, {});
  kernel_.body = std::move(body);
  names_.add(kernel_);
  return *this;
}

}  // namespace convmill::ir
