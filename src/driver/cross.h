#pragma once

#include "driver/build.h"

namespace convmill {

/// The tools that run a target's code here, if this machine's processor cannot.
const CrossTools* cross_tools_of(const Target& target);
bool are_installed(const CrossTools& tools);

/// Runs one of the tools in `folder`, and gives what it printed. Throws ToolError if it is missing or fails.
std::string run_cross_tool(const CrossTools& tools, const std::vector<std::string>& words,
                           const std::filesystem::path& folder);
/// Builds the program "harness" in `folder`: the model's code with this harness around it.
void cross_compile(const CrossTools& tools, Program program, const std::string& harness,
                   const std::filesystem::path& folder);

/// A model's generated source, built for another kind of processor and run by an emulator or a virtual machine.
class CrossBuild : public TimedBuild {
 public:
  CrossBuild(const Program& program, CrossTools tools);

  bool is_emulated() const override { return tools_.modelled_core.has_value(); }
  std::string description() const override;

 private:
  CrossTools tools_;
};

}  // namespace convmill
