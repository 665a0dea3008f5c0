#pragma once

#include "targets/cpu/isa.h"
#include "targets/target.h"

namespace convmill::cpu {

/// A target with every strategy that suits the instruction set, which must outlive it. The caller adds its summary, its
/// dialect and its runner.
Target vector_target(const Isa& isa, const TargetOptions& options);

}  // namespace convmill::cpu
