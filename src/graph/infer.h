#pragma once

#include <span>
#include <string_view>

#include "graph/graph.h"
#include "graph/print.h"
#include "support/error.h"
#include "support/text.h"

/// The rules by which `Graph::add` accepts a node.
namespace convmill::graph {

/// A node that is about to be added, with the right number of inputs.
struct Candidate {
  std::string_view name;
  const Op& op;
  std::span<const Value* const> inputs;

  const TensorType& type(size_t input) const { return inputs[input]->type; }

  /// Throws a ModelError that names the node and its operator, unless the condition holds.
  template <class... Args>
  void require(bool condition, fmt::format_string<Args...> message, Args&&... args) const {
    if (!condition)
      throw ModelError{printable(name), "{}: {}", name_of(op), fmt::format(message, std::forward<Args>(args)...)};
  }
};

/// Checks the node's attributes against its inputs' shapes, and gives the result's shape.
Shape infer_shape(const Candidate& node);

/// The element of a result of this shape, where the model states none.
Element default_element(const Candidate& node, const Shape& shape);

/// Checks that the operator has arithmetic for its inputs' elements and this result's.
void check_elements(const Candidate& node, const TensorType& result);

}  // namespace convmill::graph
