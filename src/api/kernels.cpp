#include "api/kernels.h"

#include <algorithm>
#include <climits>
#include <mutex>

#include "api/nvrtc.h"
#include "emit/c_kernel.h"
#include "emit/cuda_kernel.h"
#include "ir/walk.h"
#include "targets/registry.h"

namespace convmill::gpu {
namespace {

/// NVRTC has no C library.
constexpr const char* run_time_prologue = R"(typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
)";

/// The instructions of sm_90a and sm_100a are theirs alone; other GPUs keep those of sm_80.
const Target& target_for(int capability) {
  if (capability < 75)
    throw error(Error::Kind::unsupported, "the GPU has compute capability {}.{}; the least is 7.5", capability / 10,
                capability % 10);
  return target_named(capability == 100  ? "cuda-sm100a"
                      : capability == 90 ? "cuda-sm90a"
                      : capability >= 80 ? "cuda-sm80"
                                         : "cuda-sm75");
}

/// Passes the one element of a parameter by value.
void pass_by_value(ir::Kernel& kernel, const std::string& name) {
  const auto parameter = std::ranges::find(kernel.parameters, name, &ir::BufferInfo::name);
  if (parameter == kernel.parameters.end()) return;
  *parameter = ir::make_buffer(name, (*parameter)->dtype, {}, ir::stack_memory);
  kernel.body = map_refs(std::move(kernel.body), name, [&](const ir::Ref&) { return ir::Ref{*parameter}; });
}

struct alignas(128) EncodedMap {
  std::array<uint8_t, 128> bytes;
};

/// Generated code needs no library, so emit/cuda_host.cpp has these same steps as text.
EncodedMap encode(const TensorMap& map, const void* tensor, int driver_version) {
  constexpr int not_interleaved = 0, promote_128_bytes = 2, fill_with_zeros = 0;
  const auto narrow = [](const Shape& numbers) { return std::vector<int32_t>{numbers.begin(), numbers.end()}; };
  const Shape strides = byte_strides(map);
  const auto box = narrow(map.box), steps = narrow(map.steps), lower = narrow(map.lower_corner),
             upper = narrow(map.upper_corner);
  const auto rank = static_cast<uint32_t>(map.extents.size());
  EncodedMap encoded{};
  if (lower.empty())
    call_driver("cuTensorMapEncodeTiled", &encoded, driver_type(map), rank, tensor, map.extents.data(), strides.data(),
                box.data(), steps.data(), not_interleaved, driver_swizzle(map), promote_128_bytes, fill_with_zeros);
  else
    call_driver("cuTensorMapEncodeIm2col", &encoded, driver_type(map), rank, tensor, map.extents.data(), strides.data(),
                lower.data(), upper.data(), box[0], box[1], steps.data(), not_interleaved, driver_swizzle(map),
                promote_128_bytes, fill_with_zeros);
  // These drivers set bit 85 wrongly for a small tensor.
  if (driver_version <= 13010 && strides.back() * map.extents.back() < 131072) encoded.bytes[10] &= ~32;
  return encoded;
}

/// The driver's CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<uint32_t, 16> value;
};
struct LaunchConfiguration {
  std::array<uint32_t, 3> grid, block;
  uint32_t shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  uint32_t attribute_count;
};

/// Calls `use` with a kernel's configuration.
template <class Use>
void configure(const Launch& launch, int64_t blocks, int64_t shared_bytes, bool starts_early, Stream stream, Use use) {
  constexpr int cluster_dimension = 4, programmatic_stream_serialization = 6;
  std::array<LaunchAttribute, 2> attributes{};
  uint32_t count = 0;
  if (launch.cluster > 1) attributes.at(count++) = {cluster_dimension, {static_cast<uint32_t>(launch.cluster), 1, 1}};
  if (starts_early) attributes.at(count++) = {programmatic_stream_serialization, {1}};
  const LaunchConfiguration configuration{.grid = {static_cast<uint32_t>(blocks), 1, 1},
                                          .block = {static_cast<uint32_t>(launch.threads), 1, 1},
                                          .shared_bytes = static_cast<uint32_t>(shared_bytes),
                                          .stream = stream,
                                          .attributes = attributes.data(),
                                          .attribute_count = count};
  use(&configuration);
}

}  // namespace

const Kernels& Kernels::of(const Problem& problem) {
  struct Entry {
    std::mutex making;
    std::optional<Kernels> kernels;
  };
  static std::mutex finding;
  static std::map<std::tuple<bool, uint64_t, std::string>, Entry> entries;
  const Device device = current_device();
  std::unique_lock lock{finding};
  Entry& entry = entries[{device.is_emulated, device.id, problem.key()}];
  lock.unlock();
  const std::scoped_lock own{entry.making};
  return entry.kernels ? *entry.kernels : entry.kernels.emplace(problem, device);
}

Kernels::Kernels(const Problem& problem, const Device& device) : device{device} {
  const Statement statement{problem};
  const Target& target = target_for(device.capability);
  if (device.capability < 80 && problem.input.type != Type::float16 && problem.input.type != Type::int8)
    throw error(Error::Kind::unsupported, "the tensor cores of compute capability 7.5 take only float16 and int8");
  const Scheduled scheduled = schedule_layer(target, statement.graph, statement.layer);
  const std::vector<std::string> instructions = mnemonics(scheduled.kernel);
  choice = {target.name, instructions.empty() ? "" : instructions.front(),
            fmt::format("the GPU has compute capability {}.{}", device.capability / 10, device.capability % 10)};
  for (const auto& [name, reason] : scheduled.declined) choice.reason += fmt::format("; {} declined: {}", name, reason);
  if (instructions.empty() && scheduled.declined.empty())
    choice.reason += "; a depthwise convolution would leave tensor cores idle";

  const std::map<std::string, const void* Arguments::*> inputs{{"input", &Arguments::input},
                                                               {"filter", &Arguments::filter},
                                                               {"bias", &Arguments::bias},
                                                               {"residual", &Arguments::residual}};
  tensors_ = {{"out", &Arguments::output}, {"weights", &Arguments::packed}, {"partial", &Arguments::scratch}};
  for (const Launch& launch : scheduled.launches)
    kernels_.push_back({.launch = launch, .packs = touches(launch.kernel.body, "kernel")});
  if (!problem.conv.epilogue.empty())
    kernels_.back() = {.launch = scheduled.epilogue(statement.graph, statement.layer).fused, .has_epilogue = true};
  for (const auto& [parameter, value] : scheduled.values) {
    if (parameter == "out") continue;
    const std::string& name = statement.graph.value(value).name;
    if (name != "beta") tensors_[parameter] = inputs.at(name);
    for (Loaded& kernel : kernels_)
      if (name == "beta") pass_by_value(kernel.launch.kernel, parameter);
  }

  const std::string& own = std::get<OnGpu>(target.runner).architecture;
  const std::string architecture = own.ends_with('a') ? own : std::to_string(device.capability);
  const std::string code = compile_at_run_time(source_of(target.dialect.prologue, problem.conv.epilogue),
                                               (device.is_emulated ? "compute_" : "sm_") + architecture);
  void* module = nullptr;
  call_driver("cuModuleLoadData", &module, code.c_str());
  for (size_t k = 0; k < kernels_.size(); ++k) load(kernels_[k], module, fmt::format("convmill_kernel{}", k));
}

/// The user's text follows the kernels, as it is: none of it is taken for ours, its macros cannot reach them, and its
/// lines keep their numbers.
std::string Kernels::source_of(const std::string& prologue, const std::string& epilogue) const {
  constexpr const char* visitor = R"(
struct @visitor {
  void *argument;
  int first_pixel;
  template <class Values>
  __device__ __forceinline__ void operator()(int pixel, int channel, const Values &values);
};
)";
  constexpr const char* visit = R"(
#line 1 "conv2d.cu"
template <class Values>
__device__ __forceinline__ void @visitor::operator()(int @pixel, int @channel, const Values &@values) {
  epilogue(first_pixel + @pixel, @channel, @values, argument);
}
)";
  Prelude prelude{.is_cuda = true};
  std::string functions = epilogue.empty() ? "" : visitor;
  for (size_t k = 0; k < kernels_.size(); ++k) {
    const CudaKernel text{kernels_[k].launch, prelude, kernels_[k].has_epilogue ? "@visitor epilogue" : ""};
    functions += fmt::format("extern \"C\" {}@kernel{}{}", text.head, k, text.rest);
  }
  const std::string ours = with_prefix(run_time_prologue + prologue + prelude.text() + functions, "convmill");
  return epilogue.empty() ? ours : ours + "#line 1 \"epilogue\"\n" + epilogue + with_prefix(visit, "convmill");
}

/// A persistent kernel gets no more blocks than fit the GPU at once.
void Kernels::load(Loaded& kernel, void* module, const std::string& name) const {
  constexpr int most_dynamic_shared_bytes = 8;
  const Launch& launch = kernel.launch;
  kernel.shared_bytes = shared_bytes(launch);
  kernel.blocks = launch.blocks;
  call_driver("cuModuleGetFunction", &kernel.function, module, name.c_str());
  call_driver("cuFuncSetAttribute", kernel.function, most_dynamic_shared_bytes, static_cast<int>(kernel.shared_bytes));
  if (!launch.is_persistent) return;
  int clusters = INT_MAX;
  if (launch.cluster > 1)
    configure(launch, launch.blocks, kernel.shared_bytes, false, nullptr,
              [&](const LaunchConfiguration* configuration) {
                call_driver("cuOccupancyMaxActiveClusters", &clusters, kernel.function, configuration);
              });
  const int64_t fit = std::min<int64_t>(clusters, device.multiprocessors * launch.resident / launch.cluster);
  kernel.blocks = std::min(launch.blocks, std::max<int64_t>(fit, 1) * launch.cluster);
}

int64_t Kernels::bytes_of(const std::string& scratch) const {
  for (const Loaded& kernel : kernels_)
    for (const ir::Buffer& parameter : kernel.launch.kernel.parameters)
      if (parameter->name == scratch) return parameter->bytes();
  return 0;
}

void Kernels::pack(const Arguments& arguments, Stream stream) const {
  for (const Loaded& kernel : kernels_)
    if (kernel.packs) start(kernel, arguments, stream);
}

void Kernels::run(const Arguments& arguments, Stream stream) const {
  for (const Loaded& kernel : kernels_)
    if (!kernel.packs) start(kernel, arguments, stream);
}

void Kernels::start(const Loaded& kernel, const Arguments& arguments, Stream stream) const {
  constexpr size_t most_maps = 4096;
  thread_local std::map<std::pair<const TensorMap*, const void*>, EncodedMap> encoded;
  if (encoded.size() > most_maps) encoded.clear();
  const Launch& launch = kernel.launch;
  std::vector<const void*> values;
  for (const ir::Buffer& parameter : launch.kernel.parameters)
    values.push_back(parameter->memory == ir::stack_memory
                         ? static_cast<const void*>(&arguments.beta)
                         : static_cast<const void*>(&(arguments.*tensors_.at(parameter->name))));
  for (const TensorMap& map : launch.maps) {
    const std::pair key{&map, arguments.*tensors_.at(map.buffer)};
    if (!encoded.contains(key)) encoded.emplace(key, encode(map, key.second, device.driver_version));
    values.push_back(&encoded.at(key));
  }
  if (kernel.has_epilogue) values.push_back(&arguments.epilogue);
  configure(launch, kernel.blocks, kernel.shared_bytes, launch.starts_early, stream,
            [&](const LaunchConfiguration* configuration) {
              call_driver("cuLaunchKernelEx", configuration, kernel.function, values.data(), nullptr);
            });
}

}  // namespace convmill::gpu
