#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace convmill {

/// A shape, and perhaps a type, that the user gives to an input.
struct InputType {
  Shape shape;
  /// By default the model's own type, or float32 if it has none.
  std::optional<DType> dtype;
  /// Leaves the input as the model declares it, for data that will be made to fit.
  bool as_declared = false;
};

struct ImportOptions {
  /// Fixes dynamic or untyped inputs, by name.
  std::map<std::string, InputType> input_types;
  /// The same by position among the inputs that `params` leaves unbound: either empty, or one for each. Here a
  /// float type leaves a quantised input as it is.
  std::vector<InputType> positional_types;
  /// Inputs to bind to constants, by name.
  std::map<std::string, Array> params;
};

/// Reads a .tflite, .onnx or .relay file. Throws ModelError if it is damaged, unsupported or over a limit.
graph::Graph import_model(const std::filesystem::path& file, const ImportOptions& options = {});

/// Reads named tensors from a .npz or Relay .params file.
std::map<std::string, Array> read_params(const std::filesystem::path& file);

}  // namespace convmill
