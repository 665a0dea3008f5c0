#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "api/workspace.h"
#include "cli/load.h"
#include "cli/report.h"
#include "driver/cuda_library.h"
#include "driver/host.h"
#include "driver/library.h"
#include "emit/status.h"
#include "import/interface.h"
#include "tensor.h"

namespace convmill::python {
namespace {

using Json = nlohmann::json;
using Released = nb::call_guard<nb::gil_scoped_release>;

/// Names from a model may hold any bytes.
std::string as_text(const Json& json) { return json.dump(-1, ' ', true, Json::error_handler_t::replace); }

/// `words` are the command line's: the options, and the model's file.
Request request_of(const std::vector<nb::bytes>& words, bool opens_extents) {
  std::vector<std::string> line{"show", "--stage", "graph"};
  std::ranges::transform(words, std::back_inserter(line), from_bytes);
  Request request = parse_request(line).value();
  request.opens_extents = opens_extents;
  target_named(request.options.target);
  return request;
}

std::string inputs_of(const Request& request, const Blob& model) {
  Json all = Json::array();
  for (const importer::DeclaredInput& input : declared_inputs(request.model, model.bytes(), import_options(request))) {
    const std::optional<Shape> usual = input.default_shape();
    all.push_back({{"name", input.name},
                   {"dtype", input.element ? Json(name_of(input.element->dtype)) : Json{}},
                   {"shape", input.shape ? Json(*input.shape) : Json{}},
                   {"default_shape", usual ? Json(*usual) : Json{}}});
  }
  return as_text(all);
}

/// A model, compiled for one set of shapes.
class Compiled {
 public:
  Compiled(const Request& request, const Blob& model) {
    Job job = read_job(request, model.bytes());
    external_files = {job.external_files.begin(), job.external_files.end()};
    compilation = load(std::move(job)).compilation;
  }

  /// All that Python needs to know of it once it is built.
  std::string description() const {
    Json failures = Json::array();
    for (const auto& [layer, error] : possible_failures(compilation.program))
      failures.push_back({layer, error.where(), error.message()});
    return as_text({{"manifest", Json::parse(make_package(compilation.program).manifest)},
                    {"runs_on", Library::suits(compilation) ? Json(how_it_runs_here(compilation)) : Json{}},
                    {"needs", compilation.target->summary},
                    {"failures", failures}});
  }

  std::string runs_on() {
    const std::scoped_lock lock{building_};
    return built().description();
  }

  /// For the targets that do not suit a library. A build passes its tensors through files of its own, so it runs for
  /// one thread at a time.
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, State& state) {
    std::vector<Array> arrays;
    for (const Tensor& input : inputs) {
      const graph::TensorType& type = compilation.program.ports.at(arrays.size()).type;
      arrays.emplace_back(type.dtype, type.shape, input.copy().bytes());
    }
    const std::scoped_lock lock{state.running, building_};
    auto next = outputs.begin();
    for (const Array& output : built().run(arrays, &state.bytes))
      std::memcpy(next++->data(), output.bytes().data(), output.bytes().size());
  }

  /// Queues a run on the GPU that has the tensors, which are the inputs and then the outputs.
  void run_on_gpu(const std::vector<Tensor>& tensors, State* state, uintptr_t stream) {
    const Program& program = compilation.program;
    std::vector<void*> ports;
    for (const Tensor& tensor : tensors) {
      const auto& [name, type, offset, is_batched] = program.ports.at(ports.size());
      if (tensor.gpu != tensors[0].gpu) throw UsageError{name, "it lies on another device than the first input"};
      if (tensor.dtype != type.dtype || tensor.shape != type.shape)
        throw UsageError{name, "the input is {}{}, but the model takes {}", name_of(tensor.dtype),
                         to_string(tensor.shape), to_string(type)};
      if (reinterpret_cast<uintptr_t>(tensor.data()) % 16 != 0)
        throw UsageError{name, "its address on the GPU is not a multiple of 16"}.hint("make a copy");
      ports.push_back(tensor.data());
    }
    const gpu::DeviceScope scope{tensors[0].gpu.value()};
    const gpu::Device device = gpu::current_device();
    State fresh;
    State& kept = state != nullptr ? *state : fresh;
    const std::scoped_lock lock{kept.running};
    const bool resets = program.state_bytes > 0 && !kept.on_gpu;
    if (resets) kept.on_gpu = gpu::allocate(program.state_bytes);
    const CudaLibrary& library = library_on(device);
    auto* const queue = std::bit_cast<gpu::Stream>(stream);
    const gpu::Workspace arena{device, queue, static_cast<size_t>(program.arena_bytes)};
    gpu::check_result("the model's launch", library.run({ports, arena.data(), kept.on_gpu.get()}, resets, queue));
  }

  Compilation compilation;
  std::vector<std::string> external_files;

 private:
  const Build& built() {
    if (!build_) build_ = build(compilation);
    return *build_;
  }

  const CudaLibrary& library_on(const gpu::Device& device) {
    const std::scoped_lock lock{building_};
    return on_gpus_.try_emplace(device.id, compilation, device.capability, device.is_emulated).first->second;
  }

  std::mutex building_;
  std::map<uint64_t, CudaLibrary> on_gpus_;
  std::unique_ptr<Build> build_;
};

std::vector<std::string> save(const Compiled& compiled, const nb::bytes& folder) {
  const std::string path = from_bytes(folder);
  const nb::gil_scoped_release released;
  const Program& program = compiled.compilation.program;
  const Package package = make_package(program);
  write_files(path, package.files, [&](const auto& file) { return is_generated_source(file, program.name); });
  std::vector<std::string> names;
  for (const OutputFile& file : package.files) names.push_back(file.name);
  return names;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::enum_<Stage>(module, "Stage")
      .value("graph", Stage::graph)
      .value("loops", Stage::loops)
      .value("schedule", Stage::schedule)
      .value("scheduled", Stage::scheduled)
      .value("threads", Stage::threads)
      .value("source", Stage::source);
  nb::class_<Request>(module, "Request").def(nb::new_(&request_of)).def("inputs", inputs_of, Released{});
  module.def("describe_onnx", [](const nb::bytes& file, const Blob& model) {
    return as_text(describe_onnx(from_bytes(file), model.bytes()));
  });
  module.def("describe_tflite", [](const nb::bytes& file, const Blob& model) {
    return as_text(describe_tflite(from_bytes(file), model.bytes()));
  });
  nb::class_<Compiled>(module, "Compiled")
      .def(nb::init<const Request&, const Blob&>(), Released{})
      .def("external_files",
           [](const Compiled& compiled) {
             std::vector<nb::bytes> names;
             for (const std::string& name : compiled.external_files) names.emplace_back(name.data(), name.size());
             return names;
           })
      .def("description", &Compiled::description, Released{})
      .def("run", &Compiled::run, Released{})
      .def("run_on_gpu", &Compiled::run_on_gpu, nb::arg(), nb::arg().none(), nb::arg(), Released{})
      .def("runs_on", &Compiled::runs_on, Released{})
      .def(
          "library_sources", [](const Compiled& compiled) { return Library::package_of(compiled.compilation); },
          Released{})
      .def("weights", [](const Compiled& compiled) { return Library::weights_of(compiled.compilation); })
      .def("show", [](const Compiled& compiled, Stage stage) { return to_str(show(compiled.compilation, stage)); })
      .def("report", [](const Compiled& compiled) { return to_str(html_report(compiled.compilation)); })
      .def("save", save);
}

}  // namespace convmill::python
