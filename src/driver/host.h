#pragma once

#include "driver/build.h"

namespace convmill {

/// The least times seen, in seconds.
struct Timing {
  double total;
  std::vector<double> layers;
};

/// A model's generated source, built with this machine's C compiler (`$CC`, or `cc`) and run as a program of its own.
/// An accelerator's commands go to its simulator. Other instructions that the processor lacks are replaced by their
/// declared meanings.
class HostBuild : public Build {
 public:
  explicit HostBuild(const Compilation& compilation);

  bool is_emulated() const { return is_emulated_; }
  std::string description() const override;

  /// Runs over and over for about so long.
  Timing time(const std::vector<Array>& inputs, double seconds) const;
  /// Runs once on the target's simulator, and gives what that counted in each layer.
  std::vector<AcceleratorCounts> count(const std::vector<Array>& inputs) const;

 private:
  std::string execute(const std::string& inputs, bool with_layers) const override;
  /// The bytes that the program writes in one of its modes.
  std::string output_of(const std::string& inputs, const std::string& mode, double seconds = 0) const;

  std::optional<Simulator> simulator_;
  bool is_emulated_;
};

bool has_c_compiler();
/// Runs the C compiler in `folder`. Throws ToolError if there is none, or if it fails.
void run_c_compiler(const std::vector<std::string>& arguments, const std::filesystem::path& folder);

}  // namespace convmill
