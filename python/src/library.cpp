#include "driver/library.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "cli/terminal.h"
#include "driver/c_compiler.h"
#include "support/cache.h"
#include "support/error.h"
#include "tensor.h"

namespace convmill::python {
namespace {

/// The memory of a contiguous array, to the end of the scope. The buffer protocol is quicker than DLPack.
class View {
 public:
  explicit View(nb::handle array)
      : is_held_{PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0} {
    if (!is_held_) PyErr_Clear();
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() {
    if (is_held_) PyBuffer_Release(&view_);
  }

  /// Whether it has aligned elements, of a type as the module `struct` names it.
  bool holds(const std::string& format) const {
    return is_held_ && format == view_.format && reinterpret_cast<uintptr_t>(view_.buf) % view_.itemsize == 0;
  }
  std::span<const Py_ssize_t> shape() const { return {view_.shape, static_cast<size_t>(view_.ndim)}; }
  char* data() const { return static_cast<char*>(view_.buf); }
  int64_t bytes() const { return view_.len; }

 private:
  Py_buffer view_{};
  bool is_held_;
};

/// A loaded library that takes NumPy's arrays. All of a call is here, because Python would add microseconds to it.
class Runner {
 public:
  /// A NumPy type, a shape, and whether a batch has one for each sample.
  using PortSpec = std::tuple<nb::object, Shape, bool>;
  /// A layer, and the place and message of the error if its check fails.
  using Failure = std::tuple<int, std::string, std::string>;

  Runner(const Blob& code, std::vector<Blob> weights, const std::vector<PortSpec>& inputs,
         const std::vector<PortSpec>& outputs, const std::vector<Failure>& failures)
      : library_{code, std::move(weights)},
        input_count_{inputs.size()},
        empty_{nb::module_::import_("numpy").attr("empty")} {
    for (const auto& [dtype, shape, is_batched] : concatenated({inputs, outputs}))
      ports_.push_back({dtype, nb::cast<std::string>(dtype.attr("char")), shape, is_batched});
    for (const auto& [layer, where, message] : failures) failures_.emplace(layer, UsageError{where, "{}", message});
  }

  bool suits_this_cpu() const { return library_.suits_this_cpu(); }

  /// A list of the outputs, or None unless the inputs are contiguous arrays of just the right types and shapes.
  nb::object run(const nb::tuple& inputs, State* state) const {
    if (inputs.size() != input_count_) return nb::none();
    std::deque<View> views;
    std::optional<int64_t> batch;
    for (size_t k = 0; k < input_count_; ++k)
      if (!fits(ports_[k], views.emplace_back(inputs[k]), batch)) return nb::none();
    const int64_t samples = batch.value_or(1);
    nb::list outputs;
    for (const Port& port : std::span{ports_}.subspan(input_count_)) {
      Shape shape = port.shape;
      if (port.is_batched) shape[0] *= samples;
      const nb::object array = empty_(shape, port.dtype);
      views.emplace_back(array);
      outputs.append(array);
    }
    run_samples(views, samples, state);
    return outputs;
  }

 private:
  struct Port {
    nb::object dtype;
    std::string format;
    Shape shape;
    bool is_batched;
  };

  static bool fits(const Port& port, const View& view, std::optional<int64_t>& batch) {
    if (!view.holds(port.format) || view.shape().size() != port.shape.size()) return false;
    if (!port.is_batched) return std::ranges::equal(view.shape(), port.shape);
    if (!batch) batch = view.shape()[0];
    return batch == view.shape()[0] && std::ranges::equal(view.shape().subspan(1), std::span{port.shape}.subspan(1));
  }

  void run_samples(const std::deque<View>& views, int64_t samples, State* state) const {
    const nb::gil_scoped_release released;
    const auto lock = state != nullptr ? std::unique_lock{state->running} : std::unique_lock<std::mutex>{};
    std::vector<void*> addresses(ports_.size());
    for (int64_t sample = 0; sample < samples; ++sample) {
      for (size_t k = 0; k < ports_.size(); ++k)
        addresses[k] = views[k].data() + (ports_[k].is_batched ? views[k].bytes() / samples * sample : 0);
      if (const std::optional<int> layer = library_.run(addresses, state != nullptr ? &state->bytes : nullptr))
        throw UsageError{failures_.at(*layer)};
    }
  }

  Library library_;
  size_t input_count_;
  nb::object empty_;
  std::vector<Port> ports_;
  std::map<int, UsageError> failures_;
};

}  // namespace

void bind_library(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<State>(module, "State").def(nb::init<>());
  nb::class_<Blob>(module, "Blob", nb::is_weak_referenceable())
      .def(nb::new_([](const nb::bytes& bytes) { return Blob{std::string_view{bytes.c_str(), bytes.size()}}; }))
      .def_static("read", [](const nb::bytes& file) { return Blob::read(from_bytes(file)); })
      .def(
          "digest", [](const Blob& blob) { return digest(blob.bytes()); }, Released{})
      .def("__bytes__", [](const Blob& blob) { return nb::bytes{blob.bytes().data(), blob.bytes().size()}; });
  nb::class_<Array>(module, "Array").def("aligned", [](const Array& array) { return Blob{array.bytes()}; }, Released{});
  nb::class_<Cache>(module, "Cache")
      .def(nb::init<>())
      .def("get", &Cache::get, Released{})
      .def(
          "put", [](const Cache& cache, std::string_view key, const Blob& blob) { cache.put(key, blob.bytes()); },
          Released{})
      .def("trim", &Cache::trim, Released{});
  module.def("c_compiler", [] { return digest(c_compiler_identity().value_or("")); }, Released{});
  nb::class_<Package>(module, "Sources")
      .def(
          "build",
          [](const Package& package) { return with_progress("building", [&] { return Library::build(package); }); },
          Released{});
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<const Blob&, std::vector<Blob>, const std::vector<Runner::PortSpec>&,
                    const std::vector<Runner::PortSpec>&, const std::vector<Runner::Failure>&>())
      .def("suits_this_cpu", &Runner::suits_this_cpu)
      .def("run", &Runner::run, nb::arg(), nb::arg().none());
}

}  // namespace convmill::python
