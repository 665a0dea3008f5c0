#pragma once

#include <map>

#include "api/cuda_driver.h"
#include "api/problem.h"
#include "emit/launch.h"

namespace convmill::gpu {

/// What kernels are started with.
struct Arguments {
  const void *input = nullptr, *filter = nullptr, *packed = nullptr, *bias = nullptr, *residual = nullptr,
             *output = nullptr, *scratch = nullptr;
  float beta = 0;
  /// As the kernels' `@visitor`.
  struct {
    void* argument = nullptr;
    int first_pixel = 0;
  } epilogue;
};

/// The kernels for one problem, loaded in one context. That must be current when they are started.
class Kernels {
 public:
  /// Compiles them on first use, and keeps them to the end. Threads that ask at once wait for one compilation.
  static const Kernels& of(const Problem& problem);
  Kernels(const Problem& problem, const Device& device);

  int64_t packed_bytes() const { return bytes_of("weights"); }
  /// For sums that a second kernel adds up.
  int64_t scratch_bytes() const { return bytes_of("partial"); }
  void pack(const Arguments& arguments, Stream stream) const;
  void run(const Arguments& arguments, Stream stream) const;

  Device device;
  Choice choice;

 private:
  struct Loaded {
    Launch launch;
    bool packs = false, has_epilogue = false;
    void* function = nullptr;
    int64_t shared_bytes = 0, blocks = 0;
  };
  int64_t bytes_of(const std::string& scratch) const;
  std::string source_of(const std::string& prologue, const std::string& epilogue) const;
  void load(Loaded& kernel, void* module, const std::string& name) const;
  void start(const Loaded& kernel, const Arguments& arguments, Stream stream) const;

  std::vector<Loaded> kernels_;
  /// By the names of the kernels' parameters, bar those that are passed by value.
  std::map<std::string, const void* Arguments::*> tensors_;
};

}  // namespace convmill::gpu
