#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace convmill::ir {

struct Instruction;
struct Stmt;
/// Statements that run in order.
using Block = std::vector<Stmt>;

/// How a loop is to be emitted. None of this changes what it means.
struct LoopMarks {
  bool unrolled = false;
  /// The hardware's workers among which the iterations are shared, such as "thread.x".
  std::string bound_to;
  /// How many iterations' staged copies may be in flight at once.
  int stages = 1;
  bool operator==(const LoopMarks&) const = default;
};

/// Runs `body` once for each value of `var` in [0, extent).
struct For {
  Var var;
  Expr extent;
  Block body;
  LoopMarks marks;
};

struct If {
  Expr condition;
  Block body, otherwise;
};

/// Runs `body` with a new buffer, whose elements start with any value.
struct Alloc {
  Buffer buffer;
  Block body;
};

/// target = value
struct Store {
  Ref target;
  Expr value;
};

/// target = op(target, value), for add, min or max. Schedules may change the order of the steps onto one element.
struct Reduce {
  Op op;
  Ref target;
  Expr value;
};

/// Part of a buffer, as an instruction's operand: element (i, j) lies i * strides[0] + j * strides[1] after `first`.
struct View {
  Ref first;
  std::vector<int64_t> strides;
  bool operator==(const View&) const = default;
};
/// A view or, for a scalar operand, a value.
using Argument = std::variant<Expr, View>;

/// Runs the instruction's meaning on the arguments.
struct Call {
  const Instruction* instruction;
  std::vector<Argument> arguments;
  /// Keeps alive an instruction that was generated from parameters.
  std::shared_ptr<const Instruction> owner;
};

/// A statement is a plain value: a copy shares nothing that can change.
struct Stmt {
  Stmt(For node) : kind{std::move(node)} {}
  Stmt(If node) : kind{std::move(node)} {}
  Stmt(Alloc node) : kind{std::move(node)} {}
  Stmt(Store node) : kind{std::move(node)} {}
  Stmt(Reduce node) : kind{std::move(node)} {}
  Stmt(Call node) : kind{std::move(node)} {}

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(&kind);
  }

  std::variant<For, If, Alloc, Store, Reduce, Call> kind;
};

/// One function of the generated code. Its parameters do not overlap.
struct Kernel {
  std::string name;
  std::vector<Buffer> parameters;
  Block body;
  /// For a kernel that has been scheduled: what the schedule started from, and the primitives that it applied.
  std::shared_ptr<const Kernel> plain;
  std::vector<std::string> primitives;

  const Kernel& unscheduled() const { return plain ? *plain : *this; }
};

/// A loop for each variable, the first outermost, around `body`.
Block nest(std::span<const Var> vars, const Shape& extents, Block body);
/// The same loop around another body.
For around(const For& loop, Block body);
/// The variables PREFIX0, PREFIX1 and so on.
std::vector<Var> numbered(std::string_view prefix, size_t count);
std::vector<Expr> as_indices(std::span<const Var> vars);
void append(Block& block, Block more);

}  // namespace convmill::ir
