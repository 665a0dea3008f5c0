#include "graph/passes/tables.h"

#include "graph/reference.h"

namespace convmill::graph {

Array every_byte(DType dtype) {
  Array bytes{dtype, {256}};
  for (int64_t k = 0; k < bytes.size(); ++k) bytes.set_integer(k, lowest(dtype) + k);
  return bytes;
}

Array applied(const Op& op, const std::vector<Value>& operands, const std::optional<Element>& element) {
  Graph graph;
  std::vector<ValueId> inputs;
  for (const Value& operand : operands)
    inputs.push_back(graph.add_constant(operand.name, *operand.constant, operand.type.quantization));
  graph.add_output("", graph.add("", op, inputs, element));
  return evaluate(graph, {})[0];
}

Lookup lookup_of(const Array& results) {
  Lookup lookup;
  for (int64_t k = 0; k < results.size(); ++k) lookup.table.push_back(results.integer(k));
  return lookup;
}

}  // namespace convmill::graph
