#pragma once

#include <nlohmann/json_fwd.hpp>

#include "import/common/inputs.h"

/// What a file says of a model's inputs and outputs. None of this decodes a weight.
namespace convmill {

/// The inputs that the options leave unbound, with the extents that they fix.
std::vector<importer::DeclaredInput> declared_inputs(const std::filesystem::path& file, std::string_view bytes,
                                                     ImportOptions options);

/// What ONNX Runtime tells of a model: "inputs" and "outputs", each with "name", "type" and "shape"; and "meta".
nlohmann::json describe_onnx(const std::filesystem::path& file, std::string_view bytes);

/// What LiteRT tells of one: a list of its signatures or, if it has none, of one with an empty "key". Each has "inputs"
/// and "outputs" in the order of its subgraph, with the details of their tensors, and the signature's "names" for them.
nlohmann::json describe_tflite(const std::filesystem::path& file, std::string_view bytes);

}  // namespace convmill
