#pragma once

#include "driver/compile.h"
#include "support/files.h"

namespace convmill {

/// Throws UsageError unless inputs of these types suit the ports.
void check_inputs(const Program& program, const std::vector<graph::TensorType>& inputs);

/// The outputs without their counts of rows, and each cut to its own.
std::vector<Array> valid_rows(const Program& program, std::vector<Array> outputs);

/// A model's generated source, built into a program that a processor or an emulator can run.
class Build {
 public:
  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;
  virtual ~Build() = default;

  /// Such as "x86-avx2 code on this CPU".
  virtual std::string description() const = 0;

  /// Gives the outputs. The inputs must have the ports' types and shapes. `state` has the bytes that the last run of a
  /// stream left, or none for a reset.
  std::vector<Array> run(const std::vector<Array>& inputs, std::string* state = nullptr) const {
    return tensors(inputs, false, state);
  }
  /// Gives the result of every layer, and then the outputs, from a reset.
  std::vector<Array> trace(const std::vector<Array>& inputs) const { return tensors(inputs, true, nullptr); }

 protected:
  explicit Build(Program program) : program_{std::move(program)} {}

  /// The inputs' elements, one tensor after another.
  std::string joined(const std::vector<Array>& inputs) const;
  /// What a harness wrote, without its word on how the run went. Throws UsageError if a check failed.
  std::string unless_failed(std::string written) const;

  Program program_;
  TemporaryFolder folder_;

 private:
  /// Runs once on joined inputs. Gives the outputs, joined likewise, after every layer's result if that is asked for.
  virtual std::string execute(const std::string& inputs, bool with_layers) const = 0;
  std::vector<Array> tensors(const std::vector<Array>& inputs, bool with_layers, std::string* state) const;
};

/// The least times seen, in seconds.
struct Timing {
  double total;
  std::vector<double> layers;
};

/// A build whose harness has the modes "run", "trace" and "time".
class TimedBuild : public Build {
 public:
  /// If so, its times are only the emulator's.
  virtual bool is_emulated() const = 0;
  /// Runs over and over for about so long.
  Timing time(const std::vector<Array>& inputs, double seconds) const;

 protected:
  using Build::Build;

  /// The command that starts the harness, if that cannot start itself.
  std::vector<std::string> launcher_;

  /// The bytes that the harness writes in one of its modes. By default it is the program "harness" in the folder.
  virtual std::string output_of(const std::string& inputs, const std::string& mode, double seconds) const;

 private:
  std::string execute(const std::string& inputs, bool with_layers) const final;
};

/// The build that suits the compilation's target. Throws ToolError if this machine lacks a tool for it.
std::unique_ptr<Build> build(const Compilation& compilation);

/// The same for any target but a Cortex-M.
std::unique_ptr<TimedBuild> timed_build(const Compilation& compilation);

}  // namespace convmill
