#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <mutex>
#include <optional>

#include "support/array.h"

namespace convmill::python {

namespace nb = nanobind;

/// A dense tensor that Python shares through DLPack.
struct Tensor {
  /// Throws UsageError at `what` for a type, device or order of elements that we cannot take.
  Tensor(const std::string& what, const nb::ndarray<nb::ro>& shared);
  /// New memory that holds anything.
  static Tensor empty(DType dtype, const Shape& shape, std::optional<int> gpu);

  void* data() const { return const_cast<void*>(array.data()); }
  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
  /// Of a tensor on the CPU.
  Array copy() const { return {dtype, shape, {static_cast<const char*>(data()), array.nbytes()}}; }

  nb::ndarray<nb::ro> array;
  DType dtype;
  Shape shape;
  /// The number of the GPU that holds it, if one does.
  std::optional<int> gpu;
};

/// What a stream keeps between its runs.
struct State {
  std::mutex running;
  std::string bytes;
  /// In place of those, where the tensors lie on a GPU.
  std::shared_ptr<void> on_gpu;
};

/// Names from a model may hold any bytes.
nb::str to_str(const std::string& text);
inline std::string from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Each adds its part of the module.
void bind_tensor(nb::module_& module);
void bind_model(nb::module_& module);
void bind_library(nb::module_& module);
void bind_conv2d(nb::module_& module);

}  // namespace convmill::python
