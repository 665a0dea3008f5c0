#include "driver/nvcc.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <sstream>

#include "cuda/emulator.h"
#include "support/cache.h"
#include "support/error.h"
#include "support/process.h"

namespace convmill {

bool has_nvcc() { return run_process({"nvcc", "--version"}, ".").has_value(); }

std::string run_nvcc(std::vector<std::string> arguments, const std::filesystem::path& folder) {
  arguments.insert(arguments.begin(), "nvcc");
  const std::optional<ProcessResult> result = run_process(std::move(arguments), folder);
  if (!result)
    throw ToolError{"nvcc", "cannot start this compiler, which CUDA code needs even on the emulator"}.hint(
        "install the CUDA toolkit, 13 or later, and put its bin folder in PATH");
  if (result->status != 0) throw ToolError{"nvcc", "it failed:\n{}", result->output.substr(0, 4000)};
  return result->output;
}

void build_with_nvcc(std::vector<std::string> arguments, const std::filesystem::path& folder,
                     const std::string& result) {
  arguments.insert(arguments.end(), {"-o", result});
  const std::string key =
      fmt::format("{}\n{}\n{}", run_nvcc({"--version"}, folder), arguments, digest_of_files(folder));
  Cache{}.make_file(key, folder / result, [&] { run_nvcc(arguments, folder); });
}

std::shared_ptr<void> nvcc_library(const std::filesystem::path& folder, std::vector<std::string> arguments) {
  // -Bsymbolic keeps its calls in the runtime that it was linked with, even if this process has another.
  arguments.insert(arguments.end(), {"--shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic"});
  build_with_nvcc(std::move(arguments), folder, "library.so");
  void* handle = dlopen((folder / "library.so").c_str(), RTLD_NOW);
  if (handle == nullptr)
    throw ToolError{"nvcc", "cannot load the compiled code: {}", dlerror()}.hint(
        "TMPDIR must be a folder where programs may run, and emulated code may call only what sim/cuda/host/runtime.c "
        "has");
  return {handle, dlclose};
}

std::vector<std::string> nvcc_arguments(const Package& package) {
  std::vector<std::string> arguments = package.arguments();
  std::erase_if(arguments,
                [](const std::string& word) { return word.starts_with("-gencode") || word.starts_with("-O"); });
  return arguments;
}

std::string code_for(int capability, const std::string& architecture) {
  return fmt::format("-gencode=arch=compute_{},code=sm_{}", architecture,
                     architecture.ends_with('a') ? architecture : std::to_string(capability));
}

Assembly assemble(const Package& package) {
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  std::vector<std::string> arguments = package.cflags;
  arguments.insert(arguments.end(), {"--fatbin", "--keep", "-Xptxas=-v", package.sources[0]});
  Assembly assembly{.log = run_nvcc(arguments, folder.path())};
  for (const std::filesystem::path& file : std::filesystem::directory_iterator{folder.path()})
    if (file.extension() == ".ptx") assembly.ptx += read_file(file);
  std::istringstream lines{assembly.log};
  for (std::string line, kernel; std::getline(lines, line);) {
    const auto has = [&](std::string_view words) { return line.find(words) != std::string::npos; };
    if (has("Function properties for")) kernel = line.substr(line.rfind(' ') + 1);
    if (has("bytes spill") && !has(" 0 bytes spill stores, 0 bytes spill loads"))
      assembly.complaints.push_back(kernel + ":" + line);
    else if (has("Potential Performance Loss") || (line.starts_with("ptxas") && has("warning")))
      assembly.complaints.push_back(line);
  }
  return assembly;
}

EmulatedLibrary::EmulatedLibrary(const std::filesystem::path& folder, const std::string& architecture,
                                 std::vector<std::string> arguments) {
  static const std::vector<OutputFile> runtime{
#include "embedded/cuda/host.inc"
  };
  write_files(folder / "emulator", runtime);
  arguments.insert(arguments.end(), {fmt::format("-gencode=arch=compute_{0},code=compute_{0}", architecture),
                                     "--no-compress", "--cudart=none", "--cudadevrt=none", "emulator/runtime.c"});
  handle_ = nvcc_library(folder, std::move(arguments));
}

void* EmulatedLibrary::attached(const std::string& name) const {
  using Attach = void(decltype(cudasim::get_proc_address)*);
  reinterpret_cast<Attach*>(dlsym(handle_.get(), "cudasim_attach"))(cudasim::get_proc_address);
  void* address = dlsym(handle_.get(), name.c_str());
  if (address == nullptr) throw InternalError{"the library has no function {}", name};
  return address;
}

}  // namespace convmill
