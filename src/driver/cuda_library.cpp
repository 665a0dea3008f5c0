#include "driver/cuda_library.h"

#include <dlfcn.h>

#include "driver/cuda.h"
#include "emit/c_kernel.h"
#include "emit/source.h"
#include "emit/status.h"

namespace convmill {
namespace {

/// The entry sets `failed` to the first layer whose check fails.
std::string cuda_entry_source(const Program& program) {
  std::string arguments, checks;
  for (size_t k = 0; k < program.ports.size(); ++k)
    arguments += fmt::format("({} *)ports[{}], ", c_type(program.ports[k].type.dtype), k);
  // The last layer joins the results of all checks.
  int index = 0;
  for (const auto& [layer, error] : possible_failures(program))
    checks += fmt::format("  check({}, {} + {});\n", layer, c_address(program, program.steps.back().result_place()),
                          4 * index++);
  return with_prefix(fmt::format(R"(#include "{}.cu"

extern "C" int convmill_entry(void *const *ports, void *arena, void *state, int resets, void *stream, int *failed) {{
  if (!ports) return @load();
{}  int status = @run({}, (cudaStream_t)stream);
  [[maybe_unused]] const auto check = [&](int layer, const void *place) {{
    int32_t fails = 0;
    if (!status) status = cudaStreamSynchronize((cudaStream_t)stream);
    if (!status) status = cudaMemcpy(&fails, place, sizeof fails, cudaMemcpyDeviceToHost);
    if (fails && *failed < 0) *failed = layer;
  }};
{}  return status;
}}
)",
                                 program.name, program.state_bytes > 0 ? "  if (resets) @reset(state);\n" : "",
                                 arguments + program.memories(), checks),
                     program.name);
}

}  // namespace

CudaLibrary::CudaLibrary(const Compilation& compilation, int capability, bool is_emulated)
    : failures_{possible_failures(compilation.program)} {
  const Program& program = compilation.program;
  const auto* target = compilation.target->runs<OnGpu>();
  if (target == nullptr || !can_run(capability, target->architecture))
    throw UsageError{"--target", "the tensors lie on a GPU of capability {}, which cannot run code for {}", capability,
                     program.target};
  if (program.ports.back().offset) throw UsageError{"--io", "tensors on a GPU must lie outside the arena"};
  const TemporaryFolder folder;
  Package package = make_package(program);
  package.wrap("convmill-entry.cu", cuda_entry_source(program));
  write_files(folder.path(), package.files);
  if (is_emulated) {
    const auto library =
        std::make_shared<EmulatedLibrary>(folder.path(), target->architecture, nvcc_arguments(package));
    entry_ = library->function<std::remove_pointer_t<decltype(entry_)>>("convmill_entry");
    library_ = library;
  } else {
    library_ = nvcc_library(folder.path(),
                            concatenated({nvcc_arguments(package), {code_for(capability, target->architecture)}}));
    entry_ = reinterpret_cast<decltype(entry_)>(dlsym(library_.get(), "convmill_entry"));
  }
  if (const int status = entry_(nullptr, nullptr, nullptr, 0, nullptr, nullptr); status != 0)
    throw ToolError{program.name, "the GPU cannot take the model: the CUDA runtime gives error {}", status};
}

int CudaLibrary::run(const Memories& memories, bool resets, void* stream) const {
  int failed = -1;
  const int status = entry_(memories.ports.data(), memories.arena, memories.state, resets ? 1 : 0, stream, &failed);
  if (failed >= 0) throw UsageError{failures_.at(failed)};
  return status;
}

}  // namespace convmill
