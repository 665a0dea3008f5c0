#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "meter/cost.h"
#include "targets/runner.h"

namespace convmill {

/// The machine of QEMU's on which a Cortex-M target's code runs.
struct Board : OnBoard {
  /// Each board has this much ROM, and this much RAM, once the start-up code and the C library have theirs.
  static constexpr int64_t memory_bytes = 3'800'000;

  /// That of the Cortex-M target with this name.
  static Board of(const std::string& target);

  /// Builds a program in `folder` from C sources or objects and their flags. It may include "meter.h", and its files
  /// are those of the folder. Like the rest, this throws ToolError if a tool is missing.
  void link(const std::filesystem::path& folder, const std::vector<std::string>& arguments) const;
  /// Runs that program. Throws InternalError if it faults or its status is not 0.
  void run(const std::filesystem::path& folder) const;
  /// The same, and gives the cost of each region that it marks.
  std::vector<meter::Cost> measure(const std::filesystem::path& folder) const;
};

/// Whether the cross compiler and QEMU are installed.
bool has_board_tools();

}  // namespace convmill
