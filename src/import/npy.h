#pragma once

#include <string>
#include <string_view>

#include "support/array.h"

namespace convmill {

/// Whether the bytes start with NumPy's mark.
bool is_npy(std::string_view bytes);
/// Decodes NumPy's .npy format. Throws a ModelError at `where`.
Array parse_npy(std::string_view where, std::string_view bytes);
std::string to_npy(const Array& array);

}  // namespace convmill
