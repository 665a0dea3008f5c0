#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "import/common/attributes.h"
#include "import/onnx/tensors.h"

/// What the messages of nodes and functions say.
namespace convmill::importer::onnx {

/// The version of the standard operators in a list of opsets, if it has one. Throws ModelError if it is too new.
std::optional<int64_t> opset_in(const std::vector<Message>& opsets);

/// Such as "Conv", or "com.microsoft.QLinearAdd".
std::string kind_of(const Message& node);
/// A node without a name goes by that of its first output.
std::string_view name_of(const Message& node);
/// These are equal for a function and a node that calls it.
std::string key_of_function(const Message& function);
std::string key_of_call(const Message& node);
/// The names that a node reads. Those that its subgraphs take from outside are among them.
std::vector<std::string_view> names_read(const Message& node, Budget& budget, int depth = 0);
/// The names of a graph's inputs or outputs.
std::vector<std::string_view> port_names(const Message& graph, Field ports);

Attribute value_of(const Message& attribute, TensorReader& tensors);

}  // namespace convmill::importer::onnx
