#pragma once

#include <string>

namespace convmill {

/// The operators in each format's table, as the Markdown of docs/operators.md.
std::string list_operators();

}  // namespace convmill
