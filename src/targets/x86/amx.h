#pragma once

#include "targets/cpu/isa.h"
#include "targets/target.h"

/// Intel's tile unit. All eight tiles have 16 rows of 64 bytes: four hold sums, two pixels and two weights.
namespace convmill::x86 {

/// Tiles 0 to 3, as one register of 32 by 32 sums. Their numbers are part of the instructions' texts, so only one
/// allocation may lie there at a time, and its C variable is a placeholder.
constexpr ir::Memory tile_memory{"tmm", "char", "char"};

/// The instructions on tiles, and those that copy a layer's input to rows for them.
const std::vector<ir::Instruction>& amx_instructions();
/// Makes a kernel configure the tiles as it starts, on whichever thread, and release them as it ends.
void configure_tiles(ir::Kernel& kernel);

/// A vector target that tries the tiles first. `isa` is AVX-512's, and must outlive it.
Target amx_target(const cpu::Isa& isa, const TargetOptions& options);

}  // namespace convmill::x86
