#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/known.h"

namespace convmill::ir {
namespace {

constexpr int64_t table_row = 256;

/// `expr`, with `other` wherever it has `part`.
Expr with_replaced(const Expr& expr, const Expr& part, const Expr& other) {
  if (expr == part) return other;
  return map_children(expr, [&](const Expr& child) { return with_replaced(child, part, other); });
}

int64_t operations_on(const Expr& expr, const Var& var) {
  if (!uses(expr, var) || expr.as<Var>() != nullptr) return 0;
  int64_t count = as_op(expr, Op::cast) != nullptr ? 0 : 1;
  for (const Expr& child : children(expr)) count += operations_on(child, var);
  return count;
}

/// The same integers in one axis; for words, in the narrowest type.
Array narrowest(const Array& values) {
  if (values.dtype() != DType::int32) return values.reshaped({values.size()});
  Interval range{0, 0};
  for (int64_t at = 0, size = values.size(); at < size; ++at)
    range = {std::min(range.low, values.integer(at)), std::max(range.high, values.integer(at))};
  const std::array types{DType::int8, DType::uint8, DType::int16, DType::int32};
  Array table{*std::ranges::find_if(types, [&](DType dtype) { return Interval::of(dtype).contains(range); }),
              {values.size()}};
  for (int64_t at = 0, size = values.size(); at < size; ++at) table.set_integer(at, values.integer(at));
  return table;
}

class Tabulator {
 public:
  using Adder = std::function<Buffer(const std::string&, const Array&)>;
  Tabulator(const Tabulation& how, Adder add) : how_{how}, add_{std::move(add)} {}

  void change(Block& block, const Scope& scope) const {
    for (Stmt& stmt : block) {
      if (auto* store = stmt.as<Store>()) store->value = changed(store->value, scope);
      const auto* loop = stmt.as<For>();
      for (Block* inner : blocks_of(stmt)) change(*inner, loop != nullptr ? scope.inside(*loop) : scope);
    }
  }

 private:
  static bool is_word(const Expr& expr) {
    return !is_float(expr.dtype()) && size_of(expr.dtype()) <= 4 && expr.dtype() != DType::boolean;
  }

  /// Whatever an expression depends on alone lies on the way to its first unknown load. The deepest saves the most.
  Expr changed(const Expr& expr, const Scope& scope) const {
    if (is_known(expr)) return expr;
    std::vector<Expr> way{expr};
    while (way.back().as<Load>() == nullptr || way.back().as<Load>()->ref.buffer->data)
      way.push_back(*std::ranges::find_if_not(children(way.back()), is_known));
    for (; is_word(expr) && way.size() > 1; way.pop_back())
      if (const std::optional<Expr> read = looked_up(expr, way.back(), scope)) return *read;
    return map_children(expr, [&](const Expr& child) { return changed(child, scope); });
  }

  std::optional<Expr> looked_up(const Expr& expr, const Expr& key, const Scope& scope) const {
    if (!is_word(key)) return {};
    const Interval keys = scope.bounds(key);
    const int64_t length = keys.high - keys.low + 1;
    if (length > table_row) return {};
    const Var place{"#place"};
    const Expr function = with_replaced(expr, key, cast(key.dtype(), place + keys.low));
    if (!is_known(function) || operations_on(function, place) <= how_.least_operations) return {};
    const Scope inner = scope.with(place, {0, length - 1});
    const std::vector<Var> vars = vars_in(function, inner);
    const int64_t rows = vars.size() > 1 ? scope.bounds(vars[0]).high + 1 : 1;
    if (vars.size() > 2 || rows * length > how_.most_bytes) return {};
    const Array entries = narrowest(values_of(function, vars, inner));
    if (entries.size() * size_of(entries.dtype()) > how_.most_bytes) return {};

    Expr start = (rows > 1 ? vars[0] * length : Expr{0}) - keys.low;
    if (rows > 1 && how_.loads_starts) start = load({add_("starts", values_of(start, {{vars[0]}}, scope)), {vars[0]}});
    const Expr index = cast(DType::int32, changed(key, scope)) + start;
    return cast(expr.dtype(), load({add_(std::string{tabulated_prefix}, entries), {index}}));
  }

  const Tabulation& how_;
  Adder add_;
};

}  // namespace

Schedule& Schedule::tabulate(const Tabulation& how) {
  const Applying applying{*this, "tabulate"};
  Tabulator{how, std::bind_front(&Schedule::add_constant, this)}.change(kernel_.body, {});
  kernel_.body = simplify(std::move(kernel_.body));
  return drop_unused_constants();
}

}  // namespace convmill::ir
