#pragma once

#include "cli/request.h"
#include "driver/tuning.h"
#include "import/import.h"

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
  /// The other files that hold some of the model's data, by their paths from its folder.
  std::set<std::string> external_files;
};
Job read_job(const Request& request);
/// The same for a model whose file has been read already.
Job read_job(const Request& request, std::string_view model_bytes);

/// What a request tells the importers, bar the types of its `--input` files.
ImportOptions import_options(const Request& request);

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
Loaded load(Job job);

}  // namespace convmill
