#include "emit/cuda_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "emit/c_kernel.h"
#include "emit/control.h"
#include "emit/cuda_kernel.h"
#include "emit/header.h"
#include "emit/source.h"
#include "emit/status.h"
#include "emit/weights.h"
#include "support/text.h"

namespace convmill {
namespace {

constexpr const char* launch_function = R"(
template <class... Parameters, class... Arguments>
static cudaError_t @launch(void (*kernel)(Parameters...), int blocks, int threads, int shared_bytes, int cluster,
                           bool starts_early, cudaStream_t stream, Arguments... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), (size_t)shared_bytes, stream, attributes, 0};
  if (cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {(unsigned)cluster, 1, 1};
  }
  if (starts_early) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  return cudaLaunchKernelEx(&config, kernel, (Parameters)arguments...);
}
)";

constexpr const char* map_function = R"(
/* A matrix in boxes or, if it has a rank of 4, an image whose pixels are gathered. Axes go from the innermost outwards. */
struct @layout {
  int rank, type, swizzle;
  cuuint64_t extents[4], strides[3];
  cuuint32_t box[2], steps[4];
  int lower_corner[2], upper_corner[2];
};

/* The encoders are looked up, so that nothing need be linked with the driver. */
static cudaError_t @describe(@tensor_map *map, const void *tensor, const @layout &l) {
  static const struct Driver {
    void *boxes = nullptr, *pixels = nullptr;
    int version = 0;
    Driver() {
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &boxes, 12000, cudaEnableDefault, nullptr);
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &pixels, 12000, cudaEnableDefault, nullptr);
      cudaDriverGetVersion(&version);
    }
  } driver;
  if (!driver.boxes || !driver.pixels) return cudaErrorInsufficientDriver;
  const auto type = (CUtensorMapDataType)l.type;
  const auto swizzle = (CUtensorMapSwizzle)l.swizzle;
  const CUresult result = l.rank == 4
      ? ((decltype(&cuTensorMapEncodeIm2col))driver.pixels)((CUtensorMap *)map, type, l.rank, (void *)tensor, l.extents,
            l.strides, l.lower_corner, l.upper_corner, l.box[0], l.box[1], l.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
      : ((decltype(&cuTensorMapEncodeTiled))driver.boxes)((CUtensorMap *)map, type, l.rank, (void *)tensor, l.extents,
            l.strides, l.box, l.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  /* These drivers set bit 85 wrongly for a small tensor. */
  if (driver.version <= 13010 && l.strides[l.rank - 2] * l.extents[l.rank - 1] < 131072) map->bytes[10] &= ~32;
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}
)";

std::string layout_of(const TensorMap& map) {
  const auto list = [](const Shape& numbers) { return fmt::format("{{{}}}", fmt::join(numbers, ", ")); };
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}", map.extents.size(), driver_type(map),
                     driver_swizzle(map), list(map.extents), list(byte_strides(map)), list(map.box), list(map.steps),
                     list(map.lower_corner), list(map.upper_corner));
}

/// `NAME_status`, for a program with checks. Its last layer has joined their results.
std::string status_function(const Program& program) {
  std::string tests;
  int count = 0;
  for (const Step& step : program.steps)
    if (step.check) tests += fmt::format("  if (failed[{}]) return {};\n", count++, status_macro(*step.check));
  if (count == 0) return "";
  return fmt::format(R"(
int @status(const void *arena, cudaStream_t stream) {{
  int32_t failed[{}];
  @TRY(cudaStreamSynchronize(stream));
  @TRY(cudaMemcpy(failed, {}, sizeof failed, cudaMemcpyDeviceToHost));
{}  return 0;
}}
)",
                     count, c_address(program, program.steps.back().result_place()), tests);
}

/// The parts of NAME.cu, gathered layer by layer.
class CudaWriter {
 public:
  explicit CudaWriter(const Program& program) : program_{program}, weights_{program} {
    std::string calls;
    for (size_t index = 0; index < program.steps.size(); ++index) {
      add_step(index);
      calls += within_loops(program, index, std::exchange(calls_, {}));
    }
    calls_ = std::move(calls);
    kernels_ += reset_function(program, prelude_);
  }

  std::string text() const {
    std::string start;
    if (device_bytes_ > 0)
      start += "  unsigned char *constants;\n  @TRY(cudaGetSymbolAddress((void **)&constants, @constants));\n";
    if (most_maps_ > 0) {
      start += fmt::format(
          "  @tensor_map maps[{}];\n  int device, multiprocessors;\n  @TRY(cudaGetDevice(&device));\n"
          "  @TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));\n",
          most_maps_);
    }
    return fmt::format(
        R"(/* {name}, compiled by convmill for the target {target}. */
#include "{name}.h"

{driver}#include <math.h>
#include <string.h>

#pragma nv_diag_suppress 550 /* nvcc takes an array that is passed as &array[0] for unused */
{prologue}
/* Define this to time the layers or to look at their results. It runs on the host, after a layer has been launched. */
#ifndef @AFTER_LAYER
#define @AFTER_LAYER(index) ((void)0)
#endif
#define @TRY(call) if (const cudaError_t error = (call)) return error

extern "C" {{
{weights}}}
{constants}{helpers}{kernels}{launch}{describe}
int @load(void) {{
{load}  return 0;
}}

{signature} {{
{start}{calls}  return 0;
}}
{status}
#undef @LD_GLOBAL
#undef @TRY
#undef @AFTER_LAYER
)",
        fmt::arg("name", program_.name), fmt::arg("target", program_.target),
        fmt::arg("driver", most_maps_ > 0 ? "#include <cuda.h>\n" : ""),
        fmt::arg("prologue", program_.dialect.prologue), fmt::arg("weights", weights_.declarations()),
        fmt::arg("constants", device_bytes_ > 0
                                  ? fmt::format("static __device__ __align__({}) unsigned char @constants[{}];\n",
                                                program_.arena_align, device_bytes_)
                                  : ""),
        fmt::arg("helpers", prelude_.text()), fmt::arg("kernels", kernels_), fmt::arg("launch", launch_function),
        fmt::arg("describe", most_maps_ > 0 ? map_function : ""), fmt::arg("load", load_),
        fmt::arg("signature", run_signature(program_)), fmt::arg("start", start), fmt::arg("calls", calls_),
        fmt::arg("status", status_function(program_)));
  }

 private:
  void add_step(size_t index) {
    const Step& step = program_.steps[index];
    std::map<std::string, std::string> addresses;
    for (size_t k = 0; k < step.arguments.size(); ++k) {
      const ir::BufferInfo& parameter = *step.kernel.parameters[k];
      addresses[parameter.name] =
          parameter.data ? add_constant(index, parameter) : c_address(program_, step.arguments[k]);
    }
    calls_ += fmt::format("  /* {} */\n", identifier(step.name));
    for (size_t part = 0; part < step.launches.size(); ++part) {
      const Launch& launch = step.launches[part];
      for (const auto& [name, offset] : launch.scratch_offsets)
        addresses[name] = c_address(program_, InArena{step.scratch_offset + offset});
      std::vector<std::string> arguments{"stream"};
      for (const ir::Buffer& parameter : launch.kernel.parameters)
        arguments.push_back("(void *)(" + addresses.at(parameter->name) + ")");
      for (size_t k = 0; k < launch.maps.size(); ++k) {
        calls_ += fmt::format("  @TRY(@describe(&maps[{}], {}, {}));\n", k, addresses.at(launch.maps[k].buffer),
                              layout_of(launch.maps[k]));
        arguments.push_back(fmt::format("maps[{}]", k));
      }
      most_maps_ = std::max(most_maps_, launch.maps.size());
      const std::string name =
          step.launches.size() > 1 ? fmt::format("@{}_{}", step.kernel.name, part) : "@" + step.kernel.name;
      const std::string blocks = !launch.is_persistent
                                     ? std::to_string(launch.blocks)
                                     : fmt::format("min({0}, multiprocessors / {1} * {2})", launch.blocks,
                                                   launch.cluster, launch.cluster * launch.resident);
      calls_ += fmt::format("  @TRY(@launch({}, {}, {}, {}, {}, {}, {}));\n", add_kernel(launch, name), blocks,
                            launch.threads, shared_bytes(launch), launch.cluster, launch.starts_early,
                            fmt::join(arguments, ", "));
    }
    calls_ += fmt::format("  @AFTER_LAYER({});\n", index);
  }

  std::string add_constant(size_t step, const ir::BufferInfo& parameter) {
    const int64_t offset =
        std::exchange(device_bytes_, device_bytes_ + round_up(parameter.bytes(), program_.arena_align));
    load_ += fmt::format("  @TRY(cudaMemcpyToSymbol(@constants, {}, {}, {}));\n", weights_.pointer(step, parameter),
                         parameter.bytes(), offset);
    return fmt::format("constants + {}", offset);
  }

  /// Layers of one shape share a kernel, under the name of the first.
  std::string add_kernel(const Launch& launch, const std::string& name) {
    constexpr int64_t shared_without_asking = 48 * 1024;
    const CudaKernel kernel{launch, prelude_};
    const auto [entry, is_new] = names_.try_emplace(kernel.head + kernel.rest, name);
    if (is_new) kernels_ += fmt::format("\nstatic {}{}{}", kernel.head, name, kernel.rest);
    if (is_new && shared_bytes(launch) > shared_without_asking)
      load_ += fmt::format("  @TRY(cudaFuncSetAttribute({}, cudaFuncAttributeMaxDynamicSharedMemorySize, {}));\n", name,
                           shared_bytes(launch));
    return entry->second;
  }

  const Program& program_;
  Weights weights_;
  Prelude prelude_{.is_cuda = true};
  std::map<std::string, std::string> names_;
  std::string kernels_, load_, calls_;
  int64_t device_bytes_ = 0;
  size_t most_maps_ = 0;
};

}  // namespace

std::string cuda_source(const Program& program) { return with_prefix(CudaWriter{program}.text(), program.name); }

std::string cuda_epilogue_header(const Program& program) {
  const Launch& launch = program.epilogue.value();
  Prelude prelude{.is_cuda = true};
  const CudaKernel kernel{launch, prelude, "Epilogue epilogue"};
  std::string signature = run_signature(program), arguments;
  signature.insert(signature.size() - 1, ", Epilogue epilogue").insert(signature.find('('), "_with");
  for (size_t k = 0; k < program.ports.size(); ++k) arguments += program.port_name(k) + ", ";
  const std::string text = fmt::format(
      R"(/* {name}, compiled by convmill for the target {target}. */
#ifndef @CUH
#define @CUH

#include <string.h>

#include "{name}.h"

namespace @epilogue {{{helpers}
template <class Epilogue>
{head}visit{rest}}}
#undef @LD_GLOBAL

/* Runs the model, and then calls epilogue(pixel, channel, values) on the GPU for each run of neighbouring channels in
   {output}. `values` is an array, of float if the output is of any floating-point type. The output is complete by then, and
   the epilogue may overwrite the elements that it is given. */
template <class Epilogue>
{signature} {{
  if (const int error = @run({arguments}, stream)) return error;
  @epilogue::visit<<<{blocks}, {threads}, 0, stream>>>({output}, epilogue);
  return cudaGetLastError();
}}

#endif
)",
      fmt::arg("name", program.name), fmt::arg("target", program.target), fmt::arg("helpers", prelude.text()),
      fmt::arg("head", kernel.head), fmt::arg("rest", kernel.rest), fmt::arg("signature", signature),
      fmt::arg("arguments", arguments + program.memories()), fmt::arg("blocks", launch.blocks),
      fmt::arg("threads", launch.threads), fmt::arg("output", program.port_name(program.ports.size() - 1)));
  return with_prefix(text, program.name);
}

}  // namespace convmill
