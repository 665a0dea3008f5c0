#pragma once

#include <string>
#include <vector>

namespace convmill {

/// Rows of cells in aligned columns. `alignment` has a `<` or a `>` for each column.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

/// Such as "1,234,567".
std::string with_commas(int64_t number);

}  // namespace convmill
