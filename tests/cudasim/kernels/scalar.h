#pragma once

#include <cstdint>

struct ScalarCase {
  uint64_t a, b;
  float x, y;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot use std::array
struct ScalarResult {
  uint64_t exact[200];
  /// Of functions that the two C libraries may round differently.
  float near[8];
};
// NOLINTEND(modernize-avoid-c-arrays)
