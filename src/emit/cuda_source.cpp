#include "emit/cuda_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "emit/c_kernel.h"
#include "emit/control.h"
#include "emit/cuda_host.h"
#include "emit/cuda_kernel.h"
#include "emit/header.h"
#include "emit/source.h"
#include "emit/status.h"
#include "emit/weights.h"
#include "ir/walk.h"
#include "support/text.h"

namespace convmill {
namespace {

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

/// `NAME_run`'s signature, under a longer name and with more parameters.
std::string longer_signature(const Program& program, std::string_view suffix, std::string_view parameters) {
  std::string signature = run_signature(program);
  return signature.insert(signature.size() - 1, parameters).insert(signature.find('('), suffix);
}

/// What `NAME_run` and `NAME_run_with` both call. Only the second's source has the kernel with the epilogue, and so
/// it passes a function that starts that.
std::string shared_run_signature(const Program& program) {
  return "extern \"C\" " + longer_signature(program, "_ending_in",
                                            ",\n    cudaError_t (*start)(const cudaLaunchConfig_t *, const void *, "
                                            "void **), void *epilogue");
}

std::string shared_run_call(const Program& program, std::string_view ending) {
  std::string arguments;
  for (size_t k = 0; k < program.ports.size(); ++k) arguments += program.port_name(k) + ", ";
  return fmt::format("@run_ending_in({}{}, stream, {})", arguments, program.memories(), ending);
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
    if (program.epilogue && !program.fuses_epilogue) {
      addresses_["out"] = program.port_name(program.ports.size() - 1);
      calls_ += "  if (start) {\n" + call_of(*program.epilogue, "start, epilogue, nullptr", "    ") + "  }\n";
    }
    kernels_ += reset_function(program, prelude_);
  }

  std::string text() const {
    std::string start;
    if (device_bytes_ > 0)
      start += "  unsigned char *constants;\n  @TRY(cudaGetSymbolAddress((void **)&constants, @constants));\n";
    if (map_count_ > 0)
      start += fmt::format(
          "  static thread_local @tensor_map maps[{0}];\n  static thread_local const void *described[{0}];\n"
          "  static thread_local int fits[{1}];\n",
          map_count_, fit_count_);
    const std::string run = program_.epilogue ? fmt::format("\n{} {{\n  return {};\n}}\n", run_signature(program_),
                                                            shared_run_call(program_, "nullptr, nullptr"))
                                              : "";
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
#define @TRY(...) if (const cudaError_t error = (__VA_ARGS__)) return error

extern "C" {{
{weights}}}
{constants}{helpers}{kernels}{launch}{describe}
int @load(void) {{
{load}  return cudaStreamSynchronize(0); /* a copy may return before it has landed */
}}

{signature} {{
{start}{calls}  return 0;
}}
{run}{status}
#undef @LD_GLOBAL
#undef @TRY
#undef @AFTER_LAYER
)",
        fmt::arg("name", program_.name), fmt::arg("target", program_.target),
        fmt::arg("driver", map_count_ > 0 ? "#include <cuda.h>\n" : ""),
        fmt::arg("prologue", program_.dialect.prologue), fmt::arg("weights", weights_.declarations()),
        fmt::arg("constants", device_bytes_ > 0
                                  ? fmt::format("static __device__ __align__({}) unsigned char @constants[{}];\n",
                                                program_.arena_align, device_bytes_)
                                  : ""),
        fmt::arg("helpers", prelude_.text()), fmt::arg("kernels", kernels_), fmt::arg("launch", cuda_launch_function),
        fmt::arg("describe", map_count_ > 0 ? cuda_map_function : ""), fmt::arg("load", load_),
        fmt::arg("signature", program_.epilogue ? shared_run_signature(program_) : run_signature(program_)),
        fmt::arg("run", run), fmt::arg("start", start), fmt::arg("calls", calls_),
        fmt::arg("status", status_function(program_)));
  }

 private:
  void add_step(size_t index) {
    const Step& step = program_.steps[index];
    for (size_t k = 0; k < step.arguments.size(); ++k) {
      const ir::BufferInfo& parameter = *step.kernel.parameters[k];
      addresses_[parameter.name] =
          parameter.data ? add_constant(index, parameter) : c_address(program_, step.arguments[k]);
    }
    calls_ += fmt::format("  /* {} */\n", identifier(step.name));
    for (size_t part = 0; part < step.launches.size(); ++part) {
      Launch launch = step.launches[part];
      for (const auto& [name, offset] : launch.scratch_offsets)
        addresses_[name] = c_address(program_, InArena{step.scratch_offset + offset});
      choose_direction(launch);
      const std::string kernel =
          "(const void *)" + add_kernel(launch, step.launches.size() > 1 ? fmt::format("@{}_{}", step.kernel.name, part)
                                                                         : "@" + step.kernel.name);
      const std::string plainly = "cudaLaunchKernelExC, nullptr, " + kernel;
      if (program_.fuses_epilogue && index + 1 == program_.steps.size() && part + 1 == step.launches.size()) {
        calls_ += "  if (start) {\n" + call_of(program_.epilogue.value(), "start, epilogue, " + kernel, "    ");
        calls_ += "  } else {\n" + call_of(launch, plainly, "    ") + "  }\n";
      } else {
        calls_ += call_of(launch, plainly, "  ");
      }
    }
    calls_ += fmt::format("  @AFTER_LAYER({});\n", index);
  }

  /// The second-level cache holds the end of a large tensor that was used last. So a kernel starts at that end of its
  /// largest input.
  void choose_direction(Launch& launch) {
    constexpr int64_t large_bytes = 8 << 20;  // with a result and a residual as large, half of an H100's cache
    const std::set<std::string> written = ir::written_buffers(launch.kernel.body);
    int64_t largest = large_bytes;
    for (const ir::Buffer& parameter : launch.kernel.parameters) {
      const auto last_use = went_backwards_.find(addresses_.at(parameter->name));
      if (last_use == went_backwards_.end() || written.contains(parameter->name) || parameter->bytes() < largest)
        continue;
      largest = parameter->bytes();
      launch.goes_backwards = !last_use->second;
    }
    for (const ir::Buffer& parameter : launch.kernel.parameters)
      went_backwards_[addresses_.at(parameter->name)] = launch.goes_backwards;
  }

  /// The statements that make a launch's maps, and start it. `kernel` is the first three arguments of `@launch`.
  std::string call_of(const Launch& launch, const std::string& kernel, std::string_view indent) {
    std::string text;
    std::vector<std::string> arguments{"stream"};
    for (const ir::Buffer& parameter : launch.kernel.parameters)
      arguments.push_back("(void *)(" + addresses_.at(parameter->name) + ")");
    for (const TensorMap& map : launch.maps) {
      text += fmt::format("{0}@TRY(@describe(&maps[{1}], &described[{1}], {2}, {3}));\n", indent, map_count_,
                          addresses_.at(map.buffer), layout_of(map));
      arguments.push_back(fmt::format("maps[{}]", map_count_++));
    }
    const std::string fit =
        launch.is_persistent ? fmt::format("{}, &fits[{}]", launch.resident, fit_count_++) : "0, nullptr";
    return text + fmt::format("{}@TRY(@launch({}, {{{}, {}, {}, {}, {}, {}}}, {}));\n", indent, kernel, launch.blocks,
                              launch.threads, shared_bytes(launch), launch.cluster, launch.starts_early, fit,
                              fmt::join(arguments, ", "));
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
  /// Of kernels, by their text; and of the present layer's buffers.
  std::map<std::string, std::string> names_, addresses_;
  /// By address: how the last kernel went through each tensor.
  std::map<std::string, bool> went_backwards_;
  std::string kernels_, load_, calls_;
  int64_t device_bytes_ = 0;
  int map_count_ = 0, fit_count_ = 0;
};

}  // namespace

std::string cuda_source(const Program& program) { return with_prefix(CudaWriter{program}.text(), program.name); }

std::string cuda_epilogue_header(const Program& program) {
  const Launch& launch = program.epilogue.value();
  Prelude prelude{.is_cuda = true};
  const CudaKernel kernel{launch, prelude, "Epilogue epilogue"};
  const std::string text = fmt::format(
      R"(/* {name}, compiled by convmill for the target {target}. */
#ifndef @CUH
#define @CUH

#include <math.h>
#include <string.h>

#include "{name}.h"

{shared};

#pragma nv_diagnostic push
#pragma nv_diag_suppress 550
namespace @epilogue {{{prologue}{helpers}
template <class Epilogue>
{head}kernel{rest}
template <class Epilogue>
cudaError_t start(const cudaLaunchConfig_t *config, const void *, void **arguments) {{
  const void *own = (const void *)kernel<Epilogue>;
  const cudaError_t error = cudaFuncSetAttribute(own, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)config->dynamicSmemBytes);
  return error ? error : cudaLaunchKernelExC(config, own, arguments);
}}
}}
#pragma nv_diagnostic pop
#undef @LD_GLOBAL

/* Runs the model, and calls epilogue(pixel, channel, values) on the GPU for each run of neighbouring channels in
   {output}, {place}.
   `values` is an array, of float if the output is of any floating-point type. They have been stored by then, and the
   epilogue may overwrite them; other elements may not have been. */
template <class Epilogue>
{signature} {{
  return {call};
}}

#endif
)",
      fmt::arg("name", program.name), fmt::arg("target", program.target), fmt::arg("helpers", prelude.text()),
      fmt::arg("prologue", program.dialect.prologue), fmt::arg("shared", shared_run_signature(program)),
      fmt::arg("head", kernel.head), fmt::arg("rest", kernel.rest),
      fmt::arg("place", program.fuses_epilogue ? "inside the last convolution" : "in a kernel of its own"),
      fmt::arg("signature", longer_signature(program, "_with", ", Epilogue epilogue")),
      fmt::arg("call", shared_run_call(program, "@epilogue::start<Epilogue>, &epilogue")),
      fmt::arg("output", program.port_name(program.ports.size() - 1)));
  return with_prefix(text, program.name);
}

}  // namespace convmill
