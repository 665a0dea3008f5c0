#pragma once

#include <map>
#include <string>
#include <string_view>

#include "import/common/budget.h"
#include "import/common/bytes.h"

/// TVM's binary format for tensors. Both functions throw ModelError.
namespace convmill::importer::relay {

/// The array at the reader's position.
Array read_array(ByteReader& reader, Budget& budget);

/// The arrays of a .params file, by name.
std::map<std::string, Array> parse_params(std::string_view bytes);

}  // namespace convmill::importer::relay
