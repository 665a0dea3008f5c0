#include "api/problem.h"

#include <fmt/format.h>

#include "api/cuda_driver.h"
#include "support/error.h"

namespace convmill::gpu {
namespace {

/// Integers are quantised with a scale of 1.
graph::Element element_of(Type type) {
  const DType dtype = dtype_of(type);
  return {dtype, is_float(dtype) ? std::nullopt : std::optional{graph::Quantization{{1}, {0}}}};
}

graph::TensorType type_of(const Layout& layout) {
  return {element_of(layout.type), {layout.shape.begin(), layout.shape.end()}};
}

void check_types(const Problem& problem) {
  const Type type = problem.input.type, wide = type == Type::int8 ? Type::int32 : Type::float32;
  const std::string_view name = name_of(dtype_of(type));
  const auto require = [&](bool holds, std::string_view what, Type given) {
    if (!holds)
      throw error(Error::Kind::unsupported, "{} of {} does not go with {} input", what, name_of(dtype_of(given)), name);
  };
  const auto suits = [&](Type given) { return given == wide || (given == type && type != Type::int8); };
  if (type == Type::int32)
    throw error(Error::Kind::unsupported, "the input is int32; it may be float16, bfloat16, float32 or int8");
  require(problem.filter.type == type, "a filter", problem.filter.type);
  require(suits(problem.output.type), "an output", problem.output.type);
  require(suits(problem.conv.bias_type.value_or(wide)), "a bias", problem.conv.bias_type.value_or(wide));
  if (type == Type::int8 && (problem.has_residual || problem.conv.activation == Activation::hard_swish))
    throw error(Error::Kind::unsupported, "int8 input takes neither a residual nor hard swish");
}

/// Everything after the sum is float32, so that the result is rounded once.
void add_nodes(graph::Graph& graph, const Problem& problem, const std::optional<Array>& filter) {
  using namespace graph;
  const gpu::Conv2d& conv = problem.conv;
  const bool is_whole = problem.input.type == Type::int8;
  const Element sum = element_of(is_whole ? Type::int32 : Type::float32);
  const TensorType output = type_of(problem.output);
  const auto widened = [&](const std::string& name, const TensorType& type) {
    return graph.add(name, Convert{}, {graph.add_input(name, type)}, sum);
  };
  std::vector<ValueId> inputs{graph.add_input("input", type_of(problem.input)),
                              filter ? graph.add_constant("filter", *filter, type_of(problem.filter).quantization)
                                     : graph.add_input("filter", type_of(problem.filter))};
  if (is_whole && conv.bias_type) inputs.push_back(graph.add_input("bias", {sum, {output.shape[3]}}));
  const graph::Conv2d op{{conv.stride[0], conv.dilation[0], conv.padding.top, conv.padding.bottom},
                         {conv.stride[1], conv.dilation[1], conv.padding.left, conv.padding.right},
                         conv.groups,
                         conv.filter_order == FilterOrder::fcrs ? oihw : hwio};
  ValueId value = graph.add("conv2d", op, inputs, sum);
  if (graph.type(value).shape != output.shape)
    throw error(Error::Kind::mismatch, "the output is {}, but the convolution gives {}", to_string(output.shape),
                to_string(graph.type(value).shape));
  if (!is_whole && conv.bias_type)
    value = graph.add("bias", Binary{},
                      {value, widened("bias", {element_of(*conv.bias_type), {1, 1, 1, output.shape[3]}})});
  if (problem.has_residual) {
    const ValueId beta = graph.add_input("beta", {sum, {1, 1, 1, 1}});
    value = graph.add("residual", Binary{},
                      {value, graph.add("beta", Binary{Binary::Kind::multiply}, {widened("residual", output), beta})});
  }
  if (conv.activation == Activation::hard_swish)
    value = graph.add("activation", Unary{Unary::Kind::hard_swish}, {value});
  if (conv.activation == Activation::relu) value = graph.add("activation", Clamp{0}, {value});
  if (conv.activation == Activation::relu6) value = graph.add("activation", Clamp{0, 6}, {value});
  if (!is_whole) graph.add("output", Convert{}, {value}, output);
}

}  // namespace

DType dtype_of(Type type) {
  constexpr std::array dtypes{DType::float16, DType::bfloat16, DType::float32, DType::int8, DType::int32};
  if (static_cast<size_t>(type) >= dtypes.size())
    throw error(Error::Kind::unsupported, "there is no type {}", static_cast<int>(type));
  return dtypes.at(static_cast<size_t>(type));
}

std::string Problem::key() const {
  std::string text;
  for (const Layout& layout : {input, filter, output})
    text += fmt::format("{} {}; ", static_cast<int>(layout.type), fmt::join(layout.shape, " "));
  return text + fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(conv.filter_order),
                            conv.padding.top, conv.padding.bottom, conv.padding.left, conv.padding.right,
                            fmt::join(conv.stride, " "), fmt::join(conv.dilation, " "), conv.groups,
                            conv.bias_type ? static_cast<int>(*conv.bias_type) : -1, static_cast<int>(conv.activation),
                            has_residual, conv.epilogue);
}

Statement::Statement(const Problem& problem, const std::optional<Array>& filter) {
  check_types(problem);
  try {
    add_nodes(graph, problem, filter);
  } catch (const ModelError& fault) {
    throw error(Error::Kind::mismatch, "{}{}", fault.where() == "conv2d" ? "" : "the " + fault.where() + ": ",
                fault.message());
  }
  layer.nodes = graph.nodes();
}

}  // namespace convmill::gpu
