#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/common/dataflow.h"
#include "import/tflite/operators.h"

namespace convmill::importer::tflite {

/// One call of a subgraph, and the values of its tensors.
class Subgraph {
 public:
  Subgraph(Model& model, const File& file, int depth = 0);

  /// The tensor's own name, paid for: many tensors can share a long one.
  std::string name_of(int64_t tensor);
  void define(int64_t tensor, ValueId value);
  /// Adds the operators: all, or just those that the `outputs` and their variables depend on.
  void add_operators(const Dataflow::Tensors& outputs, bool is_cut);
  /// A constant enters the graph when it is first used. Throws ModelError for a complex tensor.
  ValueId result(int64_t tensor);

 private:
  const schema::Operator& operator_at(size_t k) const;
  Dataflow dataflow();
  void check_operators(const Dataflow& flow, const std::vector<size_t>& order, const Dataflow::Tensors& outputs);
  void add_operator(size_t position);
  Values translate(const schema::Operator& stored, const std::string& kind, const std::string& name, bool is_imaginary,
                   std::optional<ValueId>& imaginary);
  bool is_left_out(int64_t tensor) const;
  ValueId value_of(int64_t tensor);
  Values call(Builder& builder, int64_t index, const Values& inputs);

  Model& model_;
  File file_;
  int depth_;
  /// For a complex tensor, the first has the real part.
  std::map<int64_t, ValueId> values_, imaginary_;
};

/// A list of tensors, paid for.
Dataflow::Tensors tensors_in(const flatbuffers::Vector<int32_t>* list, Budget& budget);

}  // namespace convmill::importer::tflite
