#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "api/cuda_driver.h"
#include "api/pieces.h"
#include "cpu_conv2d.h"
#include "tensor.h"

namespace convmill::python {
namespace {

using Kind = gpu::Error::Kind;
using Extents = std::array<int64_t, 4>;

gpu::Type type_named(std::string_view name) {
  using enum gpu::Type;
  for (const gpu::Type type : {float16, bfloat16, float32, int8, int32})
    if (name_of(dtype_of(type)) == name) return type;
  throw gpu::error(Kind::unsupported, "there is no convolution in {}", name);
}

/// Python passes what CUDA calls handles and pointers as integers.
template <class Pointer>
Pointer pointer_at(uintptr_t address) {
  return std::bit_cast<Pointer>(address);
}

/// What may change from call to call.
struct Call {
  Tensor input, output;
  std::optional<Tensor> bias, residual;
  float beta;
  uintptr_t epilogue_argument, stream;
};

/// The call on either kind of device. C++ takes the layouts of most tensors on trust, so they are checked here.
class Convolution {
 public:
  Convolution(const Extents& input, Tensor filter, const std::string& output_type, const Extents& output,
              gpu::Conv2d conv)
      : filter_{std::move(filter)} {
    const gpu::Type type = type_named(name_of(filter_.dtype));
    problem_ = {{type, input}, {type}, {type_named(output_type), output}, std::move(conv)};
    for (size_t axis = 0; axis < 4; ++axis) problem_.filter.shape.at(axis) = filter_.shape.at(axis);
    // Only the GPU's kernels take a large problem in pieces.
    const gpu::Statement checked{filter_.gpu ? gpu::pieces_of(problem_).front().problem : problem_};
  }

  /// From now on the filter is not read again.
  gpu::Choice pack(uintptr_t stream) {
    if (!filter_.gpu) return on_cpu_.emplace(filter_.copy()).choice(problem_);
    const gpu::DeviceScope scope{*filter_.gpu};
    return on_gpu_.emplace(problem_.input, filter(), problem_.output, problem_.conv, pointer_at<gpu::Stream>(stream))
        .choice();
  }

  void run(const Call& call) {
    static CpuConv2d unpacked;
    const gpu::Extras extras = checked_extras(call);
    void *input = call.input.data(), *output = call.output.data();
    if (!filter_.gpu) {
      gpu::Problem problem = problem_;
      problem.has_residual = extras.beta != 0;
      (on_cpu_ ? *on_cpu_ : unpacked).run(problem, input, filter_.data(), output, extras);
      return;
    }
    const gpu::DeviceScope scope{*filter_.gpu};
    auto* stream = pointer_at<gpu::Stream>(call.stream);
    if (on_gpu_)
      on_gpu_->run(input, output, extras, stream);
    else
      gpu::conv2d({input, problem_.input}, filter(), {output, problem_.output}, problem_.conv, extras, stream);
  }

 private:
  gpu::Input filter() const { return {filter_.data(), problem_.filter}; }

  gpu::Extras checked_extras(const Call& call) const {
    const auto require = [&](std::string_view what, const Tensor& given, gpu::Type type, const Shape& shape) {
      if (given.gpu != filter_.gpu)
        throw gpu::error(Kind::mismatch, "the {} and the filter lie on different devices", what);
      if (given.dtype != dtype_of(type) || given.shape != shape)
        throw gpu::error(Kind::mismatch, "the {} is {}{}, and should be {}{}", what, name_of(given.dtype),
                         to_string(given.shape), name_of(dtype_of(type)), to_string(shape));
      const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
      const bool may_be_output = what == "output" || (what == "residual" && start(given) == start(call.output));
      if (!may_be_output && start(given) < start(call.output) + call.output.bytes() &&
          start(call.output) < start(given) + given.bytes())
        throw gpu::error(Kind::mismatch, "the output overlaps the {}", what);
    };
    const Shape output{problem_.output.shape.begin(), problem_.output.shape.end()};
    require("output", call.output, problem_.output.type, output);
    require("input", call.input, problem_.input.type, {problem_.input.shape.begin(), problem_.input.shape.end()});
    require("filter", filter_, problem_.filter.type, filter_.shape);
    if (call.residual) require("residual", *call.residual, problem_.output.type, output);
    if (call.bias.has_value() != problem_.conv.bias_type.has_value())
      throw gpu::error(Kind::mismatch, "a plan takes a bias if, and only if, it was given a bias_dtype");
    if (call.bias) require("bias", *call.bias, *problem_.conv.bias_type, {output[3]});
    return {call.bias ? call.bias->data() : nullptr, call.residual ? call.residual->data() : nullptr,
            call.residual ? call.beta : 0, pointer_at<void*>(call.epilogue_argument)};
  }

  Tensor filter_;
  gpu::Problem problem_;
  std::optional<CpuConv2d> on_cpu_;
  std::optional<gpu::Conv2dPlan> on_gpu_;
};

gpu::Conv2d settings(gpu::FilterOrder order, const Extents& padding, std::array<int64_t, 2> stride,
                     std::array<int64_t, 2> dilation, int64_t groups, const std::string& bias_type,
                     gpu::Activation activation, const std::string& epilogue) {
  gpu::Conv2d conv{order,   {padding[0], padding[1], padding[2], padding[3]}, stride, dilation, groups, {}, activation,
                   epilogue};
  if (!bias_type.empty()) conv.bias_type = type_named(bias_type);
  return conv;
}

/// The emulator is never destroyed, since it must outlive every tensor and plan.
void emulate(int architecture) {
  static const gpu::Emulator* emulator = nullptr;
  if (emulator != nullptr) throw gpu::error(Kind::mismatch, "this process has an emulator already");
  emulator = new gpu::Emulator{architecture};
}

}  // namespace

void bind_conv2d(nb::module_& module) {
  using enum gpu::Activation;
  nb::enum_<gpu::Activation>(module, "Activation")
      .value("none", none)
      .value("relu", relu)
      .value("relu6", relu6)
      .value("hard_swish", hard_swish);
  nb::enum_<gpu::FilterOrder>(module, "FilterOrder")
      .value("fcrs", gpu::FilterOrder::fcrs)
      .value("rscf", gpu::FilterOrder::rscf);
  nb::class_<gpu::Conv2d>(module, "Settings").def(nb::new_(&settings));
  nb::class_<gpu::Choice>(module, "Choice")
      .def_ro("target", &gpu::Choice::target)
      .def_ro("instruction", &gpu::Choice::instruction)
      .def_ro("reason", &gpu::Choice::reason);
  nb::class_<Call>(module, "Call")
      .def(nb::init<Tensor, Tensor, std::optional<Tensor>, std::optional<Tensor>, float, uintptr_t, uintptr_t>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<Convolution>(module, "Convolution")
      .def(nb::init<const Extents&, Tensor, const std::string&, const Extents&, gpu::Conv2d>())
      .def("pack", &Convolution::pack, nb::call_guard<nb::gil_scoped_release>())
      .def("run", &Convolution::run, nb::call_guard<nb::gil_scoped_release>());
  module.def("emulate", emulate);
}

}  // namespace convmill::python
