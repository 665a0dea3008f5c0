#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "support/array.h"

namespace convmill::importer {

/// The arrays of a NumPy .npz archive, stored or compressed, by name. Throws ModelError.
std::map<std::string, Array> read_npz(const std::filesystem::path& file);

}  // namespace convmill::importer
