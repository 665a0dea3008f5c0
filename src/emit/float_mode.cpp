#include "emit/float_mode.h"

#include <algorithm>
#include <cmath>

#include "ir/walk.h"

namespace convmill {
namespace {

bool has_floats(const Step& step) {
  return std::ranges::any_of(step.kernel.parameters, [](const ir::Buffer& each) { return is_float(each->dtype); });
}

/// A subnormal number that stands alone, as in `log(x + 1e-40)`, is there because zero would not do.
bool has_subnormal_literal(const Step& step) {
  const auto is_subnormal = [](const ir::Expr& node) {
    const auto* literal = node.as<ir::Real>();
    return literal != nullptr && std::fpclassify(static_cast<float>(literal->value)) == FP_SUBNORMAL;
  };
  bool found = false;
  ir::map_exprs(step.kernel.body, [&](const ir::Expr& expr) {
    found = found || any_node(expr, is_subnormal);
    return expr;
  });
  return found;
}

}  // namespace

std::string in_float_mode(const Program& program, const std::string& statements) {
  const std::optional<FloatMode>& mode = program.dialect.float_mode;
  if (!mode || std::ranges::none_of(program.steps, has_floats)) return statements;
  const bool keeps_subnormals = std::ranges::any_of(program.steps, has_subnormal_literal);
  return (keeps_subnormals ? mode->keep_subnormals : mode->flush_subnormals) + statements + mode->restore;
}

}  // namespace convmill
