#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "import/relay/operators.h"

namespace convmill::importer::relay {

/// A 2-D layout, without its rows if the window is 1-D, and with a depth if it is 3-D.
std::string in_dimensions(std::string layout, size_t dimensions);

/// A layout with a letter for each of the window's axes and two more. `standard` is the default in 2-D.
std::string layout_of(Node& node, std::string_view attribute, const std::string& standard, size_t dimensions);

/// Runs `operation` on the data as an NHWC image or an NDHWC volume, and gives its result the layout that the call asks
/// for.
ValueId on_image(Node& node, std::string_view attribute, size_t dimensions,
                 const std::function<ValueId(ValueId)>& operation);

}  // namespace convmill::importer::relay
