#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace convmill {

namespace importer {
struct DeclaredInput;
}

/// A shape, and perhaps a type, that the user gives to an input.
struct InputType {
  Shape shape;
  /// By default the model's own type, or float32 if it has none.
  std::optional<DType> dtype;
  /// Leaves the input as the model declares it, for data that will be made to fit.
  bool as_declared = false;
};

struct StatePorts {
  std::string output, input;
};

struct ImportOptions {
  /// Fixes dynamic or untyped inputs, by name.
  std::map<std::string, InputType> input_types;
  /// The same by position among the inputs that `params` leaves unbound: either empty, or one for each. Here a
  /// float type leaves a quantised input as it is.
  std::vector<InputType> positional_types;
  /// Takes every extent of the inputs for an open one, as LiteRT does when it is told to resize them.
  bool opens_extents = false;
  /// Inputs to bind to constants, by name.
  std::map<std::string, Array> params;
  /// If set, it is told of the inputs that `params` leaves unbound, before any weight is decoded.
  std::function<void(const std::vector<importer::DeclaredInput>&)> on_inputs;
  /// If set, it is told of each other file that the model takes data from, by its path from the model's folder.
  std::function<void(const std::string&)> on_external_file;
  /// The key of the signature to compile, for a .tflite file that has several.
  std::string signature;
  /// The names of the tensors that take the place of the model's own outputs, if there are any.
  std::vector<std::string> outputs;
  /// Outputs that feed inputs at the next call.
  std::vector<StatePorts> states;
};

/// Reads a .tflite, .onnx or .relay file. Under any other name, its content tells which it is. Throws ModelError if it
/// is damaged, unsupported or over a limit.
graph::Graph import_model(const std::filesystem::path& file, const ImportOptions& options = {});
/// The same for a file that has been read already, as a pipe can be only once.
graph::Graph import_model(const std::filesystem::path& file, std::string_view bytes, const ImportOptions& options);

/// Reads named tensors from a .npz or Relay .params file.
std::map<std::string, Array> read_params(const std::filesystem::path& file);

/// The tensor in a .npy file, or in a .npz file that has just one. Throws a ModelError at `where`.
Array parse_tensor(std::string_view where, std::string_view bytes);

}  // namespace convmill
