#pragma once

#include "cli/request.h"
#include "driver/tuning.h"

namespace convmill {

/// What the files that a request names hold.
struct Job {
  graph::Graph model;
  CompileOptions options;
  std::vector<Array> inputs;
  /// For this model and target, with nothing tried. It is set only for a request that reads or writes a tuning file.
  Tuning blank_tuning;
};
Job read_job(const Request& request);

struct Loaded {
  Compilation compilation;
  /// The tensors of the `--input` files.
  std::vector<Array> inputs;

  /// Those, or random ones if there are none.
  std::vector<Array> inputs_or_random(uint64_t seed) const;
};

/// Reads the files that a request names, and compiles its model.
Loaded load(const Request& request);

}  // namespace convmill
