#pragma once

#include <string>
#include <vector>

#include "driver/stages.h"
#include "emit/firmware.h"
#include "import/image.h"

namespace convmill {

/// What the command line says.
struct Request {
  /// One of those in commands.h.
  int (*command)(const Request&) = nullptr;
  std::string model, params, signature, labels, folder, report, tuning;
  /// Its name is empty if the user gave none.
  CompileOptions options{.name = ""};
  std::vector<std::string> input_shapes, inputs, outputs, states;
  /// As in ImportOptions. Only Python sets it.
  bool opens_extents = false;
  ImageOptions image;
  Stage stage = Stage::source;
  std::optional<LibraryFormat> package;
  uint64_t seed = 0;
  double seconds = 1, budget = 300;
  bool json = false, stream = false, clears = false;
};

/// Reads the words after `convmill`. If they ask for help or the version, it prints that and gives nothing. Throws
/// UsageError.
std::optional<Request> parse_request(const std::vector<std::string>& words);

}  // namespace convmill
