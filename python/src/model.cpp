#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "cli/load.h"
#include "cli/report.h"
#include "driver/host.h"
#include "driver/library.h"
#include "emit/package.h"
#include "support/error.h"
#include "tensor.h"

namespace convmill::python {
namespace {

/// What a stream keeps between its runs.
struct State {
  std::mutex running;
  std::string bytes;
};

/// A compiled model, which is built when it is first run.
class Model {
 public:
  /// `words` are the command line's: the options, and the model's file.
  explicit Model(const std::vector<nb::bytes>& words) {
    std::vector<std::string> line{"show", "--stage", "graph"};
    std::ranges::transform(words, std::back_inserter(line), from_bytes);
    const nb::gil_scoped_release released;
    Job job = read_job(parse_request(line).value());
    compilation = compile(std::move(job.model), job.options);
  }

  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs, State& state) {
    const std::scoped_lock lock{state.running};
    const Program& program = compilation.program;
    std::vector<graph::TensorType> types;
    std::vector<void*> ports;
    std::vector<Array> converted;
    for (const Tensor& input : inputs) {
      const graph::TensorType& wanted = program.ports[std::min(ports.size(), program.input_count)].type;
      const bool converts =
          is_float(input.dtype) && input.dtype != wanted.dtype && (is_float(wanted.dtype) || wanted.quantization);
      types.push_back({{converts ? wanted.dtype : input.dtype}, input.shape});
      ports.push_back(converts ? converted.emplace_back(converted_to(input.copy(), wanted)).elements<char>().data()
                               : input.data());
    }
    check_inputs(program, types);
    for (const Tensor& output : outputs) ports.push_back(output.data());
    if (Library::suits(compilation))
      library().run(ports, &state.bytes);
    else
      run_elsewhere(ports, state.bytes);
  }

  std::string runs_on() {
    const std::scoped_lock lock{building_};
    return Library::suits(compilation) ? how_it_runs_here(compilation) : built().description();
  }

  Compilation compilation;

 private:
  const Library& library() {
    const std::scoped_lock lock{building_};
    return library_ ? *library_ : library_.emplace(compilation);
  }

  const Build& built() {
    if (!build_) build_ = build(compilation);
    return *build_;
  }

  /// A build passes its tensors through files of its own, so it runs for one thread at a time.
  void run_elsewhere(const std::vector<void*>& ports, std::string& state) {
    std::vector<Array> inputs;
    for (size_t k = 0; k < compilation.program.input_count; ++k) {
      const graph::TensorType& type = compilation.program.ports[k].type;
      inputs.emplace_back(type.dtype, type.shape, std::string_view(static_cast<char*>(ports[k]), type.bytes()));
    }
    const std::scoped_lock lock{building_};
    size_t next = inputs.size();
    for (const Array& output : built().run(inputs, &state))
      std::memcpy(ports.at(next++), output.bytes().data(), output.bytes().size());
  }

  std::mutex building_;
  std::optional<Library> library_;
  std::unique_ptr<Build> build_;
};

}  // namespace

void bind_model(nb::module_& module) {
  nb::enum_<Stage>(module, "Stage")
      .value("graph", Stage::graph)
      .value("loops", Stage::loops)
      .value("scheduled", Stage::scheduled)
      .value("source", Stage::source);
  nb::class_<State>(module, "State").def(nb::init<>());
  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::vector<nb::bytes>&>())
      .def("run", &Model::run, nb::call_guard<nb::gil_scoped_release>())
      .def("runs_on", &Model::runs_on, nb::call_guard<nb::gil_scoped_release>())
      .def(
          "manifest", [](const Model& model) { return make_package(model.compilation.program).manifest; },
          nb::call_guard<nb::gil_scoped_release>())
      .def("show", [](const Model& model, Stage stage) { return to_str(show(model.compilation, stage)); })
      .def("report", [](const Model& model) { return to_str(html_report(model.compilation)); })
      .def("save", [](const Model& model, const nb::bytes& folder) {
        const std::string path = from_bytes(folder);
        const nb::gil_scoped_release released;
        const Package package = make_package(model.compilation.program);
        write_files(path, package.files);
        std::vector<std::string> names;
        for (const OutputFile& file : package.files) names.push_back(file.name);
        return names;
      });
}

}  // namespace convmill::python
