#pragma once

#include "emit/program.h"

namespace convmill {

/// Bytes of the arena that hold one thing, from the start of one layer to the end of another.
struct Occupant {
  int64_t offset, bytes;
  size_t first, last;
  bool is_scratch = false;
};

/// What the program's kernels read and write in the arena. A chain's tensors and rings count for all its layers.
std::vector<Occupant> arena_occupants(const Program& program);

/// The bytes that are in use during a layer. Those that two tensors of a chain share count once.
int64_t bytes_in_use(const std::vector<Occupant>& occupants, size_t layer);

}  // namespace convmill
