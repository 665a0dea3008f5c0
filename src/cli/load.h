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
  /// For each input whose batch was left open: what it was fixed at.
  std::map<std::string, int64_t> open_batches;
};
Job read_job(const Request& request);

struct Loaded {
  Compilation compilation;
  /// The tensors of the `--input` files.
  std::vector<Array> inputs;
  /// As the job's.
  std::map<std::string, int64_t> open_batches;

  /// The inputs, or random ones if there are none.
  std::vector<Array> inputs_or_random(uint64_t seed) const;
};

/// Reads the files that a request names, and compiles its model.
Loaded load(const Request& request);

}  // namespace convmill
