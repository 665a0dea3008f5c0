#pragma once

#include "meter/decode.h"

/// The cycle models, for memory without wait states. docs/cortex-m.md states their rules and limits.
namespace meter {

/// Instructions that run straight through.
using Run = std::vector<Instruction>;

struct Model {
  /// The cost of `run` when `before` ran just ahead of it, with the refill if a branch led from one to the other.
  int64_t (*cycles)(const Run& before, const Run& run);
  /// What each further bus transfer of an unaligned access costs.
  int64_t transfer_cycles;
};

extern const Model m4_model, m55_model;

}  // namespace meter
