#include "lower/builder.h"

#include <fmt/core.h>

#include <algorithm>

#include "lower/elementwise.h"
#include "support/error.h"

namespace convmill {

using namespace ir;

Buffer KernelBuilder::parameter(graph::ValueId value, const std::string& name, const std::optional<Shape>& shape) {
  const graph::Value& source = graph.value(value);
  const auto part = layer.lies_within.find(value);
  const Shape& whole = part != layer.lies_within.end() ? part->second : source.type.shape;
  const Shape& seen = shape ? *shape : whole;
  if (element_count(seen) != element_count(whole))
    throw InternalError{"{} has the memory of {}, not {}", name, to_string(whole), to_string(seen)};
  if (!source.constant) result_.values.emplace(name, value);
  return result_.kernel.parameters.emplace_back(source.constant ? make_constant(name, source.constant->reshaped(seen))
                                                                : make_buffer(name, source.type.dtype, seen));
}

Buffer KernelBuilder::constant(const std::string& name, const Array& elements) {
  std::vector<Buffer>& parameters = result_.kernel.parameters;
  const auto found = std::ranges::find(parameters, name, &BufferInfo::name);
  return found != parameters.end() ? *found : parameters.emplace_back(make_constant(name, elements));
}

Expr KernelBuilder::look_up(const std::string& name, DType dtype, const std::vector<int64_t>& values,
                            const Expr& index) {
  if (std::ranges::count(values, values.front()) == std::ssize(values)) return integer(dtype, values.front());
  Array table{dtype, {std::ssize(values)}};
  for (int64_t at = 0; at < std::ssize(values); ++at) table.set_integer(at, values[at]);
  return load({constant(name, table), {index}});
}

Store KernelBuilder::store(const std::vector<Expr>& indices, Expr result, size_t done) {
  return store_through(std::span{layer.nodes}.subspan(done), indices,
                       {{layer.nodes[done - 1].output, std::move(result)}});
}

Store KernelBuilder::store_elementwise(const std::vector<Expr>& indices) {
  return store_through(layer.nodes, indices, {});
}

Store KernelBuilder::store_through(std::span<const graph::Node> nodes, const std::vector<Expr>& indices,
                                   std::map<graph::ValueId, Expr> known) {
  int operands = 0;
  const auto read = [&](graph::ValueId id) {
    const graph::Value& value = graph.value(id);
    if (const DType dtype = value.type.dtype; value.constant && value.constant->size() == 1)
      return is_float(dtype) ? real(dtype, value.constant->real(0)) : integer(dtype, value.constant->integer(0));
    Ref element{parameter(id, fmt::format("in{}", operands++)), indices};
    for (size_t axis = 0; axis < indices.size(); ++axis)
      if (value.type.shape[axis] == 1) element.indices[axis] = 0;
    return load(element);
  };
  // A layer rounds to a 16-bit float once, at its end, unless a node is there to convert.
  const auto is_rounded_in_passing = [&](graph::ValueId id) {
    const auto maker = std::ranges::find(layer.nodes, id, &graph::Node::output);
    return maker != layer.nodes.end() && is_float(graph.type(id).dtype) && !graph::is_any<graph::Convert>(maker->op);
  };
  const auto unrounded = [](const Expr& value) {
    return as_op(value, Op::cast) != nullptr && is_float(children(value)[0].dtype()) ? children(value)[0] : value;
  };
  for (const graph::Node& node : nodes) {
    std::vector<Expr> inputs;
    for (const graph::ValueId id : node.inputs) {
      if (!known.contains(id)) known.emplace(id, read(id));
      inputs.push_back(is_rounded_in_passing(id) ? unrounded(known.at(id)) : known.at(id));
    }
    known.emplace(node.output, lower_elementwise(graph, node, inputs));
  }
  return {{parameter(layer.output(), "out"), indices}, known.at(layer.output())};
}

Block KernelBuilder::each_element(const std::function<Store(const std::vector<Expr>&)>& make) const {
  const std::vector<Var> vars = numbered("i", result_type().shape.size());
  return nest(vars, result_type().shape, {make(as_indices(vars))});
}

Lowered KernelBuilder::finish(Block body) {
  result_.kernel.body = std::move(body);
  return std::move(result_);
}

Block with_sum(const Ref& sum, const Expr& start, Block steps, Stmt last) {
  steps.insert(steps.begin(), Store{sum, cast(sum.buffer->dtype, start)});
  steps.push_back(std::move(last));
  return {Alloc{sum.buffer, std::move(steps)}};
}

Ref scalar(const std::string& name, DType dtype) { return {make_buffer(name, dtype, {}, stack_memory)}; }

Block with_scalars(const std::vector<Ref>& scalars, Block body) {
  for (const Ref& each : scalars) body = Block{Alloc{each.buffer, std::move(body)}};
  return body;
}

}  // namespace convmill
