#pragma once

#include <string>
#include <vector>

#include "emit/program.h"

namespace convmill {

using Cells = std::vector<std::string>;

/// Rows of cells in aligned columns, under a row of titles.
struct Table {
  /// A row for each layer: its number, name and operators.
  static Table of_names(const Program& program);
  /// The same with its result, MACs and instructions.
  static Table of_layers(const Program& program);

  void add_columns(const Cells& titles, char aligned = '>');
  /// To the row that has this number below the titles.
  void add_cells(size_t row, const Cells& cells);
  /// A last row, "in all", which ends with these.
  void add_totals(const Cells& cells);

  std::string text() const;

  std::vector<Cells> rows;
  /// A `<` or a `>` for each column.
  std::string alignment;
};

/// What a layer was tensorized onto, or "plain loops".
std::string instructions_of(const Step& step);

/// Such as "1,234,567".
std::string with_commas(int64_t number);
std::string percentage(double share);

}  // namespace convmill
