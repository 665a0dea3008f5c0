#include "cuda/numbers.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace cudasim {
namespace {

/// Rounds to a binary format that is narrower than double.
uint64_t narrowed(double value, int exponent_bits, int fraction_bits, Rounding rounding) {
  const uint64_t sign_bit = uint64_t{1} << (exponent_bits + fraction_bits);
  const uint64_t infinity = sign_bit - (uint64_t{1} << fraction_bits), sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return sign_bit - 1;
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  const auto bits = std::bit_cast<uint64_t>(std::abs(value));
  const int exponent = static_cast<int>(bits >> 52) - 1023 + (1 << (exponent_bits - 1)) - 1;
  const int dropped = std::min(52 - fraction_bits + std::max(0, 1 - exponent), 63);
  const uint64_t digits = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
  const uint64_t kept = digits >> dropped, rest = digits - (kept << dropped), half = uint64_t{1} << (dropped - 1);
  const bool is_nearest = rounding <= Rounding::nearest_away;
  const bool goes_outwards = rounding == (sign != 0 ? Rounding::down : Rounding::up);
  const bool carries = is_nearest
                           ? rest > half || (rest == half && (rounding == Rounding::nearest_away || kept % 2 == 1))
                           : goes_outwards && rest != 0;
  const uint64_t result =
      (static_cast<uint64_t>(std::max(exponent, 1) - 1) << fraction_bits) + kept + (carries ? 1 : 0);
  return sign | std::min(result, is_nearest || goes_outwards ? infinity : infinity - 1);
}

}  // namespace

std::optional<Type> type_named(std::string_view name) {
  using enum Kind;
  static const std::map<std::string_view, Type> types{
      {"b8", {bits, 1}},    {"b16", {bits, 2}},     {"b32", {bits, 4}},    {"b64", {bits, 8}},
      {"u8", {natural, 1}}, {"u16", {natural, 2}},  {"u32", {natural, 4}}, {"u64", {natural, 8}},
      {"s8", {integer, 1}}, {"s16", {integer, 2}},  {"s32", {integer, 4}}, {"s64", {integer, 8}},
      {"f16", {f16, 2}},    {"f16x2", {f16, 2, 2}}, {"bf16", {bf16, 2}},   {"bf16x2", {bf16, 2, 2}},
      {"tf32", {tf32, 4}},  {"f32", {f32, 4}},      {"f64", {f64, 8}},     {"pred", {predicate, 4}}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional{found->second};
}

double real_of(Kind kind, uint64_t bits) {
  const auto low = static_cast<uint32_t>(bits);
  switch (kind) {
    case Kind::f16: return from_half(low);
    case Kind::bf16: return std::bit_cast<float>(low << 16);
    case Kind::f64: return std::bit_cast<double>(bits);
    default: return std::bit_cast<float>(low);
  }
}

uint64_t bits_of(Kind kind, double value, Rounding rounding) {
  switch (kind) {
    case Kind::f16: return narrowed(value, 5, 10, rounding);
    case Kind::bf16: return narrowed(value, 8, 7, rounding);
    case Kind::tf32: return narrowed(value, 8, 10, rounding) << 13;
    case Kind::f64: return std::bit_cast<uint64_t>(value);
    default: return narrowed(value, 8, 23, rounding);
  }
}

}  // namespace cudasim
