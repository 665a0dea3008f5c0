#include <algorithm>
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/tables.h"

namespace convmill::graph {
namespace {

/// A value that is looked up from `source`.
struct Table {
  ValueId source;
  Array results;
};
using Tables = std::map<ValueId, Table>;

/// The node's own table, if it reads nothing but this source, values looked up from it, and single constants.
std::optional<Table> table_from(ValueId source, const Graph& graph, const Node& node, const Tables& tables) {
  const TensorType& result = graph.type(node.output);
  const bool fits_a_table = result.quantization && !result.per_channel() && size_of(result.dtype) <= 2;
  if (!fits_a_table || result.shape != graph.type(source).shape) return {};
  std::vector<Value> operands;
  for (const ValueId input : node.inputs) {
    Value& operand = operands.emplace_back(graph.value(input));
    if (input == source)
      operand.constant = every_byte(operand.type.dtype);
    else if (tables.contains(input) && tables.at(input).source == source)
      operand.constant = tables.at(input).results;
    else if (operand.constant && operand.constant->size() == 1 && !operand.type.per_channel())
      operand.constant = operand.constant->reshaped({1});
    else
      return {};
  }
  return Table{source, applied(node.op, operands, result)};
}

}  // namespace

Graph merge_lookups(const Graph& graph) {
  Rewriter rewriter{graph};
  Tables tables;
  const auto is_looked_up = [&](ValueId id) { return tables.contains(id); };
  for (const Node& node : graph.nodes()) {
    std::optional<Table> table;
    if (const auto first = std::ranges::find_if(node.inputs, is_looked_up); first != node.inputs.end()) {
      if (is_elementwise(node.op)) table = table_from(tables.at(*first).source, graph, node, tables);
    } else if (is_any<Lookup>(node.op)) {
      table = table_from(node.inputs[0], graph, node, tables);
    }
    if (!table) {
      rewriter.copy(node);
      continue;
    }
    rewriter.replace(node, lookup_of(table->results), {rewriter.get(table->source)});
    tables.emplace(node.output, std::move(*table));
  }
  return rewriter.finish();
}

}  // namespace convmill::graph
