#include <mutex>
#include <span>
#include <utility>

#include "cuda/context.h"
#include "cuda/tensor_map.h"

/// The stand-in for the driver API. Each function has the binary interface of its namesake in cuda.h. A kernel has
/// ended when its launch returns, so streams differ only in whether they wait for the default stream's copies.
namespace cudasim {
namespace {

std::mutex driver_mutex;
std::map<uintptr_t, Context*> contexts;
uintptr_t latest_handle = 0;
thread_local uintptr_t chosen_handle = 0;

Context* current_context() {
  for (const uintptr_t handle : {chosen_handle, latest_handle})
    if (contexts.contains(handle)) return contexts.at(handle);
  return nullptr;
}

/// Runs the body of a call. A Fault makes it give `refusal`.
template <class Body>
int guarded(Status refusal, Body body) {
  const std::scoped_lock lock{driver_mutex};
  Context* current = current_context();
  if (current == nullptr) return no_device;
  if (current->is_broken) return launch_failed;
  try {
    if constexpr (std::is_void_v<decltype(body(*current))>)
      body(*current);
    else
      return body(*current);
    return success;
  } catch (const Fault& fault) {
    current->report = fault.what();
    return current->is_broken ? launch_failed : refusal;
  } catch (const std::bad_alloc&) {
    return out_of_memory;
  }
}

int do_nothing_at_all() {
  return guarded(invalid_value, [](Context&) {});
}

template <int value>
int give(int* result) {
  return guarded(invalid_value, [&](Context&) { *result = value; });
}

int give_handle(uintptr_t* handle) {
  return guarded(invalid_value, [&](Context& context) { *handle = context.handle; });
}

int set_current(uintptr_t handle) {
  chosen_handle = handle;
  return success;
}

/// A stream's handle has this bit if it does not wait for the default stream.
constexpr uintptr_t non_blocking = 1 << 4;

int create_stream(uintptr_t* stream, unsigned flags) {
  return guarded(invalid_value,
                 [&](Context& context) { *stream = (2 * ++context.streams + flags % 2) * non_blocking; });
}
int give_stream_id(uintptr_t stream, uint64_t* id) {
  return guarded(invalid_value, [&](Context&) { *id = stream; });
}
int is_capturing(uintptr_t, int* status) {
  return guarded(invalid_value, [&](Context& context) { *status = context.capture != nullptr ? 1 : 0; });
}

int get_attribute(int* value, int attribute, int) {
  return guarded(invalid_value, [&](Context& context) {
    const Options& options = context.gpu.options;
    const std::map<int, int64_t> attributes{{1, 1024},                           // MAX_THREADS_PER_BLOCK
                                            {8, 48 * 1024},                      // MAX_SHARED_MEMORY_PER_BLOCK
                                            {10, lanes},                         // WARP_SIZE
                                            {16, options.multiprocessors},       // MULTIPROCESSOR_COUNT
                                            {75, options.architecture / 10},     // COMPUTE_CAPABILITY_MAJOR
                                            {76, options.architecture % 10},     // COMPUTE_CAPABILITY_MINOR
                                            {97, context.shared_bytes_limit()},  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
                                            {120, options.architecture >= 90 ? 1 : 0}};  // CLUSTER_LAUNCH
    if (!attributes.contains(attribute)) fail("the emulator does not know device attribute ", attribute);
    *value = attributes.at(attribute);
  });
}

int get_name(char* name, int length, int) {
  return guarded(invalid_value, [&](Context& context) {
    name[text("emulated sm_", context.gpu.options.architecture).copy(name, length - 1)] = 0;
  });
}

int get_error_name(int status, const char** name) {
  static const std::map<int, const char*> names{{success, "CUDA_SUCCESS"},
                                                {invalid_value, "CUDA_ERROR_INVALID_VALUE"},
                                                {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                                {no_device, "CUDA_ERROR_NO_DEVICE"},
                                                {no_binary, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
                                                {invalid_ptx, "CUDA_ERROR_INVALID_PTX"},
                                                {not_found, "CUDA_ERROR_NOT_FOUND"},
                                                {launch_failed, "CUDA_ERROR_LAUNCH_FAILED"},
                                                {capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}};
  *name = names.contains(status) ? names.at(status) : nullptr;
  return *name != nullptr ? success : invalid_value;
}

/// The text is the emulator's report of the last failure. It lasts until the thread's next call.
int get_error_string(int status, const char** message) {
  thread_local std::string report;
  const std::scoped_lock lock{driver_mutex};
  const Context* current = current_context();
  if (status == success || current == nullptr || current->report.empty()) return get_error_name(status, message);
  report = current->report;
  *message = report.c_str();
  return success;
}

/// For what makes the host wait for the device.
template <class Body>
int synchronously(Body body) {
  return guarded(invalid_value, [&](Context& context) {
    if (context.capture != nullptr) return capture_unsupported;
    body(context);
    context.gpu.drained = context.gpu.tick();
    return success;
  });
}

int synchronize(uintptr_t stream) {
  return synchronously([&](Context& context) { context.has_staged_copy &= (stream & non_blocking) != 0; });
}
int allocate_memory(uint64_t* address, size_t bytes) {
  return synchronously([&](Context& context) {
    if (bytes == 0) fail("cannot allocate 0 bytes");
    *address = context.gpu.memory.allocate(bytes, "an allocation").address;
    ++context.gpu.counters.allocations;
  });
}
int free_memory(uint64_t address) {
  return synchronously([&](Context& context) { context.gpu.memory.free(address); });
}
/// Without a stream, a copy from pageable memory returns once it is staged.
template <bool is_staged>
int copy_in(uint64_t to, const uint8_t* from, size_t bytes) {
  return synchronously([&](Context& context) {
    std::copy_n(from, bytes, context.gpu.memory.at(to, bytes));
    context.has_staged_copy |= is_staged;
  });
}
int copy_out(uint8_t* to, uint64_t from, size_t bytes) {
  return synchronously([&](Context& context) { std::copy_n(context.gpu.memory.at(from, bytes), bytes, to); });
}
int copy_within(uint64_t to, uint64_t from, size_t bytes) {
  return synchronously([&](Context& context) {
    std::memmove(context.gpu.memory.at(to, bytes), context.gpu.memory.at(from, bytes), bytes);
  });
}
int fill_memory(uint64_t to, uint8_t value, size_t bytes) {
  return synchronously([&](Context& context) { std::fill_n(context.gpu.memory.at(to, bytes), bytes, value); });
}

int load_module(Module** handle, const char* image) {
  return guarded(invalid_ptx, [&](Context& context) {
    if (std::string_view{image}.starts_with("\177ELF")) fail("the emulator runs PTX, not machine code");
    Module& module = context.modules.emplace_back(Module{image});
    module.ptx = parse_ptx(module.source);
    if (!context.can_run(module.ptx)) {
      context.report = text("code for ", module.ptx.target, " cannot run on sm_", context.gpu.options.architecture);
      return no_binary;
    }
    context.add_symbols(module);
    *handle = &module;
    return success;
  });
}

int get_function(Entry** handle, Module* module, const char* name) {
  return guarded(not_found, [&](Context&) {
    if (!module->entries.contains(name)) fail("the module has no kernel ", name);
    *handle = &module->entries.at(name);
  });
}

int get_global(uint64_t* address, size_t* bytes, Module* module, const char* name) {
  return guarded(not_found, [&](Context& context) {
    if (!module->globals.contains(name)) fail("the module has no variable ", name);
    const Allocation& allocation = context.gpu.memory.holding(module->globals.at(name), 0);
    if (address != nullptr) *address = allocation.address;
    if (bytes != nullptr) *bytes = allocation.bytes.size();
  });
}

int set_function_attribute(Entry* entry, int attribute, int value) {
  constexpr int max_dynamic_shared_size = 8;
  return guarded(invalid_value, [&](Context& context) {
    if (attribute != max_dynamic_shared_size) return;
    const int64_t bytes = value + entry->kernel().layout.static_shared_bytes;
    if (bytes > context.shared_bytes_limit())
      fail(entry->name, " asks for ", bytes, " bytes of shared memory, but a block may have ",
           context.shared_bytes_limit());
    entry->dynamic_shared_limit = value;
  });
}

void submit(Context& context, const Launch& launch, uintptr_t stream) {
  if (context.capture != nullptr) {
    context.capture->push_back(launch);
    return;
  }
  if (context.has_staged_copy && (stream & non_blocking) != 0)
    fail("race: a copy from the host may not have landed, and the stream does not wait for the default one");
  context.is_broken = true;  // and stays so if the kernel faults
  context.gpu.run(launch);
  context.is_broken = false;
}

struct LaunchAttribute {
  static constexpr int cluster_dimension = 4, programmatic_stream_serialization = 6;
  int id;
  alignas(8) std::array<uint32_t, 16> value;
};

struct LaunchConfiguration {
  Dimensions grid, block;
  uint32_t shared_bytes;
  uintptr_t stream;
  const LaunchAttribute* attributes;
  uint32_t attribute_count;
};

int launch_with(const LaunchConfiguration* configuration, Entry* entry, void** arguments, void** extra) {
  return guarded(invalid_value, [&](Context& context) {
    Launch launch{&entry->kernel(), configuration->grid, configuration->block};
    launch.dynamic_shared_bytes = configuration->shared_bytes;
    if (const auto fixed = entry->function->directives.find("reqnctapercluster");
        fixed != entry->function->directives.end())
      std::copy_n(fixed->second.begin(), std::min<size_t>(fixed->second.size(), 3), launch.cluster.begin());
    for (const auto& [id, value] : std::span{configuration->attributes, configuration->attribute_count}) {
      if (id == LaunchAttribute::cluster_dimension) launch.cluster = {value[0], value[1], value[2]};
      if (id == LaunchAttribute::programmatic_stream_serialization) launch.is_programmatic = value[0] != 0;
    }
    context.check(launch, *entry);
    if (extra != nullptr) fail("the emulator takes a kernel's arguments one by one");
    launch.parameters.resize(launch.kernel->layout.parameter_bytes);
    for (const auto& [offset, bytes] : launch.kernel->layout.parameters)
      std::memcpy(&launch.parameters[offset], *arguments++, bytes);
    submit(context, launch, configuration->stream);
  });
}

int count_active_clusters(int* count, Entry*, const LaunchConfiguration* configuration) {
  return guarded(invalid_value, [&](Context& context) {
    for (const auto& [id, value] : std::span{configuration->attributes, configuration->attribute_count})
      if (id == LaunchAttribute::cluster_dimension)
        *count = std::max<int>(1, context.gpu.options.multiprocessors / volume({value[0], value[1], value[2]}));
  });
}

int launch_plainly(Entry* entry, uint32_t grid_x, uint32_t grid_y, uint32_t grid_z, uint32_t x, uint32_t y, uint32_t z,
                   uint32_t shared_bytes, uintptr_t stream, void** arguments, void** extra) {
  const LaunchConfiguration configuration{{grid_x, grid_y, grid_z}, {x, y, z}, shared_bytes, stream};
  return launch_with(&configuration, entry, arguments, extra);
}

int create_graph(Graph** graph) {
  return guarded(invalid_value, [&](Context& context) { *graph = &context.graphs.emplace_back(); });
}
int begin_capture() {
  return guarded(invalid_value, [](Context& context) { context.capture = &context.graphs.emplace_back(); });
}
int end_capture(void*, Graph** graph) {
  return guarded(invalid_value, [&](Context& context) { *graph = std::exchange(context.capture, nullptr); });
}
int add_child_graph(void** node, Graph* graph, const void*, size_t, Graph* child) {
  return guarded(invalid_value, [&](Context&) {
    graph->insert(graph->end(), child->begin(), child->end());
    *node = child;
  });
}
int instantiate_graph(Graph** executable, Graph* graph) {
  return guarded(invalid_value, [&](Context&) { *executable = graph; });
}
int launch_graph(const Graph* graph, uintptr_t stream) {
  return guarded(invalid_value, [&](Context& context) {
    for (const Launch& launch : *graph) submit(context, launch, stream);
  });
}

template <auto encode, class... Arguments>
auto guarded_encoder(void (*)(Arguments...)) {
  return +[](Arguments... arguments) {
    return guarded(invalid_value, [&](Context& context) {
      ++context.gpu.counters.encodings;
      encode(arguments...);
    });
  };
}

template <class Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

/// A function may leave out the last parameters of its namesake, if it has no use for them.
const std::map<std::string_view, void*>& driver_functions() {
  static const std::map<std::string_view, void*> functions{
      {"cuInit", address_of(do_nothing_at_all)},
      {"cuDriverGetVersion", address_of(give<13000>)},
      {"cuGetProcAddress", address_of(get_proc_address)},
      {"cuGetErrorName", address_of(get_error_name)},
      {"cuGetErrorString", address_of(get_error_string)},
      {"cuDeviceGet", address_of(give<0>)},
      {"cuDeviceGetCount", address_of(give<1>)},
      {"cuDeviceGetName", address_of(get_name)},
      {"cuDeviceGetAttribute", address_of(get_attribute)},
      {"cuDevicePrimaryCtxRetain", address_of(give_handle)},
      {"cuDevicePrimaryCtxRelease", address_of(do_nothing_at_all)},
      {"cuCtxGetCurrent", address_of(give_handle)},
      {"cuCtxSetCurrent", address_of(set_current)},
      {"cuCtxGetDevice", address_of(give<0>)},
      {"cuCtxGetId", address_of(+[](void*, uintptr_t* id) { return give_handle(id); })},
      {"cuCtxSynchronize", address_of(+[] { return synchronize(0); })},
      {"cuStreamCreate", address_of(create_stream)},
      {"cuStreamGetId", address_of(give_stream_id)},
      {"cuStreamIsCapturing", address_of(is_capturing)},
      {"cuStreamDestroy", address_of(do_nothing_at_all)},
      {"cuStreamSynchronize", address_of(synchronize)},
      {"cuStreamBeginCapture", address_of(begin_capture)},
      {"cuStreamEndCapture", address_of(end_capture)},
      {"cuGraphCreate", address_of(create_graph)},
      {"cuGraphAddChildGraphNode", address_of(add_child_graph)},
      {"cuGraphInstantiateWithFlags", address_of(instantiate_graph)},
      {"cuGraphLaunch", address_of(launch_graph)},
      {"cuMemAlloc", address_of(allocate_memory)},
      {"cuMemAllocAsync", address_of(allocate_memory)},
      {"cuMemFree", address_of(free_memory)},
      {"cuMemFreeAsync", address_of(free_memory)},
      {"cuMemcpyHtoD", address_of(copy_in<true>)},
      {"cuMemcpyHtoDAsync", address_of(copy_in<false>)},
      {"cuMemcpyDtoH", address_of(copy_out)},
      {"cuMemcpyDtoHAsync", address_of(copy_out)},
      {"cuMemcpyDtoD", address_of(copy_within)},
      {"cuMemcpyDtoDAsync", address_of(copy_within)},
      {"cuMemsetD8", address_of(fill_memory)},
      {"cuMemsetD8Async", address_of(fill_memory)},
      {"cuModuleLoadData", address_of(load_module)},
      {"cuModuleLoadDataEx", address_of(load_module)},
      {"cuModuleUnload", address_of(do_nothing_at_all)},
      {"cuModuleGetFunction", address_of(get_function)},
      {"cuModuleGetGlobal", address_of(get_global)},
      {"cuFuncSetAttribute", address_of(set_function_attribute)},
      {"cuOccupancyMaxActiveClusters", address_of(count_active_clusters)},
      {"cuLaunchKernel", address_of(launch_plainly)},
      {"cuLaunchKernelEx", address_of(launch_with)},
      {"cuTensorMapEncodeTiled", address_of(guarded_encoder<encode_tiled>(encode_tiled))},
      {"cuTensorMapEncodeIm2col", address_of(guarded_encoder<encode_im2col>(encode_im2col))}};
  return functions;
}

}  // namespace

Device::Device(const Options& options) : context_{std::make_unique<Context>(Context{Gpu{options}})} {
  static uintptr_t count = 0;
  const std::scoped_lock lock{driver_mutex};
  context_->gpu.memory = Memory{count};
  latest_handle = chosen_handle = context_->handle = 16 * ++count;
  contexts[context_->handle] = context_.get();
}

Device::~Device() {
  const std::scoped_lock lock{driver_mutex};
  contexts.erase(context_->handle);
}

void Device::make_current() {
  const std::scoped_lock lock{driver_mutex};
  latest_handle = chosen_handle = context_->handle;
}

std::string Device::report() const {
  const std::scoped_lock lock{driver_mutex};
  return context_->report;
}

Counters Device::take_counters() {
  const std::scoped_lock lock{driver_mutex};
  return std::exchange(context_->gpu.counters, {});
}

int get_proc_address(const char* name, void** function, int, uint64_t, int* status) {
  const std::string_view versioned = name;
  const auto found = driver_functions().find(versioned.substr(0, versioned.find("_v")));
  *function = found != driver_functions().end() ? found->second : nullptr;
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return *function != nullptr ? success : not_found;
}

}  // namespace cudasim
