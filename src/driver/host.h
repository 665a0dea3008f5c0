#pragma once

#include "driver/build.h"

namespace convmill {

/// A model's generated source, built with this machine's C compiler (`$CC`, or `cc`) and run as a program of its own.
/// An accelerator's commands go to its simulator. Other instructions that the processor lacks are replaced by their
/// declared meanings.
class HostBuild : public TimedBuild {
 public:
  explicit HostBuild(const Compilation& compilation);

  bool is_emulated() const override { return is_emulated_; }
  std::string description() const override { return description_; }

  /// Runs once on the target's simulator, and gives what that counted in each layer.
  std::vector<AcceleratorCounts> count(const std::vector<Array>& inputs) const;

 private:
  std::string description_;
  bool is_emulated_;
};

/// The program with each instruction that this processor lacks replaced by its meaning, and what to say of that.
Program for_this_cpu(const Compilation& compilation);
std::string how_it_runs_here(const Compilation& compilation);

}  // namespace convmill
