#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace convmill::graph {

Graph set_float_type(const Graph& graph, DType dtype) {
  Rewriter rewriter{graph};
  Graph& result = rewriter.graph();
  std::map<std::pair<ValueId, DType>, ValueId> conversions;
  const auto as = [&](ValueId value, DType wanted) {
    const DType own = result.type(value).dtype;
    if (own == wanted || !is_float(own) || own == DType::float64) return value;
    const auto [entry, is_new] = conversions.try_emplace({value, wanted});
    if (is_new) entry->second = result.add(result.value(value).name, Convert{}, {value}, Element{wanted});
    return entry->second;
  };
  for (const Node& node : graph.nodes()) {
    std::vector<ValueId> inputs = rewriter.inputs_of(node);
    Element element = graph.type(node.output);
    // Conversions take any float, and there is no cause to round an input before it is quantised.
    if (!is_any<Convert>(node.op))
      for (ValueId& input : inputs) input = as(input, dtype);
    const bool stays = !is_float(element.dtype) || (element.dtype == DType::float64 && !is_any<Convert>(node.op));
    if (!stays) element.dtype = dtype;
    rewriter.set(node.output, result.add(node.name, node.op, std::move(inputs), element));
  }
  for (const Port& output : graph.outputs())
    result.add_output(output.name, as(rewriter.get(output.value), graph.type(output.value).dtype));
  return separate_outputs(fold_constants(prune(result)));
}

}  // namespace convmill::graph
