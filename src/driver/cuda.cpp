#include "driver/cuda.h"

#include <array>
#include <cstdlib>

#include "driver/cuda_harness.h"
#include "support/error.h"
#include "support/libcuda.h"

namespace convmill {
namespace {

std::optional<Gpu> first_gpu() {
  constexpr int capability_major = 75, capability_minor = 76;
  const auto succeeds = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    void* function = cuda_function(nvidia_driver(), name);
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  };
  int device = 0, major = 0, minor = 0;
  std::array<char, 256> name{};
  if (!succeeds("cuInit", 0U) || !succeeds("cuDeviceGet", &device, 0) ||
      !succeeds("cuDeviceGetAttribute", &major, capability_major, device) ||
      !succeeds("cuDeviceGetAttribute", &minor, capability_minor, device) ||
      !succeeds("cuDeviceGetName", name.data(), int{name.size()}, device))
    return {};
  return Gpu{name.data(), 10 * major + minor};
}

}  // namespace

bool can_run(int capability, const std::string& architecture) {
  return architecture.ends_with('a') ? capability == std::stoi(architecture) : capability >= std::stoi(architecture);
}

std::optional<Gpu> gpu_for(const std::string& architecture) {
  if (std::getenv("CONVMILL_EMULATE") != nullptr) return {};
  static const std::optional<Gpu> gpu = first_gpu();
  return gpu && can_run(gpu->capability, architecture) ? gpu : std::nullopt;
}

CudaBuild::CudaBuild(const Program& program, const std::string& architecture, cudasim::Options emulated)
    : TimedBuild{program}, gpu_{gpu_for(architecture)}, emulated_{emulated} {
  emulated_.architecture = std::stoi(architecture);
  Package package = make_package(program_);
  package.wrap("convmill-harness.cu", cuda_harness_source(program_));
  write_files(folder_.path(), package.files);
  std::vector<std::string> arguments = nvcc_arguments(package);
  if (!gpu_) {
    library_.emplace(folder_.path(), architecture, std::move(arguments));
    return;
  }
  arguments.push_back(code_for(gpu_->capability, architecture));
  build_with_nvcc(std::move(arguments), folder_.path(), "harness");
}

std::string CudaBuild::description() const {
  return fmt::format("{} code on {}", program_.target, gpu_ ? gpu_->name : "the CUDA emulator");
}

std::string CudaBuild::output_of(const std::string& inputs, const std::string& mode, double seconds) const {
  if (gpu_) return TimedBuild::output_of(inputs, mode, seconds);
  const std::filesystem::path& folder = folder_.path();
  write_file(folder / "in.bin", inputs);
  struct Counting {
    cudasim::Device device;
    std::vector<cudasim::Counters> layers;
  } counting{cudasim::Device{emulated_}};
  const auto end_layer = [](void* context) {
    auto& [device, layers] = *static_cast<Counting*>(context);
    layers.push_back(device.take_counters());
  };
  if (const char* failure = library_->function<CudaHarness>(cuda_harness_name)(
          (folder / "in.bin").c_str(), (folder / "out.bin").c_str(), mode.c_str(), seconds, end_layer, &counting))
    throw InternalError{"the CUDA emulator stopped the generated code: {}", failure};
  counters_ = std::move(counting.layers);
  return read_file(folder / "out.bin");
}

}  // namespace convmill
