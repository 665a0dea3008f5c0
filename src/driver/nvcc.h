#pragma once

#include <filesystem>
#include <memory>

#include "emit/package.h"

namespace convmill {

bool has_nvcc();
/// Runs nvcc in `folder`, and gives what it printed. Throws ToolError if there is none, or if it fails.
std::string run_nvcc(std::vector<std::string> arguments, const std::filesystem::path& folder);

/// Has nvcc build the file `result` from those in `folder`, unless the cache has it.
void build_with_nvcc(std::vector<std::string> arguments, const std::filesystem::path& folder,
                     const std::string& result);
/// The same for a shared object, which it loads.
std::shared_ptr<void> nvcc_library(const std::filesystem::path& folder, std::vector<std::string> arguments);

/// A package's sources and flags, without those that choose the architecture or optimise the host's code.
std::vector<std::string> nvcc_arguments(const Package& package);
/// The flag that makes machine code for a device of this capability, such as 86.
std::string code_for(int capability, const std::string& architecture);

/// What ptxas says of a package's kernels.
struct Assembly {
  std::string ptx, log;
  /// The lines of the log that tell of spilled registers or of lost performance, each after its kernel's name.
  std::vector<std::string> complaints;
};

/// Compiles the package's first source down to machine code, with the package's own flags.
Assembly assemble(const Package& package);

/// CUDA sources, with their host code, as a library of this process whose CUDA calls go to the emulator.
class EmulatedLibrary {
 public:
  /// `arguments` are nvcc's: sources and flags, but no `-gencode`. `architecture` is such as "90a".
  EmulatedLibrary(const std::filesystem::path& folder, const std::string& architecture,
                  std::vector<std::string> arguments);

  /// An `extern "C"` function, which will use the `cudasim::Device` that is current now.
  template <class Function>
  Function* function(const std::string& name) const {
    return reinterpret_cast<Function*>(attached(name));
  }

 private:
  void* attached(const std::string& name) const;

  std::shared_ptr<void> handle_;
};

}  // namespace convmill
