#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "import/common/builder.h"

namespace convmill::importer {

/// The nodes that are added to a graph from now on. Those that depend on its placeholders can be made a graph of their
/// own, and the others, which a loop need not repeat, stay where they are.
class Trace {
 public:
  explicit Trace(Builder& builder)
      : builder_{builder}, graph_{builder.graph()}, first_{static_cast<ValueId>(graph_.values().size())} {}

  ValueId placeholder(const graph::TensorType& type);

  /// These take nodes out of the graph: all, or the Checks.
  void discard() const;
  std::vector<graph::Node> remove_checks() const;

  /// Finds what depends on the placeholders, which the functions below need to know.
  void close();
  bool varies(ValueId value) const { return varying_.contains(value); }
  /// The results of the Checks that vary.
  std::vector<ValueId> checks() const;
  void drop_varying() const;

  struct Part {
    graph::Graph graph;
    /// What its further inputs stand for.
    std::vector<ValueId> captured;
  };
  /// A copy of the varying nodes that lead from some placeholders to the outputs, and to the values `also`.
  Part extract(const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
               const std::vector<ValueId>& also = {}) const;

  /// How a single integer or bool follows from an int32 placeholder, if nothing else has a part in it.
  using Function = std::function<int64_t(int64_t)>;
  std::optional<Function> function_of(ValueId input, ValueId output) const;

 private:
  std::span<const graph::Node> nodes() const;

  Builder& builder_;
  graph::Graph& graph_;
  ValueId first_;
  std::set<ValueId> varying_;
};

}  // namespace convmill::importer
