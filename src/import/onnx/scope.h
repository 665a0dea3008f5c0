#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "import/common/dataflow.h"
#include "import/onnx/node.h"
#include "import/onnx/tensors.h"

namespace convmill::importer::onnx {

/// What all the graphs and functions of a model share while it is translated.
struct Model {
  Model(const Message& stored, const std::filesystem::path& folder, Budget& limit);

  Budget& budget;
  TensorReader tensors;
  /// The version of the standard operators.
  int64_t opset;
  std::map<std::string, Message> functions;
  graph::Graph graph;
  Notes notes;
  /// The initializers that have been decoded, by their place in the file.
  std::map<const char*, ValueId> constants;
  int64_t node_count = 0;
};

/// The names of one graph or one call of a function.
class Scope {
 public:
  /// The main graph.
  Scope(Model& model, const Message& graph);

  bool is_initializer(std::string_view name) const { return initializers_.contains(name); }
  /// Every name that the nodes and the initializers give.
  std::vector<std::string> names() const;
  void define(std::string_view name, ValueId value);
  /// Adds the nodes, in an order in which they can run: all, or just those that `outputs` depend on.
  void add_nodes(const std::vector<std::string>& outputs, bool is_cut);
  ValueId find_value(std::string_view name);

 private:
  using StoredAttributes = std::map<std::string_view, Message>;

  Scope(Model& model, std::vector<Message> nodes, int64_t opset, int depth);
  void add_initializers(const Message& graph);
  int64_t number_of(std::string_view name);
  Dataflow dataflow();
  void check_operators(const Dataflow& flow, const std::vector<size_t>& order, const Dataflow::Tensors& outputs);
  StoredAttributes attributes_of(const Message& node) const;
  void add_node(const Message& stored);
  Values add_operator(const Message& stored, const StoredAttributes& attributes,
                      std::vector<std::optional<ValueId>> inputs);
  Values call_graph(const Message& graph, const Values& inputs);
  Values call_function(const Message& function, StoredAttributes attributes,
                       const std::vector<std::optional<ValueId>>& inputs);
  Values results(const std::vector<std::string_view>& names);

  Model& model_;
  std::vector<Message> nodes_;
  int64_t opset_;
  int depth_;
  /// A subgraph sees the names of the graph around it.
  Scope* outer_ = nullptr;
  /// In a function: the call's attributes, and the inputs that it leaves out.
  StoredAttributes arguments_;
  std::set<std::string_view> left_out_;
  struct Initializer {
    Message stored;
    bool is_sparse = false;
  };
  std::map<std::string_view, Initializer> initializers_;
  std::map<std::string, ValueId, std::less<>> values_;
  std::set<std::string_view> unsupported_outputs_;
  /// The tensors' numbers in the dataflow, both ways.
  std::map<std::string_view, int64_t> numbers_;
  std::vector<std::string_view> numbered_;
};

}  // namespace convmill::importer::onnx
