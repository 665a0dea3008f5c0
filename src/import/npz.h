#pragma once

#include <map>
#include <string>
#include <string_view>

#include "support/array.h"

namespace convmill::importer {

/// Whether the bytes start as a zip archive does.
bool is_npz(std::string_view bytes);

/// The arrays of a NumPy .npz archive, stored or compressed, by name. Throws ModelError.
std::map<std::string, Array> read_npz(std::string_view bytes);

}  // namespace convmill::importer
