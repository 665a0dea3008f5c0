#pragma once

#include <iosfwd>

#include "emit/c_expr.h"
#include "emit/program.h"
#include "support/files.h"

namespace convmill {

/// The elements, as the lines of an initialiser.
void write_numbers(std::ostream& out, const Array& data, Prelude& prelude);

/// The model's constants, which lie apart from its code, in one of the forms of `WeightForm`.
class Weights {
 public:
  explicit Weights(const Program& program);

  /// What the code needs before it names them.
  std::string declarations() const;
  /// A pointer to a constant parameter of a step.
  std::string pointer(size_t step, const ir::BufferInfo& parameter) const;

  /// NAME_weights.c and then, if there is one, the binary file that it includes. They refer to the program.
  std::vector<OutputFile> files() const;
  /// In the order of a `WeightForm::table`.
  std::vector<Array> arrays() const;

 private:
  struct Constant {
    std::string symbol;
    Array data;
    /// In the binary file.
    int64_t offset;
  };

  std::string symbol(size_t step, const ir::BufferInfo& parameter) const;
  std::string declarator(const Constant& constant) const;
  std::string banner() const;
  void write_initializers(std::ostream& out) const;
  void write_binary(std::ostream& out) const;

  const Program& program_;
  WeightForm form_;
  std::vector<Constant> constants_;
  std::map<std::string, size_t> by_symbol_;
  int64_t binary_bytes_ = 0;
};

}  // namespace convmill
