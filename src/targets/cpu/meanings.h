#pragma once

#include "targets/cpu/isa.h"

namespace convmill::cpu {

/// Every operation that a schedule may ask of the instruction set. Where two fit one expression, the first is taken.
std::vector<VectorOp> operations_of(const Isa& isa);

/// The operation's name, operands and meaning, without a text.
ir::Instruction meaning_of(const Isa& isa, const VectorOp& op);

/// The type of a lane that holds an element of this type.
constexpr DType lane_type(DType stored) { return is_float(stored) ? DType::float32 : DType::int32; }

}  // namespace convmill::cpu
