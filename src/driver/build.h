#pragma once

#include "driver/compile.h"
#include "support/files.h"

namespace convmill {

/// A model's generated source, built into a program that a processor or an emulator can run.
class Build {
 public:
  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;
  virtual ~Build() = default;

  /// Such as "x86-avx2 code on this CPU".
  virtual std::string description() const = 0;

  /// Gives the outputs. The inputs must have the ports' types and shapes.
  std::vector<Array> run(const std::vector<Array>& inputs) const { return tensors(inputs, false); }
  /// Gives the result of every layer, and then the outputs.
  std::vector<Array> trace(const std::vector<Array>& inputs) const { return tensors(inputs, true); }

 protected:
  explicit Build(Program program) : program_{std::move(program)} {}

  /// The inputs' elements, one tensor after another. Throws UsageError if they do not suit the ports.
  std::string joined(const std::vector<Array>& inputs) const;

  Program program_;
  TemporaryFolder folder_;

 private:
  /// Runs once on joined inputs. Gives the outputs, joined likewise, after every layer's result if that is asked for.
  virtual std::string execute(const std::string& inputs, bool with_layers) const = 0;
  std::vector<Array> tensors(const std::vector<Array>& inputs, bool with_layers) const;
};

/// The build that suits the compilation's target. Throws ToolError if this machine lacks a tool for it.
std::unique_ptr<Build> build(const Compilation& compilation);

}  // namespace convmill
