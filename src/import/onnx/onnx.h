#pragma once

#include <filesystem>
#include <string_view>

#include "import/common/budget.h"
#include "import/import.h"

namespace convmill::importer::onnx {

/// Translates an .onnx file, whose external data, if it has any, lies in `folder`.
graph::Graph translate(std::string_view bytes, const std::filesystem::path& folder, const ImportOptions& options,
                       Budget& budget);

}  // namespace convmill::importer::onnx
