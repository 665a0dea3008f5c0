#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/buffer.h"

namespace convmill::ir {

/// Operations on scalars. Both operands of a binary one have the same type. Integer arithmetic wraps, but only
/// instructions may rely on it: in plain C an overflow is undefined.
enum class Op : uint8_t {
  add,
  subtract,
  multiply,
  divide,     ///< Of integers: rounds down, and the divisor is positive.
  remainder,  ///< What that division leaves; never negative.
  min,        ///< Of floats: NaN if either is. Of two zeros, either.
  max,        ///< Likewise. With a constant, C and x86 are quickest if that comes first.
  less,
  less_equal,
  logical_and,
  select,          ///< (condition, a, b). Only the chosen side is evaluated.
  cast,            ///< Wraps to a narrower integer; truncates a float, which must be in range.
  shift_left,      ///< Of a number that is not negative.
  shift_right,     ///< Rounds down.
  multiply_high,   ///< Of int32: (a * b + 2^30) >> 31, the product of two Q31 numbers. Not both are -2^31.
  multiply_upper,  ///< Of int32: a * b >> 32.
  round_shift,     ///< Of int32: a / 2^b for b in [0, 31], with ties away from zero.
  leading_zeros,   ///< Of a positive int32.
  exclusive_or,    ///< Of numbers that are not negative.
  exp,
  log,
  sqrt,
  tanh,
  erf,
  sin,
  cos,
  atan,
  pow,
  round,  ///< To a whole float, with ties away from zero.
  rint,   ///< To a whole float, with ties to even.
  floor,
};

/// An operation's spelling: a symbol with its precedence, or a function's name with precedence 0.
struct OpInfo {
  Op op;
  std::string_view spelling;
  int arity;
  int precedence;
};
const std::vector<OpInfo>& all_ops();
const OpInfo& info_of(Op op);

/// A loop's variable, an int32.
struct Var {
  std::string name;
  bool operator==(const Var&) const = default;
};

/// An immutable, typed expression. Copies are cheap, and equality is by structure.
class Expr {
 public:
  struct Node;

  /// An int32 constant. Beside an operand of another type it takes that type.
  template <std::integral T>
  Expr(T value) : Expr{of_index(static_cast<int64_t>(value))} {}
  Expr(const Var& var);
  explicit Expr(Node node);

  DType dtype() const;
  /// The node, if it is of this kind.
  template <class Kind>
  const Kind* as() const;
  const Node& node() const { return *node_; }
  bool operator==(const Expr& other) const;

 private:
  static Expr of_index(int64_t value);
  std::shared_ptr<const Node> node_;
};

/// One element of a buffer.
struct Ref {
  Buffer buffer;
  std::vector<Expr> indices;
  bool operator==(const Ref& other) const { return buffer->name == other.buffer->name && indices == other.indices; }
};

/// Reads an element. An index on one of the `checked` axes may lie outside the buffer, and the value is then `fill`,
/// a constant. That is how padding is written.
struct Load {
  Ref ref;
  std::vector<int> checked;
  std::optional<Expr> fill;
  bool operator==(const Load&) const = default;
};

struct Integer {
  int64_t value;
  bool operator==(const Integer&) const = default;
};

struct Real {
  double value;
  /// By bits, so that a NaN equals itself and the two zeros differ.
  bool operator==(const Real& other) const;
};

struct Apply {
  Op op;
  std::vector<Expr> args;
  bool operator==(const Apply&) const = default;
};

struct Expr::Node {
  DType dtype;
  std::variant<Integer, Real, Var, Load, Apply> kind;
};

template <class Kind>
const Kind* Expr::as() const {
  return std::get_if<Kind>(&node_->kind);
}

Expr integer(DType dtype, int64_t value);
Expr real(DType dtype, double value);
/// A constant of either kind.
Expr constant(DType dtype, double value);
Expr load(Ref ref);
Expr load(Ref ref, std::vector<int> checked, const std::optional<Expr>& fill);
/// Builds any operation but a cast, checking the operands' types.
Expr apply(Op op, std::vector<Expr> args);
/// Folds the cast of a constant, and omits one that changes nothing.
Expr cast(DType dtype, const Expr& value);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(Op::divide, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return apply(Op::remainder, {a, b}); }
inline Expr min(const Expr& a, const Expr& b) { return apply(Op::min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return apply(Op::max, {a, b}); }
inline Expr less(const Expr& a, const Expr& b) { return apply(Op::less, {a, b}); }
inline Expr less_equal(const Expr& a, const Expr& b) { return apply(Op::less_equal, {a, b}); }
inline Expr both(const Expr& a, const Expr& b) { return apply(Op::logical_and, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) { return apply(Op::select, {condition, a, b}); }
inline Expr multiply_high(const Expr& a, const Expr& b) { return apply(Op::multiply_high, {a, b}); }
inline Expr round_shift(const Expr& a, const Expr& b) { return apply(Op::round_shift, {a, b}); }

/// The condition that the index on `axis` lies inside the buffer.
Expr is_inside(const Ref& ref, int axis);

/// The value of an integer constant.
std::optional<int64_t> as_integer(const Expr& expr);
/// The node, if it applies `op`.
const Apply* as_op(const Expr& expr, Op op);
/// Whether this is a constant, of either kind, with this value.
bool is_constant(const Expr& expr, double value);

/// An operation's operands, or a load's indices.
std::span<const Expr> children(const Expr& expr);
/// The same node over changed children.
Expr map_children(const Expr& expr, const std::function<Expr(const Expr&)>& change);
/// Changes every node, children first.
Expr map_nodes(const Expr& expr, const std::function<Expr(const Expr&)>& change);
bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& test);

bool uses(const Expr& expr, const Var& var);
bool has_load(const Expr& expr);
Expr substitute(const Expr& expr, const Var& var, const Expr& value);

}  // namespace convmill::ir
