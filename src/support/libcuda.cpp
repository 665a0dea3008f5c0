#include "support/libcuda.h"

#include <dlfcn.h>

#include <map>

namespace convmill {

CudaLookUp nvidia_driver() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  static void* const look_up = library != nullptr ? dlsym(library, "cuGetProcAddress_v2") : nullptr;
  return reinterpret_cast<CudaLookUp>(look_up);
}

void* cuda_function(CudaLookUp driver, const char* name) {
  constexpr int interface_version = 12000;
  thread_local std::map<std::pair<CudaLookUp, const char*>, void*> known;
  void*& function = known[{driver, name}];
  if (function == nullptr && driver != nullptr) driver(name, &function, interface_version, 0, nullptr);
  return function;
}

}  // namespace convmill
