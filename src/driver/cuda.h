#pragma once

#include "cuda/emulator.h"
#include "driver/host.h"
#include "driver/nvcc.h"

namespace convmill {

struct Gpu {
  std::string name;
  /// Such as 86.
  int capability;
};

/// The first device, if it can run code for the architecture and CONVMILL_EMULATE is not set.
std::optional<Gpu> gpu_for(const std::string& architecture);

/// A model's generated CUDA, built with nvcc. It runs on a GPU if one fits, and otherwise on the emulator. A fault that
/// either finds in it is an InternalError.
class CudaBuild : public Build {
 public:
  /// `architecture` is such as "90a". `emulated` is for the emulator, which sets the architecture in it.
  CudaBuild(const Program& program, const std::string& architecture, cudasim::Options emulated = {});
  explicit CudaBuild(const Compilation& compilation, cudasim::Options emulated = {})
      : CudaBuild{compilation.program, compilation.target->cuda_architecture, emulated} {}

  bool is_emulated() const { return !gpu_; }
  std::string description() const override;

  /// Replays a CUDA graph of each layer, and one of the whole model, for about so long in all. On the emulator the
  /// times are only the emulator's own.
  Timing time(const std::vector<Array>& inputs, double seconds) const;
  /// What the emulator counted in each layer during the last run.
  const std::vector<cudasim::Counters>& counters() const { return counters_; }

 private:
  std::string execute(const std::string& inputs, bool with_layers) const override;
  std::string output_of(const std::string& inputs, const std::string& mode, double seconds = 0) const;

  std::optional<Gpu> gpu_;
  cudasim::Options emulated_;
  std::optional<EmulatedLibrary> library_;
  mutable std::vector<cudasim::Counters> counters_;
};

}  // namespace convmill
