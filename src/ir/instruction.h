#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/bounds.h"

namespace convmill::ir {

enum class Role : uint8_t { in, out, inout };

/// In an operand's strides: whatever stride the loops have will do.
constexpr int64_t any_stride = -1;

/// One operand of an instruction. One of rank 0 that is only read is a scalar, passed by value.
struct Operand {
  Role role;
  /// Its name, type and shape. Unless its memory is a register file, any other memory serves too.
  Buffer buffer;
  /// The stride that each axis must have.
  std::vector<int64_t> strides;
  /// The integers for which the instruction keeps to its meaning, if that is not all.
  std::optional<Interval> range;

  bool is_scalar() const { return role == Role::in && buffer->shape.empty(); }
  Operand strided(std::vector<int64_t> required) const;
  Operand within(Interval values) const;

  /// An element, and its value, for writing the meaning.
  template <class... Indices>
  Ref at(const Indices&... indices) const {
    return {buffer, {Expr{indices}...}};
  }
  template <class... Indices>
  Expr operator()(const Indices&... indices) const {
    return load(at(indices...));
  }
};

/// A dense, row-major operand.
Operand operand(Role role, std::string name, DType dtype, Shape shape, Memory memory = main_memory);
/// An int32 that is passed by value.
Operand number(std::string name);

/// The meaning of an instruction that only moves a matrix or a run of elements.
Block copying(const Operand& to, const Operand& from);

/// Something that a target can do, declared once for the matcher, the interpreter, the emitter and the tests.
struct Instruction {
  /// Unique, and used in printed IR.
  std::string name;
  /// The hardware's own name for its main step, for the manifest. Empty for mere moves and the like.
  std::string mnemonic;
  std::vector<Operand> operands;
  /// It may allocate, and a loop's extent may be a scalar operand. If it reads an operand with padding, that operand
  /// has the whole extent of each checked axis, and a scalar operand in the index says where the window starts.
  Block meaning;
  /// C statements. `$a` stands for the operand a: a register, a pointer to its first element, or a scalar's value.
  /// `$a.0` is its stride along axis 0, `$a:1` the register of its row 1, and `@` the prefix of the model's symbols.
  /// Several lines get braces.
  std::string text;
  /// The C definitions of the functions that the text calls. Each is emitted once.
  std::vector<std::string> helpers;
};

/// A call of an instruction that was generated from parameters.
Call call_of(std::shared_ptr<const Instruction> instruction, std::vector<Argument> arguments = {});
Call call_of(Instruction instruction, std::vector<Argument> arguments = {});

/// The instruction's meaning, applied to the call's arguments.
Block meaning_of(const Call& call, const Scope& scope);

/// The same computation with no instructions: calls become their meanings, registers become local arrays, and no loop
/// is left unrolled.
Block emulate(Block block, const Scope& scope = {});

}  // namespace convmill::ir
