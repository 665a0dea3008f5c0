#pragma once

#include <map>

#include "api/cuda_driver.h"
#include "api/problem.h"
#include "emit/launch.h"

namespace convmill::gpu {

/// Where a call's tensors lie, by the names of the graph's inputs, "output", or a scratch buffer's own. For "beta" and
/// "argument" it is where their values lie on the host.
using Addresses = std::map<std::string, const void*>;

/// The kernels for one problem, loaded in one context.
class Kernels {
 public:
  /// Compiles them on first use. Threads that ask at once wait for one compilation.
  static const Kernels& of(const Problem& problem);
  Kernels(const Problem& problem, const Device& device);

  /// The size of the packed filter, "weights".
  size_t packed_bytes() const;
  void pack(const void* filter, void* packed, Stream stream) const;
  /// Any other scratch is allocated in the stream.
  void run(Addresses addresses, Stream stream) const;

  Choice choice;

 private:
  struct Loaded {
    Launch launch;
    void* function = nullptr;
    bool packs = false, is_epilogue = false;
  };
  void start(const Loaded& kernel, const Addresses& addresses, Stream stream) const;

  Device device_;
  std::vector<Loaded> kernels_;
  /// By the names of the kernels' parameters, those in `Addresses`.
  std::map<std::string, std::string> tensors_;
};

}  // namespace convmill::gpu
