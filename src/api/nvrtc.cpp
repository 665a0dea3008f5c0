#include "api/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <optional>
#include <vector>

#include "api/cuda_driver.h"
#include "support/cache.h"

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

}  // namespace

std::string compile_at_run_time(const std::string& source, const std::string& architecture) {
  static const Nvrtc nvrtc;
  const Cache cache;
  const std::string key = fmt::format("NVRTC {} {}\n{}", nvrtc.version, architecture, source);
  if (const std::optional<Blob> kept = cache.get(key)) return std::string{kept->bytes()};
  const std::string code = nvrtc.compile(source, architecture);
  cache.put(key, code);
  cache.trim();
  return code;
}

}  // namespace convmill::gpu
