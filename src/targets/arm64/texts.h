#pragma once

#include "targets/cpu/generic.h"

/// The texts of Arm's Advanced SIMD instructions. An operation takes up to four registers.
namespace convmill::arm64 {

using cpu::Text;
using cpu::VectorOp;

/// The helpers that most texts use.
extern const char* const prologue;

/// An expression for a register that holds the `bytes` at `offset` elements after a pointer, and perhaps fewer than 16.
std::string register_at(std::string_view pointer, const std::string& offset, int64_t bytes);

/// Of `dot` and `dot_down`, and of the moves to and from the sums of a pair of pixels.
Text product_text(const VectorOp& op);
std::optional<Text> spell(const cpu::Isa& isa, const VectorOp& op);

/// What a processor must have: the bits of Linux's AT_HWCAP and AT_HWCAP2, and Apple's name for the newest feature.
struct Capabilities {
  uint64_t hwcap = 0, hwcap2 = 0;
  std::string_view apple;
};
/// Makes the run function fail on a processor that lacks them.
void add_cpu_check(Dialect& dialect, const Capabilities& needed);

}  // namespace convmill::arm64
