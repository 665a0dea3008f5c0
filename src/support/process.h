#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace convmill {

struct ProcessResult {
  /// The exit status, or 128 plus the number of the signal that ended it.
  int status;
  /// Standard output and standard error together.
  std::string output;
};

/// Runs a program from PATH in `folder`, with no shell, and waits for it. Gives nothing if it cannot be started.
std::optional<ProcessResult> run_process(std::vector<std::string> words, const std::filesystem::path& folder);

}  // namespace convmill
