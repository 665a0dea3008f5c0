#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "import/common/call.h"
#include "import/tflite/dilation.h"
#include "import/tflite/file.h"

namespace convmill::importer::tflite {

/// One operator of a TFLite model, with its inputs already in the graph.
struct Operator : Call {
  const schema::Operator& stored;
  /// What the model declares for the result.
  const schema::Tensor& output;
  Dilations& dilations;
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
