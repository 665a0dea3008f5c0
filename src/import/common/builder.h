#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "import/common/budget.h"

namespace convmill::importer {

using graph::ValueId;

/// Adds the nodes that stand for one of a model's operators. A step on small constants is computed at once, so that
/// its result can serve as a shape, a padding or a bound.
class Builder {
 public:
  Builder(graph::Graph& graph, Budget& budget, std::string_view name);

  /// Adds the operator's main node, which carries its name.
  ValueId add(const graph::Op& op, const std::vector<ValueId>& inputs,
              const std::optional<graph::Element>& element = {});
  /// Adds a node that only serves the main one, named like "NAME/transpose".
  ValueId add_step(const graph::Op& op, const std::vector<ValueId>& inputs,
                   const std::optional<graph::Element>& element = {});
  ValueId add_constant(Array data, std::optional<graph::Quantization> quantization = {});
  ValueId add_scalar(DType dtype, double value);
  /// The same for any type, which must hold the value.
  ValueId add_number(DType dtype, double value);

  /// Steps that add nothing where they would change nothing.
  ValueId reshape(ValueId value, const Shape& shape);
  ValueId transpose(ValueId value, const std::vector<int>& axes);
  /// The same stored integers under another scale, or under none.
  ValueId reinterpret(ValueId value, const graph::Element& element);

  graph::TensorType type(ValueId value) const { return graph_.type(value); }
  Shape shape(ValueId value) const { return graph_.type(value).shape; }
  DType dtype(ValueId value) const { return graph_.type(value).dtype; }
  int rank(ValueId value) const { return static_cast<int>(graph_.type(value).shape.size()); }
  bool is_constant(ValueId value) const { return graph_.value(value).constant.has_value(); }

  /// The elements of a value, or the real number that its only element stands for. Throws ModelError, which calls the
  /// value `role`, if it is not known until run time.
  Array constant(ValueId value, std::string_view role) const;
  double scalar(ValueId value, std::string_view role) const;

  Budget& budget() const { return budget_; }
  graph::Graph& graph() const { return graph_; }
  const std::string& name() const { return name_; }

 private:
  ValueId add_named(const std::string& name, const graph::Op& op, const std::vector<ValueId>& inputs,
                    const std::optional<graph::Element>& element);
  std::optional<ValueId> fold(const graph::Op& op, const std::vector<ValueId>& inputs,
                              const std::optional<graph::Element>& element);
  ValueId pay_for(ValueId value);

  graph::Graph& graph_;
  Budget& budget_;
  std::string name_;
};

}  // namespace convmill::importer
