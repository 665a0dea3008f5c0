#pragma once

#include <cstdint>
#include <string>

namespace convmill::gemmini {

/// What the generator was told. A row of either memory has `dim` lanes.
struct Hardware {
  int64_t dim = 16, scratchpad_rows = 16384, accumulator_rows = 1024;

  /// The most rows that one store may read, counting each as often as it is read.
  int64_t most_store_requests() const;

  /// Reads a JSON description, in which absent keys keep their defaults. Throws UsageError, naming the key at fault.
  static Hardware parse(const std::string& where, const std::string& text);
};

}  // namespace convmill::gemmini
