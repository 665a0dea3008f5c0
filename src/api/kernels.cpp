#include "api/kernels.h"

#include <algorithm>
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

/// Generated code needs no library, so emit/cuda_source.cpp has these same steps as text.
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

Kernels::Kernels(const Problem& problem, const Device& device) : device_{device} {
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

  for (const auto& [parameter, value] : scheduled.values)
    tensors_[parameter] = parameter == "out" ? "output" : statement.graph.value(value).name;
  for (const Launch& launch : scheduled.launches) {
    Loaded& kernel = kernels_.emplace_back(Loaded{.launch = launch, .packs = touches(launch.kernel.body, "kernel")});
    for (const auto& [parameter, tensor] : tensors_)
      if (tensor == "beta") pass_by_value(kernel.launch.kernel, parameter);
  }
  if (!problem.conv.epilogue.empty())
    kernels_.push_back(
        {.launch = target.epilogue(statement.graph.type(statement.layer.output())), .is_epilogue = true});

  // The user's text comes last and as it is, so that none of it is taken for ours and its lines keep their numbers.
  Prelude prelude{.is_cuda = true};
  std::string functions, visitor;
  for (size_t k = 0; k < kernels_.size(); ++k) {
    const CudaKernel text{kernels_[k].launch, prelude, kernels_[k].is_epilogue ? "@visitor epilogue" : ""};
    (kernels_[k].is_epilogue ? visitor : functions) +=
        fmt::format("extern \"C\" {}@kernel{}{}", text.head, k, text.rest);
  }
  if (!visitor.empty())
    visitor =
        "\n#line 1 \"conv2d.cu\"\nstruct @visitor {\n  void *argument;\n  template <class Values> __device__ void "
        "operator()(int pixel, int channel, "
        "const Values &values) { epilogue(pixel, channel, values, argument); }\n};\n" +
        visitor;
  const std::string source =
      with_prefix(run_time_prologue + target.dialect.prologue + prelude.text() + functions, "convmill") +
      "#line 1 \"epilogue\"\n" + problem.conv.epilogue + with_prefix(visitor, "convmill");
  const std::string& own = std::get<OnGpu>(target.runner).architecture;
  const std::string architecture = own.ends_with('a') ? own : std::to_string(device.capability);
  const std::string code = compile_at_run_time(source, (device.is_emulated ? "compute_" : "sm_") + architecture);

  constexpr int most_dynamic_shared_bytes = 8;
  void* module = nullptr;
  call_driver("cuModuleLoadData", &module, code.c_str());
  for (size_t k = 0; k < kernels_.size(); ++k) {
    call_driver("cuModuleGetFunction", &kernels_[k].function, module, fmt::format("convmill_kernel{}", k).c_str());
    call_driver("cuFuncSetAttribute", kernels_[k].function, most_dynamic_shared_bytes,
                static_cast<int>(shared_bytes(kernels_[k].launch)));
  }
}

size_t Kernels::packed_bytes() const {
  for (const ir::Buffer& parameter : kernels_.front().launch.kernel.parameters)
    if (parameter->name == "weights") return parameter->bytes();
  return 1;  // every tap falls on padding
}

void Kernels::pack(const void* filter, void* packed, Stream stream) const {
  for (const Loaded& kernel : kernels_)
    if (kernel.packs) start(kernel, {{"filter", filter}, {"weights", packed}}, stream);
}

void Kernels::run(Addresses addresses, Stream stream) const {
  std::vector<std::shared_ptr<void>> scratch;
  for (const Loaded& kernel : kernels_) {
    if (kernel.packs) continue;
    for (const ir::Buffer& parameter : kernel.launch.kernel.parameters)
      if (parameter->memory == ir::arena_memory && !addresses.contains(parameter->name))
        addresses[parameter->name] = scratch.emplace_back(allocate_in(stream, parameter->bytes())).get();
    start(kernel, addresses, stream);
  }
}

void Kernels::start(const Loaded& kernel, const Addresses& addresses, Stream stream) const {
  constexpr int cluster_dimension = 4, programmatic_stream_serialization = 6;
  const Launch& launch = kernel.launch;
  const auto address_of = [&](const std::string& name) -> const void* const& {
    return addresses.at(tensors_.contains(name) ? tensors_.at(name) : name);
  };
  std::vector<const void*> arguments;
  for (const ir::Buffer& parameter : launch.kernel.parameters)
    arguments.push_back(parameter->memory == ir::stack_memory ? address_of(parameter->name)
                                                              : static_cast<const void*>(&address_of(parameter->name)));
  std::vector<EncodedMap> maps;
  for (const TensorMap& map : launch.maps) maps.push_back(encode(map, address_of(map.buffer), device_.driver_version));
  for (const EncodedMap& map : maps) arguments.push_back(&map);
  if (kernel.is_epilogue) arguments.push_back(addresses.at("argument"));

  std::vector<LaunchAttribute> attributes;
  if (launch.cluster > 1) attributes.push_back({cluster_dimension, {static_cast<uint32_t>(launch.cluster), 1, 1}});
  if (launch.starts_early) attributes.push_back({programmatic_stream_serialization, {1}});
  const int64_t fit = device_.multiprocessors / launch.cluster * launch.cluster * launch.resident;
  const LaunchConfiguration configuration{
      {static_cast<uint32_t>(launch.is_persistent ? std::min(launch.blocks, fit) : launch.blocks), 1, 1},
      {static_cast<uint32_t>(launch.threads), 1, 1},
      static_cast<uint32_t>(shared_bytes(launch)),
      stream,
      attributes.data(),
      static_cast<uint32_t>(attributes.size())};
  call_driver("cuLaunchKernelEx", &configuration, kernel.function, arguments.data(), nullptr);
}

}  // namespace convmill::gpu
