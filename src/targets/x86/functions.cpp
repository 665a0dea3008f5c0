#include "targets/x86/functions.h"

#include <fmt/format.h>

namespace convmill::x86 {
namespace {

/// With n the nearest whole number to x / ln 2, gives e^(x - n ln 2) - 1 from its Taylor series. ln 2 comes in two
/// parts, the first so short that its product with n is exact. A NaN passes through here, and through each limit below.
constexpr const char* series_helper = R"(static inline __mV @exp_series(__mV x, __mVi *n) {
  const __mV rounder = _mm_V_set1_ps(12582912.0f);
  const __mV whole = _mm_V_sub_ps(_mm_V_fmadd_ps(x, _mm_V_set1_ps(1.44269504f), rounder), rounder);
  const __mV r = _mm_V_fmadd_ps(whole, _mm_V_set1_ps(2.12194440e-4f), _mm_V_fmadd_ps(whole, _mm_V_set1_ps(-0.693359375f), x));
  __mV sum = _mm_V_fmadd_ps(r, _mm_V_set1_ps(1.0f / 5040), _mm_V_set1_ps(1.0f / 720));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(1.0f / 120));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(1.0f / 24));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(1.0f / 6));
  sum = _mm_V_fmadd_ps(r, sum, _mm_V_set1_ps(0.5f));
  *n = _mm_V_cvttps_epi32(whole);
  return _mm_V_fmadd_ps(_mm_V_mul_ps(r, r), sum, r);
}
static inline __mV @two_to(__mVi n) {
  return _mm_V_castsiV_ps(_mm_V_slli_epi32(_mm_V_add_epi32(n, _mm_V_set1_epi32(127)), 23));
}
static inline __mV @limited(__mV x, float most) {
  return _mm_V_min_ps(_mm_V_set1_ps(most), _mm_V_max_ps(_mm_V_set1_ps(-most), x));
})";

/// 2^n comes in two halves, so that the result overflows and underflows as it should.
constexpr const char* exp_helper = R"(static inline __mV @exp(__mV x) {
  __mVi n;
  const __mV series = @exp_series(@limited(x, 105.0f), &n);
  const __mVi half = _mm_V_srav_epi32(n, _mm_V_set1_epi32(1));
  return _mm_V_mul_ps(_mm_V_fmadd_ps(series, @two_to(half), @two_to(half)), @two_to(_mm_V_sub_epi32(n, half)));
})";

/// From e^2x - 1, which loses nothing near 0.
constexpr const char* tanh_helper = R"(static inline __mV @tanh(__mV x) {
  __mVi n;
  const __mV series = @exp_series(@limited(_mm_V_add_ps(x, x), 20.0f), &n);
  const __mV less_one = _mm_V_fmadd_ps(series, @two_to(n), _mm_V_sub_ps(@two_to(n), _mm_V_set1_ps(1.0f)));
  return _mm_V_div_ps(less_one, _mm_V_add_ps(less_one, _mm_V_set1_ps(2.0f)));
})";

/// The odd polynomial is fitted to atanh(erf x) on [0, 4], for the least relative error in erf: 1.6e-7.
constexpr const char* erf_helper = R"(static inline __mV @erf(__mV a) {
  const __mV x = @limited(a, 4.0f), square = _mm_V_mul_ps(x, x);
  __mV sum = _mm_V_fmadd_ps(square, _mm_V_set1_ps(1.43498369e-7f), _mm_V_set1_ps(-5.69804479e-6f));
  sum = _mm_V_fmadd_ps(square, sum, _mm_V_set1_ps(8.78219871e-5f));
  sum = _mm_V_fmadd_ps(square, sum, _mm_V_set1_ps(-6.20275387e-4f));
  sum = _mm_V_fmadd_ps(square, sum, _mm_V_set1_ps(-1.91288767e-4f));
  sum = _mm_V_fmadd_ps(square, sum, _mm_V_set1_ps(0.102768853f));
  return @tanh(_mm_V_mul_ps(x, _mm_V_fmadd_ps(square, sum, _mm_V_set1_ps(1.12837934f))));
})";

}  // namespace

void add_functions(const Spelling& s, std::vector<ir::Instruction>& all) {
  using ir::Op;
  const ir::Operand to = s.in_register(ir::Role::out, "to", DType::float32),
                    a = s.in_register(ir::Role::in, "a", DType::float32);
  const auto add = [&](Op op, std::string_view function, std::vector<std::string> helpers) {
    all.push_back(s.declare(std::string{info_of(op).spelling}, "", {to, a},
                            ir::Store{to.at(lane), ir::apply(op, {a(lane)})}, fmt::format("$to = {}($a);", function),
                            std::move(helpers)));
  };
  add(Op::sqrt, "_mm_V_sqrt_ps", {});
  add(Op::exp, "@exp", {series_helper, exp_helper});
  add(Op::tanh, "@tanh", {series_helper, tanh_helper});
  add(Op::erf, "@erf", {series_helper, tanh_helper, erf_helper});
}

}  // namespace convmill::x86
