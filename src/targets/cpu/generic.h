#pragma once

#include "emit/program.h"
#include "targets/cpu/functions.h"

/// Texts in the vector extension of gcc and clang, for registers of four lanes. An instruction set starts from these,
/// and replaces those that it can do better.
namespace convmill::cpu {

/// A value is an array of registers, each `@floats` or `@ints`. C compilers keep its elements apart, in registers.
constexpr ir::Memory generic_memory{"vector", "@float_lanes", "@int_lanes"};

/// What the texts need around them. `includes` comes first.
Dialect generic_dialect(const Isa& isa, const std::string& includes, std::vector<std::string> cflags);

/// There is one for every operation that the schedules cannot do without.
std::optional<Text> generic_text(const Isa& isa, const VectorOp& op);

/// The statement once for each register that `count` lanes take. In it `#` stands for that register's subscript, `%o`
/// for its first lane and `%n` for its number of lanes.
std::string for_each_register(int64_t count, std::string_view statement);

/// The words that the generic functions are written in, and the definitions of all but `fma`, `min` and `max`.
Vocabulary generic_vocabulary();
std::string generic_arithmetic();

/// The text of exp, logistic, tanh or erf, if the operation is one of them.
std::optional<Text> function_text(const VectorOp& op, const Vocabulary& words);

}  // namespace convmill::cpu
