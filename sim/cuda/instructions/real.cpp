#include <cmath>
#include <limits>

#include "cuda/instructions/lanewise.h"

/// Floating-point arithmetic. The `.approx` forms are rounded correctly, which is within their bounds.
namespace cudasim {
namespace {

CUDASIM_ALSO_FOR("fma")
void fused_multiply_add(const uint32_t* a, const uint32_t* b, const uint32_t* c, float* __restrict result) {
  for (int lane = 0; lane < lanes; ++lane)
    result[lane] = __builtin_fmaf(lane_of<float>(a, lane), lane_of<float>(b, lane), lane_of<float>(c, lane));
}

/// What the rounded sum lacks.
double error_of_sum(double a, double b) {
  const double sum = a + b, of_b = sum - a;
  return std::isfinite(sum) ? (a - (sum - of_b)) + (b - of_b) : 0;
}

/// For a double, the sum with the rounding asked for. For a narrower type, one that can still be rounded once more.
double sum_for(Kind kind, Rounding rounding, double a, double b) {
  const double sum = a + b, error = error_of_sum(a, b);
  if (error == 0) return sum == 0 && rounding == Rounding::down ? -(-a - b) : sum;
  const bool moves = kind != Kind::f64               ? std::bit_cast<uint64_t>(sum) % 2 == 0
                     : rounding == Rounding::to_zero ? (error < 0) != (sum < 0)
                                                     : rounding == (error < 0 ? Rounding::down : Rounding::up);
  return moves ? std::nextafter(sum, error * std::numeric_limits<double>::infinity()) : sum;
}

/// NaN loses, and -0 is less than 0.
template <class T>
T lesser(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

using Formula = std::function<double(double, double, double)>;

Formula formula_of(Site& site, Kind kind, Rounding rounding) {
  using D = double;
  const std::string_view op = site.opcode();
  if (op == "add") return [=](D a, D b, D) { return sum_for(kind, rounding, a, b); };
  if (op == "sub") return [=](D a, D b, D) { return sum_for(kind, rounding, a, -b); };
  if (kind == Kind::f64 && rounding != Rounding::nearest_even) fail("the emulator does not know this rounding in f64");
  if (op == "mul") return [](D a, D b, D) { return a * b; };
  if (op == "fma" || op == "mad")
    return [=](D a, D b, D c) { return kind == Kind::f64 ? std::fma(a, b, c) : sum_for(kind, rounding, a * b, c); };
  if (op == "div") return [](D a, D b, D) { return a / b; };
  if (op == "rcp") return [](D a, D, D) { return 1 / a; };
  if (op == "sqrt") return [](D a, D, D) { return std::sqrt(a); };
  if (op == "rsqrt") return [](D a, D, D) { return 1 / std::sqrt(a); };
  if (op == "ex2") return [](D a, D, D) { return std::exp2(a); };
  if (op == "lg2") return [](D a, D, D) { return std::log2(a); };
  if (op == "sin") return [](D a, D, D) { return std::sin(a); };
  if (op == "cos") return [](D a, D, D) { return std::cos(a); };
  if (op == "tanh") return [](D a, D, D) { return std::tanh(a); };
  if (op == "abs") return [](D a, D, D) { return std::abs(a); };
  if (op == "neg") return [](D a, D, D) { return -a; };
  if (op == "copysign") return [](D a, D b, D) { return std::copysign(b, a); };
  if (op != "min" && op != "max") return {};
  if (site.count() != 3) fail("the emulator knows min and max of two values only");
  return [sign = op == "min" ? 1 : -1, keeps_nan = site.has("NaN")](D a, D b, D) {
    return keeps_nan && std::isunordered(a, b) ? a + b : sign * lesser(sign * a, sign * b);
  };
}

/// With `.ftz`, a subnormal value is zero.
double flushed(double value, Kind kind) {
  const double least = kind == Kind::f16 ? 0x1p-14 : kind == Kind::f64 ? 0x1p-1022 : 0x1p-126;
  return std::abs(value) < least ? std::copysign(0.0, value) : value;
}

/// Whether a comparison holds if its operands are less, equal, greater or unordered.
struct Outcomes {
  explicit Outcomes(Site& site) {
    const std::string_view how =
        site.choice({"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
    if (how.empty()) fail("the comparison is missing");
    const bool differs = how.starts_with("ne") || how == "num";
    less = word_of(differs || how[0] == 'l');
    more = word_of(differs || how[0] == 'g');
    same = word_of(how == "num" || how[0] == 'e' || (!differs && how[1] == 'e'));
    unordered = word_of(how == "nan" || how.back() == 'u');
  }
  template <class T>
  uint32_t of(T a, T b) const {
    return (word_of(a < b) & less) | (word_of(a == b) & same) | (word_of(a > b) & more) |
           (word_of(std::isunordered(a, b)) & unordered);
  }

  uint32_t less, same, more, unordered;
};

Action decode_real_comparison(Site& site) {
  const Type to = site.opcode() == "set" ? site.type() : Type{Kind::predicate}, from = site.types().back();
  const Outcomes outcomes{site};
  const bool flushes = site.has("ftz");
  if (to.kind == Kind::predicate && from.kind == Kind::f32 && !flushes)
    return lanewise(site, [=](float a, float b) { return outcomes.of(a, b); });
  if (site.count() != 3 || !from.is_real()) fail("the emulator does not know this form of comparison");
  const int bits = 8 * from.bytes;
  const uint64_t truth = to.is_real() ? bits_of(to.kind, 1) : from.parts == 2 ? 0xffff : all_lanes;
  return lane_by_lane(site, from, [=](uint64_t a, uint64_t b, uint64_t, uint64_t) {
    uint64_t result = 0;
    for (int part = 0; part < from.parts; ++part) {
      const double x = real_of(from.kind, a >> bits * part), y = real_of(from.kind, b >> bits * part);
      const uint32_t holds = flushes ? outcomes.of(flushed(x, from.kind), flushed(y, from.kind)) : outcomes.of(x, y);
      result |= (holds != 0 ? truth : 0) << bits * part;
    }
    return result;
  });
}

Action decode_plain_f32(Site& site) {
  const std::string_view op = site.opcode();
  if (op == "add") return lanewise(site, [](float a, float b) { return a + b; });
  if (op == "sub") return lanewise(site, [](float a, float b) { return a - b; });
  if (op == "mul") return lanewise(site, [](float a, float b) { return a * b; });
  if (op == "div") return lanewise(site, [](float a, float b) { return a / b; });
  if (op == "min" && !site.has("NaN")) return lanewise(site, [](float a, float b) { return lesser(a, b); });
  if (op == "max" && !site.has("NaN")) return lanewise(site, [](float a, float b) { return -lesser(-a, -b); });
  if (op != "fma") return {};
  const Type type = site.type();
  return [a = site.source_row(site[1], type), b = site.source_row(site[2], type), c = site.source_row(site[3], type),
          target = site.target_row(site[0])](Warp& warp, Mask mask) {
    std::array<float, lanes> result;
    fused_multiply_add(warp.row(a), warp.row(b), warp.row(c), result.data());
    if (mask == all_lanes)
      std::memcpy(warp.row(target), &result, sizeof result);
    else
      warp.write({target}, &result, mask);
  };
}

/// What `.ftz`, `.sat`, `.relu` and `.satfinite` do to a result.
struct Finish {
  Finish(Site& site, Kind kind, Rounding rounding)
      : kind{kind},
        rounding{rounding},
        flushes{site.has("ftz")},
        saturates{site.has("sat")},
        rectifies{site.has("relu")},
        stays_finite{site.has("satfinite")} {}

  bool is_plain() const {
    return rounding == Rounding::nearest_even && !flushes && !saturates && !rectifies && !stays_finite;
  }
  double input(Kind from, uint64_t bits) const {
    return flushes ? flushed(real_of(from, bits), from) : real_of(from, bits);
  }
  uint64_t operator()(double value) const {
    if (saturates) value = value > 0 ? std::min(value, 1.0) : 0;
    if (rectifies && value <= 0) value = 0;
    const uint64_t bits = bits_of(kind, flushes ? flushed(value, kind) : value, rounding);
    if (!stays_finite || !std::isinf(real_of(kind, bits))) return bits;
    return bits_of(kind, std::copysign(std::numeric_limits<double>::max(), value), Rounding::to_zero);
  }

  Kind kind;
  Rounding rounding;
  bool flushes, saturates, rectifies, stays_finite;
};

double to_integral(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::to_zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

/// A double from which a narrower type rounds as it would from the integer itself.
double nearly(uint64_t extended, bool is_signed, Kind to, Rounding rounding) {
  const double high =
      is_signed ? static_cast<double>(static_cast<int64_t>(extended) >> 32) : static_cast<double>(extended >> 32);
  return sum_for(to, rounding, high * 0x1p32, static_cast<double>(extended & 0xffffffffU)) + 0.0;
}

template <class To, class From>
Action integer_conversion(Site& site, Extension from, Extension to) {
  return lanewise(site, [=](From a) { return static_cast<To>(to(from(a))); });
}

Action decode_integer_conversion(Site& site, Type to, Type from) {
  using U = uint64_t;
  const Extension of_source{from}, of_target{to};
  const bool packs = site.has("pack");
  if (!site.has("sat")) {
    const bool wide_source = site.source(site[1], from).is_wide;
    if (site.target(site[0]).is_wide)
      return (wide_source ? integer_conversion<U, U> : integer_conversion<U, uint32_t>)(site, of_source, of_target);
    return (wide_source ? integer_conversion<uint32_t, U> : integer_conversion<uint32_t, uint32_t>)(site, of_source,
                                                                                                    of_target);
  }
  const auto saturated = [=](U bits) -> U {
    const U value = of_source(bits), most = of_target.mask - of_target.sign;
    if (from.is_signed() && static_cast<int64_t>(value) < 0) return std::max<int64_t>(value, 0 - of_target.sign);
    return std::min(value, most);
  };
  return lane_by_lane(site, from, [=, bits = 8 * to.bytes](U a, U b, U c, U) {
    return packs ? (c << bits | (saturated(a) & of_target.mask)) << bits | (saturated(b) & of_target.mask)
                 : saturated(a);
  });
}

Action decode_cvt(Site& site) {
  using U = uint64_t;
  const Type to = site.type(0), from = site.type(1);
  if (!to.is_real() && !from.is_real()) return decode_integer_conversion(site, to, from);
  const std::optional<Rounding> integral = site.rounding("i");
  const Finish finish{site, to.kind, site.rounding().value_or(Rounding::nearest_even)};
  if (to.kind == Kind::f32 && finish.is_plain() && !integral) {
    if (from.kind == Kind::f16) return lanewise(site, [](uint32_t a) { return from_half(a); });
    if (from.kind == Kind::bf16) return lanewise(site, [](uint32_t a) { return a << 16; });
  }
  if (!from.is_real())
    return lane_by_lane(site, from, [=, extend = Extension{from}](U a, U, U, U) {
      return finish(nearly(extend(a), from.is_signed(), to.kind, finish.rounding));
    });
  const auto value_of = [=](U bits) {
    const double value = finish.input(from.kind, bits);
    return integral ? to_integral(value, *integral) : value;
  };
  if (to.is_real())
    return lane_by_lane(site, from, [=](U a, U b, U, U) {
      return to.parts == 2 ? finish(value_of(a)) << 16 | finish(value_of(b)) : finish(value_of(a));
    });
  return lane_by_lane(site, from, [=, range = Extension{to}](U a, U, U, U) -> U {
    const double value = value_of(a);
    if (std::isnan(value)) return to.bytes == 8 || from.bytes == 8 ? range(range.mask / 2 + 1) : 0;
    if (value >= static_cast<double>(range.mask - range.sign)) return range.mask - range.sign;
    if (value <= -static_cast<double>(range.sign)) return 0 - range.sign;
    return value < 0 ? static_cast<U>(static_cast<int64_t>(value)) : static_cast<U>(value);
  });
}

}  // namespace

Action decode_real(Site& site) {
  const std::string_view op = site.opcode();
  if (op == "set" || op == "setp") return decode_real_comparison(site);
  if (site.types().size() != 1 || !site.type().is_real() || op == "ld" || op == "st") return {};
  const Type type = site.type();
  if (op == "testp") {
    const std::string_view test = site.choice({"finite", "infinite", "number", "notanumber"});
    return lane_by_lane(site, type, [=](uint64_t a, uint64_t, uint64_t, uint64_t) {
      const double value = real_of(type.kind, a);
      return word_of(test == "finite"     ? std::isfinite(value)
                     : test == "infinite" ? std::isinf(value)
                                          : std::isnan(value) != (test == "number"));
    });
  }
  const Finish finish{site, type.kind, site.rounding().value_or(Rounding::nearest_even)};
  Formula formula = formula_of(site, type.kind, finish.rounding);
  if (!formula) return {};
  site.ignore({"approx", "full"});
  if (type.kind == Kind::f32 && finish.is_plain())
    if (Action action = decode_plain_f32(site)) return action;
  return lane_by_lane(site, type, [=, formula = std::move(formula)](uint64_t a, uint64_t b, uint64_t c, uint64_t) {
    uint64_t result = 0;
    for (int shift = 0; shift < 16 * type.parts; shift += 16)
      result |= finish(formula(finish.input(type.kind, a >> shift), finish.input(type.kind, b >> shift),
                               finish.input(type.kind, c >> shift)))
                << shift;
    return result;
  });
}

Action decode_conversion(Site& site) { return site.opcode() == "cvt" ? decode_cvt(site) : Action{}; }

}  // namespace cudasim
