#pragma once

#include <string>
#include <vector>

#include "ir/instruction.h"

namespace convmill::x86 {

/// A vector instruction set.
struct Isa {
  std::string name;
  /// The number of 32-bit lanes in a register, and of registers.
  int64_t lanes, registers;
  ir::Memory memory;
  /// AVX-512 as we use it: with masks and with VNNI.
  bool is_avx512;
  /// Each comes for every number of lanes, so that a tail is a loop like any other. Larger patterns come first.
  std::vector<ir::Instruction> instructions;

  /// (start, bytes): fetches the line that lies so far after `start`, even past the end of its buffer.
  const ir::Instruction& prefetch(DType dtype) const;
};

const Isa& avx2();
const Isa& avx512();
/// The same with AVX-512 BF16, whose instructions come first.
const Isa& avx512_bf16();

}  // namespace convmill::x86
