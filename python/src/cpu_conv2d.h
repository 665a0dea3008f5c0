#pragma once

#include <map>
#include <mutex>

#include "api/problem.h"
#include "driver/library.h"

namespace convmill::python {

/// The conv2d call on the CPU: each problem is compiled for `native` once, as a model of one layer.
class CpuConv2d {
 public:
  /// A filter that is given here is packed at compile time.
  explicit CpuConv2d(std::optional<Array> filter = {}) : filter_{std::move(filter)} {}

  /// `filter` is read only if none was given before.
  void run(const gpu::Problem& problem, const void* input, const void* filter, void* output, const gpu::Extras& extras);
  gpu::Choice choice(const gpu::Problem& problem) { return compiled(problem).choice; }

 private:
  struct Compiled {
    Library library;
    /// The names of its inputs, in order.
    std::vector<std::string> inputs;
    gpu::Choice choice;
  };
  const Compiled& compiled(const gpu::Problem& problem);

  std::optional<Array> filter_;
  std::mutex compiling_;
  std::map<std::string, Compiled> by_key_;
};

}  // namespace convmill::python
