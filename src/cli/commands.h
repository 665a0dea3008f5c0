#pragma once

#include <string>
#include <vector>

#include "driver/compile.h"
#include "import/image.h"

namespace convmill {

/// What the command line says.
struct Request {
  std::string model, params, labels, folder, report, tuning;
  /// Its name is empty if the user gave none.
  CompileOptions options{.name = ""};
  std::vector<std::string> input_shapes, inputs;
  ImageOptions image;
  Stage stage = Stage::graph;
  uint64_t seed = 0;
  double seconds = 1, budget = 300;
  bool json = false;
};

/// The commands. Each prints its results and gives the exit status.
int compile_command(const Request& request);
int run_command(const Request& request);
int verify_command(const Request& request);
int bench_command(const Request& request);
int show_command(const Request& request);
int tune_command(const Request& request);
int targets_command(const Request& request);
int operators_command(const Request& request);

}  // namespace convmill
