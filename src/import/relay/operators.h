#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "import/common/attributes.h"
#include "import/common/call.h"

namespace convmill::importer::relay {

/// One call of an operator, with its arguments already in the graph.
struct Node : Call {
  Attributes attributes;
  /// The arguments that are tuples. They come first, and are left out of `inputs`.
  std::vector<std::vector<ValueId>> tuples;

  /// The axis of the first argument that the attribute `axis` names.
  int axis(int64_t fallback);
  /// What `out_dtype` asks for, if anything.
  std::optional<graph::Element> out_element();
};

/// The type of this name. Throws ModelError if we lack it.
DType dtype_of(std::string_view name);

/// How we support one of Relay's operators.
struct Operator {
  /// Adds a call to the graph, and returns its result. It must read every attribute that the operator has.
  ValueId (*translate)(Node&) = nullptr;
  /// The most that it takes.
  size_t arguments = 1;
  /// The shape of the arguments after the first, where that and the attributes settle it.
  std::optional<Shape> (*weight_shape)(Node&) = nullptr;
  /// For an operator that gives a tuple, its least size. The result of `translate` is field 0.
  size_t fields = 0;
  /// How many of its first arguments are tuples.
  size_t tuples = 0;
  /// Whether it ignores the scale that the graph gives to a layer's integer sums. It can then join that layer.
  bool takes_sums = false;
};

/// Every supported operator, by name.
const std::map<std::string_view, Operator>& operator_table();

/// Null for an operator that is not supported.
const Operator* find_operator(std::string_view name);

}  // namespace convmill::importer::relay
