#pragma once

#include <iosfwd>

#include "emit/c_expr.h"
#include "emit/program.h"

namespace convmill {

/// The elements, as the lines of an initialiser.
void write_numbers(std::ostream& out, const Array& data, Prelude& prelude);

/// The model's constants, in a source file of their own. Up to 1 MB they are typed arrays. Past that they are string
/// literals, which compile twenty times as fast, and hold little-endian bytes.
class Weights {
 public:
  explicit Weights(const Program& program);

  /// The `extern` declarations of them all.
  std::string declarations() const;
  /// A pointer to a constant parameter of a step.
  std::string pointer(size_t step, const ir::BufferInfo& parameter) const;
  void write(std::ostream& out) const;

 private:
  std::string symbol(size_t step, const ir::BufferInfo& parameter) const;
  std::string declarator(const std::string& symbol, const Array& data) const;

  const Program& program_;
  bool as_strings_;
  std::vector<std::pair<std::string, Array>> arrays_;
};

}  // namespace convmill
