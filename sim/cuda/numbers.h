#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace cudasim {

enum class Kind : uint8_t { bits, natural, integer, predicate, f16, bf16, tf32, f32, f64 };

/// One of PTX's types. `f16x2` has 2 parts of 2 bytes.
struct Type {
  Kind kind = Kind::bits;
  int bytes = 4, parts = 1;

  bool is_real() const { return kind >= Kind::f16; }
  bool is_signed() const { return kind == Kind::integer; }
  int size() const { return bytes * parts; }
};

std::optional<Type> type_named(std::string_view name);

/// Keeps the low bits that make up an integer type, and extends them to 64.
struct Extension {
  explicit Extension(Type type)
      : mask{~uint64_t{0} >> (64 - 8 * type.size())}, sign{type.is_signed() ? mask / 2 + 1 : 0} {}
  uint64_t operator()(uint64_t bits) const { return ((bits & mask) ^ sign) - sign; }

  uint64_t mask, sign;
};

enum class Rounding : uint8_t { nearest_even, nearest_away, to_zero, down, up };

/// The value of the low 16 bits. It has no branch, so that loops over it are vectorised.
inline float from_half(uint32_t bits) {
  const uint32_t shifted = (bits & 0x7fffU) << 13, exponent = shifted & 0x0f800000U;
  const uint32_t tiny = -static_cast<uint32_t>(exponent == 0), huge = -static_cast<uint32_t>(exponent == 0x0f800000U);
  const uint32_t rebased = shifted + (112U << 23) + (tiny & (1U << 23)) + (huge & (112U << 23));
  const float magnitude = std::bit_cast<float>(rebased) - std::bit_cast<float>(tiny & (113U << 23));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000U) << 16);
}

/// Between a floating-point type's bits and their value.
double real_of(Kind kind, uint64_t bits);
uint64_t bits_of(Kind kind, double value, Rounding rounding = Rounding::nearest_even);

}  // namespace cudasim
