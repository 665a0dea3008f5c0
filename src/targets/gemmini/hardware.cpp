#include "targets/gemmini/hardware.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <map>

#include "support/error.h"
#include "support/text.h"

namespace convmill::gemmini {
namespace {

/// A local address has 14 bits for the row.
constexpr int64_t most_rows = 1 << 14;
constexpr int64_t kib = 1024;

}  // namespace

// The store controller's counter is just wide enough for the larger memory's number of rows, a power of two.
int64_t Hardware::most_store_requests() const { return 2 * std::max(scratchpad_rows, accumulator_rows) - 1; }

Hardware Hardware::parse(const std::string& where, const std::string& text) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  if (!json.is_object())
    throw UsageError{where, "the description is not a JSON object"}.hint(
        R"(the default is {{"dim": 16, "scratchpad_kib": 256, "accumulator_kib": 64}})");
  const Hardware standard;
  std::map<std::string, int64_t> values{{"dim", standard.dim},
                                        {"scratchpad_kib", standard.scratchpad_rows * standard.dim / kib},
                                        {"accumulator_kib", standard.accumulator_rows * standard.dim * 4 / kib}};
  for (const auto& [key, value] : json.items()) {
    if (!values.contains(key))
      throw UsageError{where, "there is no key '{}'", printable(key)}.hint(
          "the keys are dim, scratchpad_kib and accumulator_kib");
    if (!value.is_number_unsigned() || value > INT32_MAX || !std::has_single_bit(value.get<uint64_t>()))
      throw UsageError{where, "'{}' must be a power of two, not {}", key,
                       value.is_primitive() ? value.dump() : value.type_name()};
    values[key] = value;
  }
  const int64_t dim = values["dim"];
  if (dim < 4 || dim > 64) throw UsageError{where, "'dim' must be from 4 to 64, not {}", dim};
  const auto rows = [&](const std::string& key, int64_t row_bytes, int64_t least_rows) {
    const int64_t count = values[key] * kib / row_bytes;
    if (count < least_rows || count > most_rows)
      throw UsageError{
          where,    "'{}' is {}, which makes {} rows; there must be from {} to {}", key, values[key], count, least_rows,
          most_rows};
    return count;
  };
  // Each half must hold a block of each operand.
  return {dim, rows("scratchpad_kib", dim, 4 * dim), rows("accumulator_kib", 4 * dim, 2 * dim)};
}

}  // namespace convmill::gemmini
