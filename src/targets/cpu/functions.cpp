#include "targets/cpu/functions.h"

#include <fmt/format.h>

#include <span>

namespace convmill::cpu {
namespace {

/// A NaN passes through this, and through all that follows.
constexpr const char* limited_helper = R"(static inline FLOATS @limited(FLOATS x, float least, float most) {
  return MIN(SPLAT(most), MAX(SPLAT(least), x));
})";

/// With n the nearest whole number to x / ln 2, gives e^(x - n ln 2) from a polynomial whose relative error is 9.2e-8.
/// ln 2 comes in two parts, the first so short that its product with n is exact. The low bits of `biased` are n + 127.
constexpr const char* series_helper = R"(static inline FLOATS @exp_series(FLOATS x, INTEGERS *biased) {
  const FLOATS rounder = SPLAT(12582912.0f + 127), rounded = FMA(x, SPLAT(1.44269504f), rounder);
  const FLOATS whole = SUB(rounded, rounder);
  const FLOATS r = FMA(whole, SPLAT(2.12194440e-4f), FMA(whole, SPLAT(-0.693359375f), x));
  FLOATS sum = FMA(r, SPLAT(0.00829030827f), SPLAT(0.0418979662f));
  sum = FMA(r, sum, SPLAT(0.166676365f));
  sum = FMA(r, sum, SPLAT(0.499991493f));
  sum = FMA(r, sum, SPLAT(0.999999707f));
  *biased = AS_INTEGERS(rounded);
  return FMA(r, sum, SPLAT(1.0f));
}
static inline FLOATS @two_to(INTEGERS biased) { return AS_FLOATS(SHIFT_LEFT(biased, 23)); })";

/// 2^n comes in two halves, so that the result overflows and underflows as it should.
constexpr const char* exp_helper = R"(static inline FLOATS @exp(FLOATS x) {
  INTEGERS biased;
  const FLOATS series = @exp_series(@limited(x, -105.0f, 105.0f), &biased);
  const INTEGERS both = ADD_INTEGERS(biased, SPLAT_INTEGER(127)), half = SHIFT_RIGHT(both, SPLAT_INTEGER(1));
  return MUL(MUL(series, @two_to(half)), @two_to(SUB_INTEGERS(both, half)));
})";

/// At its upper limit 2^n is infinite, which gives 0.
constexpr const char* logistic_helper = R"(static inline FLOATS @logistic(FLOATS x) {
  INTEGERS biased;
  const FLOATS one = SPLAT(1.0f), series = @exp_series(@limited(SUB(SPLAT(0.0f), x), -80.0f, 89.0f), &biased);
  return DIV(one, FMA(series, @two_to(biased), one));
})";

/// Horner's rule in `square`, for coefficients from the lowest.
std::string polynomial(std::span<const double> coefficients) {
  const std::string first = fmt::format("SPLAT({:#.9g}f)", coefficients[0]);
  return coefficients.size() == 1 ? first
                                  : fmt::format("FMA({}, square, {})", polynomial(coefficients.subspan(1)), first);
}

/// x * P(x^2) / Q(x^2), for a function that rises from -1 to 1. The ratio passes those before `limit`, so they are
/// exact.
std::string sigmoid_helper(std::string_view name, int limit, const std::vector<double>& above,
                           const std::vector<double>& below) {
  return fmt::format(R"(static inline FLOATS @{0}(FLOATS a) {{
  const FLOATS x = @limited(a, -{1}.0f, {1}.0f), square = MUL(x, x);
  const FLOATS above = {2};
  const FLOATS below = {3};
  return @limited(DIV(MUL(x, above), below), -1.0f, 1.0f);
}})",
                     name, limit, polynomial(above), polynomial(below));
}

/// Puts an instruction set's own words in place of those in capitals.
std::string spelt(std::string text, const Vocabulary& w) {
  for (const auto& [mark, word] :
       std::initializer_list<std::pair<std::string_view, std::string_view>>{{"AS_FLOATS", w.as_floats},
                                                                            {"AS_INTEGERS", w.as_integers},
                                                                            {"SPLAT_INTEGER", w.splat_integer},
                                                                            {"ADD_INTEGERS", w.add_integers},
                                                                            {"SUB_INTEGERS", w.subtract_integers},
                                                                            {"FLOATS", w.floats},
                                                                            {"INTEGERS", w.integers},
                                                                            {"SPLAT", w.splat},
                                                                            {"SUB", w.subtract},
                                                                            {"MUL", w.multiply},
                                                                            {"DIV", w.divide},
                                                                            {"FMA", w.fma},
                                                                            {"MIN", w.min},
                                                                            {"MAX", w.max},
                                                                            {"SHIFT_LEFT", w.shift_left},
                                                                            {"SHIFT_RIGHT", w.shift_right}}) {
    for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos; at += word.size())
      text.replace(at, mark.size(), word);
  }
  return text;
}

/// The sigmoids are fitted for the least relative error, 1.4e-8 before rounding.
std::vector<std::string> helpers_of(const std::string& name) {
  if (name == "exp") return {limited_helper, series_helper, exp_helper};
  if (name == "logistic") return {limited_helper, series_helper, logistic_helper};
  if (name == "tanh")
    return {limited_helper,
            sigmoid_helper("tanh", 9, {0.999999988, 0.134132465, 0.00353402636, 2.12510369e-5, 1.42692195e-8},
                           {1, 0.467465692, 0.0260227494, 0.000334886402, 8.14511955e-7})};
  return {
      limited_helper,
      sigmoid_helper("erf", 4, {1.12837915, 0.187899933, 0.0524799928, 0.00367402312, 0.000285676361, 2.10825707e-6},
                     {1, 0.499854854, 0.113129875, 0.0147850794, 0.00114552234, 3.87317612e-5})};
}

}  // namespace

std::optional<std::string> function_name(const VectorOp& op) {
  if (op.kind == VectorOp::Kind::logistic) return "logistic";
  if (op.kind != VectorOp::Kind::apply || (op.op != ir::Op::exp && op.op != ir::Op::tanh && op.op != ir::Op::erf))
    return {};
  return std::string{info_of(op.op).spelling};
}

std::vector<std::string> function_helpers(const std::string& name, const Vocabulary& words) {
  std::vector<std::string> helpers = helpers_of(name);
  for (std::string& helper : helpers) helper = spelt(std::move(helper), words);
  return helpers;
}

}  // namespace convmill::cpu
