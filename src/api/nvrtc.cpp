#include "api/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <optional>
#include <vector>

#include "api/cuda_driver.h"
#include "support/error.h"
#include "support/files.h"

namespace convmill::gpu {
namespace {

namespace fs = std::filesystem;

class Nvrtc {
 public:
  Nvrtc() {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"})
      if (library_ == nullptr) library_ = dlopen(name, RTLD_NOW);
    if (library_ == nullptr)
      throw error(
          Error::Kind::missing,
          "there is no NVRTC (libnvrtc.so); install the CUDA toolkit, and put its libraries on LD_LIBRARY_PATH");
    int major = 0, minor = 0;
    call("nvrtcVersion", &major, &minor);
    version = fmt::format("{}.{}", major, minor);
    Dl_info found{};
    dladdr(dlsym(library_, "nvrtcVersion"), &found);
    headers_ = fs::canonical(found.dli_fname).parent_path().parent_path() / "include";
  }

  std::string compile(const std::string& source, const std::string& architecture) const {
    void* handle = nullptr;
    call("nvrtcCreateProgram", &handle, source.c_str(), "conv2d.cu", 0, nullptr, nullptr);
    const std::shared_ptr<void> program{handle, [this](void* owned) { call("nvrtcDestroyProgram", &owned); }};
    const std::string target = "-arch=" + architecture, headers = "-I" + headers_.string(), more = headers + "/cccl";
    std::vector options{target.c_str(), "-std=c++17"};
    // Only an epilogue may want NVIDIA's headers. pip's NVRTC comes without them.
    if (source.find("include") != std::string::npos) options.insert(options.end(), {headers.c_str(), more.c_str()});
    const auto fetch = [&](const std::string& what) {
      size_t size = 0;
      call("nvrtcGet" + what + "Size", handle, &size);
      std::string bytes(size, '\0');
      call("nvrtcGet" + what, handle, bytes.data());
      return bytes;
    };
    if (call("nvrtcCompileProgram", handle, static_cast<int>(options.size()), options.data()) != 0)
      throw error(Error::Kind::compilation, "NVRTC {} failed:\n{}", version, fetch("ProgramLog").c_str());
    return fetch(architecture.starts_with("sm_") ? "CUBIN" : "PTX");
  }

  std::string version;

 private:
  template <class... Args>
  int call(const std::string& name, Args... args) const {
    return reinterpret_cast<int (*)(Args...)>(dlsym(library_, name.c_str()))(args...);
  }

  void* library_ = nullptr;
  fs::path headers_;
};

std::optional<fs::path> cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"CONVMILL_CACHE", "."}, {"XDG_CACHE_HOME", "convmill"}, {"HOME", ".cache/convmill"}})
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder != '\0')
      return fs::path{folder} / below;
  return {};
}

std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>{}(bytes)); }

}  // namespace

/// A file holds all that was compiled, a digest of the result, and the result; so neither a clash of names nor damage
/// can give wrong code. Files appear whole, and a cache that cannot be used costs only time.
std::string compile_at_run_time(const std::string& source, const std::string& architecture) {
  static const Nvrtc nvrtc;
  const std::string key = fmt::format("NVRTC {} {} {}\n{}", nvrtc.version, architecture, source.size(), source),
                    name = digest(key);
  const std::optional<fs::path> folder = cache_folder();
  std::error_code absent;
  if (folder && fs::is_regular_file(*folder / name, absent)) {
    try {
      const std::string kept = read_file(*folder / name);
      const std::string code = kept.substr(std::min(kept.size(), key.size() + name.size()));
      if (kept == key + digest(code) + code) return code;
    } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  const std::string code = nvrtc.compile(source, architecture);
  try {
    if (folder) write_files(*folder, {{name, key + digest(code) + code}});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  return code;
}

}  // namespace convmill::gpu
