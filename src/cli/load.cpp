#include "cli/load.h"

#include <charconv>
#include <variant>

#include "cli/terminal.h"
#include "driver/verify.h"
#include "import/import.h"
#include "import/npy.h"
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

}  // namespace

Job read_job(const Request& request) {
  target_named(request.options.target);  // a mistyped name is reported before a large file is read
  ImportOptions import;
  for (const std::string& text : request.input_shapes) {
    if (!import.input_types.insert(parse_input_shape(text)).second)
      throw UsageError{"--input-shape", "'{}' names an input for the second time", printable(text)};
  }
  if (!request.params.empty()) import.params = read_params(request.params);
  std::vector<std::variant<Array, std::string>> given;  // An image stays encoded until the input's type is known.
  for (const std::string& file : request.inputs) {
    std::string bytes = read_file(file);
    if (is_image(bytes)) {
      given.emplace_back(std::move(bytes));
      import.positional_types.push_back({.as_declared = true});
    } else {
      const Array& array = std::get<Array>(given.emplace_back(parse_npy(file, bytes)));
      import.positional_types.push_back({array.shape(), array.dtype()});
    }
  }
  graph::Graph model = import_model(request.model, import);
  std::vector<Array> inputs;
  for (size_t k = 0; k < given.size(); ++k) {
    const graph::TensorType& type = model.type(model.inputs().at(k).value);
    if (const auto* array = std::get_if<Array>(&given[k]))
      inputs.push_back(array->dtype() == type.dtype ? *array : converted_to(*array, type));
    else
      inputs.push_back(image_as_input(request.inputs[k], std::get<std::string>(given[k]), type, request.image));
  }
  CompileOptions options = request.options;
  if (options.name.empty()) options.name = identifier(std::filesystem::path{request.model}.stem().string());
  if (!request.tuning.empty()) options.choices = read_tuning(request.tuning, blank_tuning(request, model)).choices();
  return {std::move(model), options, std::move(inputs)};
}

Tuning blank_tuning(const Request& request, const graph::Graph& model) {
  return {fingerprint(read_file(request.model), model), target_named(request.options.target).name};
}

Loaded load(const Request& request) {
  const Progress progress{"reading the model"};
  Job job = read_job(request);
  job.options.on_layer = [](size_t layer, size_t count) {
    Progress::say(fmt::format("{} scheduling layer {} of {}", progress_bar(layer, count), layer + 1, count));
  };
  return {compile(std::move(job.model), job.options), std::move(job.inputs)};
}

std::vector<Array> Loaded::inputs_or_random(uint64_t seed) const {
  return inputs.empty() ? random_inputs(compilation.optimized, seed) : inputs;
}

}  // namespace convmill
