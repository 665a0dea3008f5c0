#include "import/common/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "import/common/refusal.h"
#include "support/text.h"

namespace convmill::importer {
namespace {

/// Such as "1x3x?x?".
std::string pattern(const Shape& shape) {
  std::vector<std::string> extents;
  for (const int64_t extent : shape) extents.push_back(extent == dynamic_extent ? "?" : std::to_string(extent));
  return shape.empty() ? "a scalar" : fmt::format("{}", fmt::join(extents, "x"));
}

ModelError unknown_name(std::string_view option, std::string_view name, const std::vector<DeclaredInput>& inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const DeclaredInput& input : inputs) names.push_back(quote(input.name));
  return refusal("{} names {}, which is not an input of the model", option, quote(name))
      .hint("its inputs are: {}", fmt::join(names, ", "));
}

void check_names(const std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  std::set<std::string_view> names;
  for (const DeclaredInput& input : inputs) names.insert(input.name);
  for (const auto& [name, type] : options.input_types)
    if (!names.contains(name)) throw unknown_name("--input-shape", name, inputs);
  for (const auto& [name, array] : options.params)
    if (!names.contains(name)) throw unknown_name("--params", name, inputs);
  for (const StatePorts& state : options.states)
    if (!names.contains(state.input)) throw unknown_name("--state", state.input, inputs);
}

void narrow(DeclaredInput& input, const InputType& given) {
  const auto fits = [](int64_t declared, int64_t extent) { return declared == dynamic_extent || declared == extent; };
  if (input.shape && !std::ranges::equal(*input.shape, given.shape, fits))
    throw refusal("input {} was given the shape {}, but must be {}", quote(input.name), pattern(given.shape),
                  pattern(*input.shape));
  if (input.element && given.dtype && input.element->dtype != *given.dtype)
    throw refusal("input {} was given the type {}, but must be {}", quote(input.name), name_of(*given.dtype),
                  name_of(input.element->dtype));
  input.shape = input.usual_shape = given.shape;
  if (!input.element && given.dtype) input.element = graph::Element{*given.dtype};
}

Shape with_batch_of_1(Shape shape) {
  if (shape.size() > 1 && shape[0] == dynamic_extent) shape[0] = 1;
  return shape;
}

Shape fixed_shape(const DeclaredInput& input) {
  if (const std::optional<Shape> shape = input.default_shape()) return *shape;
  if (!input.shape)
    throw refusal("the model does not give its shape")
        .hint("give it with --input-shape {}=1x3x224x224, for example", printable(input.name));
  throw refusal("its shape, {}, has open extents", pattern(*input.shape))
      .hint("fix them with --input-shape {}={}, with a number for each ?", printable(input.name),
            pattern(with_batch_of_1(*input.shape)));
}

}  // namespace

std::optional<Shape> DeclaredInput::default_shape() const {
  if (usual_shape || !shape) return usual_shape;
  const Shape fixed = with_batch_of_1(*shape);
  return std::ranges::count(fixed, dynamic_extent) == 0 ? std::optional{fixed} : std::nullopt;
}

void apply_options(std::vector<DeclaredInput>& inputs, const ImportOptions& options) {
  check_names(inputs, options);
  std::vector<DeclaredInput*> unbound;
  for (DeclaredInput& input : inputs) {
    if (options.opens_extents && input.shape) std::ranges::fill(*input.shape, dynamic_extent);
    input.has_open_batch = input.shape && with_batch_of_1(*input.shape) != *input.shape;
    if (const auto given = options.input_types.find(input.name); given != options.input_types.end())
      narrow(input, given->second);
    if (const auto bound = options.params.find(input.name); bound != options.params.end())
      narrow(input, {bound->second.shape(), bound->second.dtype()});
    else if (std::ranges::count(options.states, input.name, &StatePorts::input) == 0)
      unbound.push_back(&input);
  }
  if (!options.positional_types.empty() && options.positional_types.size() != unbound.size())
    throw refusal("{} inputs were given, but the model takes {}", options.positional_types.size(), unbound.size());
  for (size_t k = 0; k < options.positional_types.size(); ++k) {
    InputType given = options.positional_types[k];
    const std::optional<graph::Element>& element = unbound[k]->element;
    if (element && element->quantization && given.dtype && is_float(*given.dtype)) given.dtype.reset();
    if (!given.as_declared) narrow(*unbound[k], given);
  }
  if (!options.on_inputs) return;
  std::vector<DeclaredInput> told;
  for (const DeclaredInput* input : unbound) told.push_back(*input);
  options.on_inputs(told);
}

ValueId add_input(graph::Graph& graph, const DeclaredInput& input, const ImportOptions& options) {
  return blame("input " + quote(input.name), [&] {
    const graph::TensorType type{input.element.value_or(graph::Element{}), fixed_shape(input)};
    check_shape("", type.shape, type.dtype);
    const auto bound = options.params.find(input.name);
    return bound == options.params.end() ? graph.add_input(input.name, type)
                                         : graph.add_constant(input.name, bound->second, type.quantization);
  });
}

}  // namespace convmill::importer
