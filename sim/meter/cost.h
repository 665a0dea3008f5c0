#pragma once

#include <map>

#include "meter/timing.h"

namespace meter {

/// What each line that the flash's caches miss adds to the cycles.
constexpr int64_t wait_states = 5;

/// What a region took. The marks themselves are left out.
struct Cost {
  int64_t instructions = 0;
  /// These stay 0 for a core that has no model.
  int64_t cycles = 0, cycles_from_flash = 0;

  Cost& operator+=(const Cost& more);
};

/// A linked program, from the output of `objdump -dz`.
class Listing {
 public:
  explicit Listing(const std::string& text);

  uint32_t address_of(const std::string& function) const { return functions_.at(function); }
  /// The cost of each region in the plugin's counts. `model` may be null.
  std::vector<Cost> costs(const std::string& counts, const Model* model) const;

 private:
  Run run_at(uint32_t pc, int64_t length) const;

  std::map<std::string, uint32_t> functions_;
  /// What follows the address on each line.
  std::map<uint32_t, std::string> lines_;
};

}  // namespace meter
