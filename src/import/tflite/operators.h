#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "import/common/call.h"
#include "import/common/control.h"
#include "import/tflite/dilation.h"
#include "import/tflite/file.h"
#include "import/tflite/variables.h"

namespace convmill::importer::tflite {

/// A SLICE whose size is known only at run time.
struct OpenSlice {
  ValueId data, starts, sizes;
};

/// What all the subgraphs of a model share while it is translated.
struct Model {
  Budget& budget;
  graph::Graph graph;
  Dilations dilations{graph};
  Variables variables;
  /// In the graph, an empty constant stands for the handle of a variable, or for an open slice.
  std::map<ValueId, std::string> handles;
  std::map<ValueId, OpenSlice> open_slices;
  /// The tensors that have been decoded.
  std::map<const schema::Tensor*, ValueId> constants;
  int64_t operator_count = 0;
};

/// One operator of a TFLite model, with its inputs already in the graph. Variable tensors are left out of those.
struct Operator : Call {
  const schema::Operator& stored;
  const File& file;
  Model& model;
  /// Adds the operators of a subgraph with these inputs, and gives its outputs.
  std::function<Values(int64_t, const Values&)> call;
  /// Where input 0 is complex, it is the real part and this the imaginary one. An operator that makes a complex result
  /// sets this likewise.
  std::optional<ValueId> imaginary;

  /// What the model declares for a result.
  const schema::Tensor& output(int64_t k = 0) const { return file.tensor(element_at(stored.outputs(), k, "output")); }
};

/// Null if the operator has no options of this kind.
template <class Options>
const Options* optional_options(const Operator& op) {
  return op.stored.options_type() == schema::OptionsTraits<Options>::enum_value
             ? static_cast<const Options*>(op.stored.options())
             : nullptr;
}

template <class Options>
const Options& options_of(const Operator& op) {
  const auto* options = optional_options<Options>(op);
  if (options == nullptr) throw refusal("its options are missing");
  return *options;
}

/// `value` after a fused activation.
ValueId activated(Operator& op, ValueId value, schema::Activation activation);

/// Weights as float32. They may be stored as float16 or int8, which the oldest files call uint8.
ValueId as_floats(Operator& op, ValueId weights);

/// The exponent of the power of two that `scale` is, as closely as TFLite asks.
std::optional<int> exponent_of(float scale);

/// The first input, of an operator that has no quantised form.
ValueId unquantized(const Operator& op);

/// The shape of an input that must have rank 4. Errors call it `role`.
Shape rank4_shape(const Operator& op, size_t index, std::string_view role);

/// Adds an operator to the graph, and returns its first result.
using Translator = ValueId (*)(Operator&);

/// Every supported operator, by name.
const std::map<std::string_view, Translator>& operator_table();

/// Null for a kind of operator that is not supported.
Translator find_translator(std::string_view kind);

}  // namespace convmill::importer::tflite
