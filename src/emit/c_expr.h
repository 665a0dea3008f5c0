#pragma once

#include <string>
#include <vector>

#include "ir/bounds.h"

namespace convmill {

/// What C text needs defined before it. `@` stands for the prefix of the model's symbols, here and in that text.
struct Prelude {
  /// In order of first use.
  std::vector<std::string> helpers;
  bool uses_math = false;
  /// Whether the text is for a GPU.
  bool is_cuda = false;
  /// Whether it may use Arm's SSAT, USAT and SMMLA, which gcc seldom finds for itself in a loop.
  bool has_arm_dsp = false;

  void add(const std::string& helper);
  /// The helpers, each after an empty line.
  std::string text() const;
};

/// The 16-bit floats, which C99 lacks, are kept as their bits.
std::string_view c_type(DType dtype);

std::string c_literal(DType dtype, int64_t value);
std::string c_literal(double value, Prelude& prelude);

/// An expression in C. Loop variables are `ptrdiff_t`, so that addresses need no widening; on a GPU they are `int`.
std::string c_expr(const ir::Expr& expr, const ir::Scope& scope, Prelude& prelude);
/// An element as an lvalue.
std::string c_element(const ir::Ref& ref, const ir::Scope& scope, Prelude& prelude);

}  // namespace convmill
