#include "tensor.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/cuda_driver.h"
#include "import/image.h"
#include "support/error.h"

namespace convmill::python {
namespace {

nb::dlpack::dtype code_of(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto kind = dtype == DType::boolean    ? Bool
                    : dtype == DType::uint8    ? UInt
                    : dtype == DType::bfloat16 ? Bfloat
                    : is_float(dtype)          ? Float
                                               : Int;
  return {static_cast<uint8_t>(kind), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_of(const std::string& what, nb::dlpack::dtype code) {
  for (int k = 0; k <= static_cast<int>(DType::float64); ++k)
    if (code_of(static_cast<DType>(k)) == code) return static_cast<DType>(k);
  throw UsageError{what, "convmill has no type for its elements"};
}

/// A convolution on a GPU takes images of any size, as long as each row is within the limits.
void check_tensor(const std::string& what, const Shape& shape, DType dtype, bool is_on_gpu) {
  const bool is_image = is_on_gpu && shape.size() == 4;
  if (is_image) check_shape(what, {shape[0], shape[1]}, DType::int8);
  check_shape(what, is_image ? Shape{shape[2], shape[3]} : shape, dtype);
}

/// A copy on the other side: the CPU's on the first GPU, and a GPU's on the CPU.
Tensor moved(const Tensor& from) {
  const gpu::DeviceScope scope{from.gpu.value_or(0)};
  Tensor to = Tensor::empty(from.dtype, from.shape, from.gpu ? std::nullopt : std::optional{0});
  gpu::call_driver("cuCtxSynchronize");
  gpu::call_driver(from.gpu ? "cuMemcpyDtoH" : "cuMemcpyHtoD", to.data(), from.data(), from.bytes());
  gpu::call_driver("cuCtxSynchronize");  // a copy to the GPU may return once it is staged
  return to;
}

/// Fills `result` with the same numbers as a model's input of this type holds them.
void convert_to(const Tensor& floats, const Tensor& result, const std::string& dtype, std::optional<float> scale,
                int32_t zero_point) {
  graph::Element element{dtype_named(dtype).value()};
  if (scale) element.quantization = {{*scale}, {zero_point}};
  converted_to(floats.copy(), element).bytes().copy(static_cast<char*>(result.data()), result.bytes());
}

}  // namespace

Tensor::Tensor(const std::string& what, const nb::ndarray<nb::ro>& shared)
    : array{shared},
      dtype{dtype_of(what, shared.dtype())},
      shape{shared.shape_ptr(), shared.shape_ptr() + shared.ndim()} {
  check_tensor(what, shape, dtype, array.device_type() == nb::device::cuda::value);
  if (array.device_type() == nb::device::cuda::value)
    gpu = array.device_id();
  else if (array.device_type() != nb::device::cpu::value && array.device_type() != nb::device::cuda_host::value)
    throw UsageError{what, "it lies neither on the CPU nor on a CUDA device"};
  const Shape strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] > 1 && array.stride(axis) != strides[axis])
      throw UsageError{what, "its elements are not dense and in row-major order"}.hint("make a contiguous copy");
  if (reinterpret_cast<uintptr_t>(data()) % size_of(dtype) != 0) throw UsageError{what, "its elements are not aligned"};
}

Tensor Tensor::empty(DType dtype, const Shape& shape, std::optional<int> gpu) {
  check_tensor("the output", shape, dtype, gpu.has_value());
  const size_t bytes = element_count(shape) * size_of(dtype);
  std::optional<gpu::DeviceScope> scope;
  if (gpu) scope.emplace(*gpu);
  auto* memory = new std::shared_ptr<void>{
      gpu ? gpu::allocate(bytes)
          : std::shared_ptr<void>{operator new(bytes), [](void* owned) { operator delete(owned); }}};
  const nb::capsule owner{memory, [](void* owned) noexcept { delete static_cast<std::shared_ptr<void>*>(owned); }};
  const std::vector<size_t> extents{shape.begin(), shape.end()};
  const nb::ndarray<> writable{memory->get(),
                               extents.size(),
                               extents.data(),
                               owner,
                               nullptr,
                               code_of(dtype),
                               gpu ? nb::device::cuda::value : nb::device::cpu::value,
                               gpu.value_or(0)};
  return {"the output", nb::ndarray<nb::ro>{writable}};
}

nb::str to_str(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<const std::string&, const nb::ndarray<nb::ro>&>())
      .def_static("writable", [](const std::string& what,
                                 const nb::ndarray<>& shared) { return Tensor{what, nb::ndarray<nb::ro>{shared}}; })
      .def_static(
          "empty",
          [](const std::string& dtype, const Shape& shape, std::optional<int> gpu) {
            return Tensor::empty(dtype_named(dtype).value(), shape, gpu);
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype); })
      .def_ro("shape", &Tensor::shape)
      .def_ro("gpu", &Tensor::gpu)
      .def("moved", moved)
      .def("convert_to", convert_to, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def(
          "shared", [](const Tensor& tensor) { return nb::ndarray<nb::array_api>{tensor.array}; },
          nb::rv_policy::reference);
}

}  // namespace convmill::python
