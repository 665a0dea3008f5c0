#include "targets/x86/functions.h"

#include <fmt/format.h>

#include <span>

namespace convmill::x86 {
namespace {

/// A NaN passes through this, and through all that follows.
constexpr const char* limited_helper = R"(static inline __mV @limited(__mV x, float least, float most) {
  return _mm_V_min_ps(_mm_V_set1_ps(most), _mm_V_max_ps(_mm_V_set1_ps(least), x));
})";

/// With n the nearest whole number to x / ln 2, gives e^(x - n ln 2) from a polynomial whose relative error is 9.2e-8.
/// ln 2 comes in two parts, the first so short that its product with n is exact. The low bits of `biased` are n + 127.
constexpr const char* series_helper = R"(static inline __mV @exp_series(__mV x, __mVi *biased) {
  const __mV rounder = _mm_V_set1_ps(12582912.0f + 127), rounded = _mm_V_fmadd_ps(x, _mm_V_set1_ps(1.44269504f), rounder);
  const __mV whole = _mm_V_sub_ps(rounded, rounder);
  const __mV r = _mm_V_fmadd_ps(whole, _mm_V_set1_ps(2.12194440e-4f), _mm_V_fmadd_ps(whole, _mm_V_set1_ps(-0.693359375f), x));
  __mV sum = _mm_V_fmadd_ps(r, _mm_V_set1_ps(0.00829030827f), _mm_V_set1_ps(0.0418979662f));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(0.166676365f));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(0.499991493f));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(0.999999707f));
  *biased = _mm_V_castps_siV(rounded);
  return _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(1.0f));
}
static inline __mV @two_to(__mVi biased) { return _mm_V_castsiV_ps(_mm_V_slli_epi32(biased, 23)); })";

/// 2^n comes in two halves, so that the result overflows and underflows as it should.
constexpr const char* exp_helper = R"(static inline __mV @exp(__mV x) {
  __mVi biased;
  const __mV series = @exp_series(@limited(x, -105.0f, 105.0f), &biased);
  const __mVi both = _mm_V_add_epi32(biased, _mm_V_set1_epi32(127)), half = _mm_V_srav_epi32(both, _mm_V_set1_epi32(1));
  return _mm_V_mul_ps(_mm_V_mul_ps(series, @two_to(half)), @two_to(_mm_V_sub_epi32(both, half)));
})";

/// At its upper limit 2^n is infinite, which gives 0.
constexpr const char* logistic_helper = R"(static inline __mV @logistic(__mV x) {
  __mVi biased;
  const __mV one = _mm_V_set1_ps(1.0f), series = @exp_series(@limited(_mm_V_sub_ps(_mm_V_set1_ps(0.0f), x), -80.0f, 89.0f), &biased);
  return _mm_V_div_ps(one, _mm_V_fmadd_ps(series, @two_to(biased), one));
})";

/// Horner's rule in `square`, for coefficients from the lowest.
std::string polynomial(std::span<const double> coefficients) {
  const std::string first = fmt::format("_mm_V_set1_ps({:#.9g}f)", coefficients[0]);
  return coefficients.size() == 1
             ? first
             : fmt::format("_mm_V_fmadd_ps({}, square, {})", polynomial(coefficients.subspan(1)), first);
}

/// x * P(x^2) / Q(x^2), for a function that rises from -1 to 1. The ratio passes those before `limit`, so they are
/// exact.
std::string sigmoid_helper(std::string_view name, int limit, const std::vector<double>& above,
                           const std::vector<double>& below) {
  return fmt::format(R"(static inline __mV @{0}(__mV a) {{
  const __mV x = @limited(a, -{1}.0f, {1}.0f), square = _mm_V_mul_ps(x, x);
  const __mV above = {2};
  const __mV below = {3};
  return @limited(_mm_V_div_ps(_mm_V_mul_ps(x, above), below), -1.0f, 1.0f);
}})",
                     name, limit, polynomial(above), polynomial(below));
}

}  // namespace

void add_functions(const Spelling& s, std::vector<ir::Instruction>& all) {
  using ir::Op;
  const ir::Operand to = s.in_register(ir::Role::out, "to", DType::float32),
                    a = s.in_register(ir::Role::in, "a", DType::float32);
  const auto add = [&](const std::string& name, const ir::Expr& value, std::vector<std::string> helpers) {
    const std::string text = fmt::format("$to = {}($a);", helpers.empty() ? "_mm_V_" + name + "_ps" : "@" + name);
    all.push_back(s.declare(name, "", {to, a}, ir::Store{to.at(lane), value}, text, std::move(helpers)));
  };
  const auto of_lane = [&](Op op) { return ir::apply(op, {a(lane)}); };
  add("sqrt", of_lane(Op::sqrt), {});
  add("exp", of_lane(Op::exp), {limited_helper, series_helper, exp_helper});
  add("logistic", 1 / (1 + ir::apply(Op::exp, {0 - a(lane)})), {limited_helper, series_helper, logistic_helper});
  // Both are fitted for the least relative error, 1.4e-8 before rounding.
  add("tanh", of_lane(Op::tanh),
      {limited_helper,
       sigmoid_helper("tanh", 9, {0.999999988, 0.134132465, 0.00353402636, 2.12510369e-5, 1.42692195e-8},
                      {1, 0.467465692, 0.0260227494, 0.000334886402, 8.14511955e-7})});
  add("erf", of_lane(Op::erf),
      {limited_helper,
       sigmoid_helper("erf", 4, {1.12837915, 0.187899933, 0.0524799928, 0.00367402312, 0.000285676361, 2.10825707e-6},
                      {1, 0.499854854, 0.113129875, 0.0147850794, 0.00114552234, 3.87317612e-5})});
}

}  // namespace convmill::x86
