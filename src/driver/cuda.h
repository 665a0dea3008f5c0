#pragma once

#include "cuda/emulator.h"
#include "driver/build.h"
#include "driver/nvcc.h"

namespace convmill {

struct Gpu {
  std::string name;
  /// Such as 86.
  int capability;
};

/// Whether a device of this capability runs code for an architecture such as "90a".
bool can_run(int capability, const std::string& architecture);
/// The first device, if it can run code for the architecture and CONVMILL_EMULATE is not set.
std::optional<Gpu> gpu_for(const std::string& architecture);

/// A model's generated CUDA, built with nvcc. It runs on a GPU if one fits, and otherwise on the emulator. A fault that
/// either finds in it is an InternalError. `time` replays a CUDA graph of each layer, and one of the whole model.
class CudaBuild : public TimedBuild {
 public:
  /// `architecture` is such as "90a". `emulated` is for the emulator, which sets the architecture in it.
  CudaBuild(const Program& program, const std::string& architecture, cudasim::Options emulated = {});
  explicit CudaBuild(const Compilation& compilation, cudasim::Options emulated = {})
      : CudaBuild{compilation.program, std::get<OnGpu>(compilation.target->runner).architecture, emulated} {}

  bool is_emulated() const override { return !gpu_; }
  std::string description() const override;

  /// What the emulator counted in each layer during the last run.
  const std::vector<cudasim::Counters>& counters() const { return counters_; }

 protected:
  std::string output_of(const std::string& inputs, const std::string& mode, double seconds) const override;

 private:
  std::optional<Gpu> gpu_;
  cudasim::Options emulated_;
  std::optional<EmulatedLibrary> library_;
  mutable std::vector<cudasim::Counters> counters_;
};

}  // namespace convmill
