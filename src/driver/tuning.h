#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "graph/graph.h"

namespace convmill {

/// What `tune` has found so far.
struct Tuning {
  struct Best {
    int choice;
    /// The layer's time, as a share of its time with the cost model's choice.
    double share;
  };

  /// What it is for: a model's fingerprint, and a target.
  std::string model, target;
  std::set<int> tried;
  /// By `tuning_name`; only the layers that another choice makes quicker.
  std::map<std::string, Best> layers;

  /// For CompileOptions.
  std::map<std::string, int> choices() const;
};

/// Of a model's file and the types of its inputs, so that it stays the same in every release.
std::string fingerprint(std::string_view file, const graph::Graph& model);

/// Throws UsageError if the file is damaged, of a later format, or for another model or target than `blank`.
Tuning read_tuning(const std::filesystem::path& file, const Tuning& blank);
/// The file is replaced whole or not at all.
void write_tuning(const std::filesystem::path& file, const Tuning& tuning);

}  // namespace convmill
