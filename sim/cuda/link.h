#pragma once

#include "cuda/ptx.h"

namespace cudasim {

/// Where a register's 32 lanes start in a warp's file, in 32-bit words. A 64-bit register is twice as long.
using Row = uint32_t;
constexpr int lanes = 32;

/// One of 32 bits or fewer has a word for each lane, whose spare bits mean nothing. A predicate is 0 or all ones.
struct Register {
  Row row = 0;
  bool is_wide = false;
};

enum class Flow : uint8_t { next, branch, exit };

/// An instruction whose operands name nothing any more.
struct Line {
  const Statement* source;
  std::vector<Operand> guard, operands;
  Flow flow = Flow::next;
  int target = 0;
  /// Whether it lies in the innermost loop round a matrix instruction.
  bool is_in_main_loop = false;
};

/// A kernel with its calls inlined and its variables placed.
struct Linked {
  std::vector<Line> lines;
  std::vector<Register> registers;
  Row register_words = 0;
  /// For each parameter, its offset and its size.
  std::vector<std::pair<int64_t, int64_t>> parameters;
  int64_t parameter_bytes = 0, local_bytes = 0;
  /// Addresses in shared memory: of each variable, of the first, and of the dynamic part.
  std::vector<int64_t> shared_addresses;
  int64_t shared_start = 0, dynamic_start = 0, static_shared_bytes = 0;
};

/// `globals` has the address of each variable in global memory. Throws Fault.
Linked link(const Ptx& ptx, const Function& entry, const std::map<std::string_view, uint64_t>& globals);

}  // namespace cudasim
