#include "ir/stmt.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

namespace convmill::ir {

Block nest(std::span<const Var> vars, const Shape& extents, Block body) {
  for (size_t k = vars.size(); k-- > 0;) body = {For{vars[k], extents.at(k), std::move(body)}};
  return body;
}

For around(const For& loop, Block body) { return {loop.var, loop.extent, std::move(body), loop.marks}; }

std::vector<Var> numbered(std::string_view prefix, size_t count) {
  std::vector<Var> vars(count);
  for (size_t k = 0; k < count; ++k) vars[k].name = fmt::format("{}{}", prefix, k);
  return vars;
}

std::vector<Expr> as_indices(std::span<const Var> vars) { return {vars.begin(), vars.end()}; }

void append(Block& block, Block more) { std::ranges::move(more, std::back_inserter(block)); }

}  // namespace convmill::ir
