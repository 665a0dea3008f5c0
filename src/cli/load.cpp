#include "cli/load.h"

#include <charconv>
#include <variant>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "graph/batch.h"
#include "import/common/inputs.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {
namespace {

/// Reads NAME=1x3x224x224[:float16]. The name may hold any character.
std::pair<std::string, InputType> parse_input_shape(std::string_view text) {
  const auto wrong = [&] {
    return UsageError{"--input-shape", "cannot read '{}'", printable(text)}.hint(
        "write NAME=1x3x224x224, or NAME=1x3x224x224:int8");
  };
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) throw wrong();
  std::string_view extents = text.substr(equals + 1);
  InputType type;
  if (const size_t colon = extents.find(':'); colon != std::string_view::npos) {
    type.dtype = dtype_named(extents.substr(colon + 1));
    if (!type.dtype) throw wrong();
    extents = extents.substr(0, colon);
  }
  for (const char* at = extents.begin(); at != extents.end();) {
    if (at != extents.begin() && *at != 'x') throw wrong();
    if (at != extents.begin()) ++at;
    const auto [end, error] = std::from_chars(at, extents.end(), type.shape.emplace_back());
    if (error != std::errc{}) throw wrong();
    at = end;
  }
  return {std::string{text.substr(0, equals)}, type};
}

Array tensor_as_input(const std::string& file, const Array& tensor, const graph::TensorType& type) {
  if (tensor.dtype() == type.dtype) return tensor;
  if (!is_float(type.dtype) && !type.quantization)
    throw UsageError{file, "it holds {}, but the model takes {}", name_of(tensor.dtype()), name_of(type.dtype)};
  return converted_to(tensor, type);
}

std::string default_name(const std::filesystem::path& model) {
  const std::string name = identifier(model.stem().string());
  return is_system_header(name) ? "model_" + name : name;
}

/// The inputs with an open batch of 1, if the model keeps its samples apart.
std::set<std::string> batched_inputs(const Request& request, std::string_view bytes, const graph::Graph& model,
                                     const std::vector<importer::DeclaredInput>& inputs, ImportOptions options) {
  std::set<std::string> names;
  options.input_types.clear();
  for (const importer::DeclaredInput& input : inputs) {
    const Shape shape = input.default_shape().value();
    if (input.has_open_batch && shape[0] == 1) names.insert(input.name);
    options.input_types[input.name] = {shape, input.element.value_or(graph::Element{}).dtype};
  }
  if (names.empty() || !model.roles.states.empty()) return {};
  const auto with_batch = [&](int64_t batch) {
    for (const std::string& name : names) options.input_types.at(name).shape[0] = batch;
    return import_model(request.model, bytes, options);
  };
  try {
    const graph::Graph two = with_batch(2);
    const auto is_twice = [&](const graph::Port& one, const graph::Port& both) {
      Shape shape = model.type(one.value).shape;
      if (!shape.empty()) shape[0] *= 2;
      return shape == two.type(both.value).shape;
    };
    if (std::ranges::equal(model.outputs(), two.outputs(), is_twice) && graph::keeps_samples_apart(two, with_batch(3)))
      return names;
  } catch (const ModelError&) {
    return {};  // only the shapes of its inputs are open
  }
  return {};
}

}  // namespace

ImportOptions import_options(const Request& request) {
  ImportOptions import{.signature = request.signature, .outputs = request.outputs};
  for (const std::string& text : request.states) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      throw UsageError{"--state", "cannot read '{}'", printable(text)}.hint("write OUTPUT=INPUT");
    import.states.push_back({text.substr(0, equals), text.substr(equals + 1)});
  }
  import.opens_extents = request.opens_extents;
  for (const std::string& text : request.input_shapes) {
    if (!import.input_types.insert(parse_input_shape(text)).second)
      throw UsageError{"--input-shape", "'{}' names an input for the second time", printable(text)};
  }
  if (!request.params.empty()) import.params = read_params(request.params);
  return import;
}

Job read_job(const Request& request) {
  target_named(request.options.target);  // a mistyped name is reported before a large file is read
  return read_job(request, read_file(request.model));
}

Job read_job(const Request& request, std::string_view model_bytes) {
  ImportOptions import = import_options(request);
  std::vector<std::variant<Array, std::string>> given;  // An image stays encoded until the input's type is known.
  for (const std::string& file : request.inputs) {
    std::string bytes = read_file(file);
    if (is_image(bytes) && request.stream) throw UsageError{file, "--stream takes arrays, not images"};
    if (is_image(bytes)) {
      given.emplace_back(std::move(bytes));
      import.positional_types.push_back({.as_declared = true});
    } else {
      const Array& array = std::get<Array>(given.emplace_back(parse_tensor(file, bytes)));
      // NumPy makes float64 unless it is told otherwise, so wide floats take the model's type.
      const bool is_wide = array.dtype() == DType::float32 || array.dtype() == DType::float64;
      Shape shape = array.shape();
      if (request.stream) {
        if (shape.empty() || shape[0] == 0 || shape[0] != std::get<Array>(given[0]).shape()[0])
          throw UsageError{file, "its shape is {}, but with --stream each input starts with the number of calls",
                           to_string(shape)};
        shape.erase(shape.begin());
      }
      import.positional_types.push_back({shape, is_wide ? std::nullopt : std::optional{array.dtype()}});
    }
  }
  std::vector<importer::DeclaredInput> declared;
  std::set<std::string> external_files;
  import.on_inputs = [&](const auto& inputs) {
    if (declared.empty()) declared = inputs;
  };
  import.on_external_file = [&](const std::string& file) { external_files.insert(file); };
  graph::Graph model = import_model(request.model, model_bytes, import);
  std::vector<Array> inputs;
  for (size_t k = 0; k < given.size(); ++k) {
    const graph::TensorType& type = model.type(model.inputs().at(k).value);
    if (const auto* array = std::get_if<Array>(&given[k]))
      inputs.push_back(tensor_as_input(request.inputs[k], *array, type));
    else
      inputs.push_back(image_as_input(request.inputs[k], std::get<std::string>(given[k]), type, request.image));
  }
  CompileOptions options = request.options;
  if (options.name.empty()) options.name = default_name(request.model);
  if (request.command == compile_command || request.command == show_command)
    options.batched_inputs = batched_inputs(request, model_bytes, model, declared, import);
  std::map<std::string, int64_t> open_batches;
  for (const importer::DeclaredInput& input : declared)
    if (input.has_open_batch && input.shape.value()[0] == importer::dynamic_extent)
      open_batches[input.name] = input.default_shape().value().at(0);
  Tuning blank;
  if (!request.tuning.empty() || request.command == tune_command)
    blank = {fingerprint(model_bytes, model), target_named(options.target).name};
  if (!request.tuning.empty()) options.choices = read_tuning(request.tuning, blank).choices();
  return {std::move(model), options, std::move(inputs), blank, open_batches, external_files};
}

Loaded load(const Request& request) {
  return load(with_progress("reading the model", [&] { return read_job(request); }));
}

Loaded load(Job job) {
  const Progress progress{"optimising the graph"};
  job.options.on_layer = [](size_t layer, size_t count) {
    Progress::say(fmt::format("{} scheduling layer {} of {}", progress_bar(layer, count), layer + 1, count));
  };
  return {compile(std::move(job.model), job.options), std::move(job.inputs), job.open_batches};
}

std::vector<Array> Loaded::inputs_or_random(uint64_t seed) const {
  return inputs.empty() ? random_inputs(compilation.optimized, seed) : inputs;
}

}  // namespace convmill
