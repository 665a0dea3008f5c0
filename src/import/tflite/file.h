#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/type.h"
#include "import/common/refusal.h"
#include "import/tflite/schema_generated.h"

namespace convmill::importer::tflite {

/// The length of a list that may be absent.
template <class T>
int64_t length(const flatbuffers::Vector<T>* list) {
  return list == nullptr ? 0 : list->size();
}

/// An element of a list that may be absent. Throws ModelError, calling it `what`, if there is none at `index`.
template <class T>
auto element_at(const flatbuffers::Vector<T>* list, int64_t index, std::string_view what) {
  if (index < 0 || index >= length(list)) throw refusal("there is no {} {}, of {}", what, index, length(list));
  return list->Get(static_cast<flatbuffers::uoffset_t>(index));
}

/// A shape or a list of axes. Throws ModelError if it is longer than any rank.
std::vector<int64_t> short_list(const flatbuffers::Vector<int32_t>* list);

/// The type of a tensor's elements. Only 8-bit and 16-bit integers keep their scales: a bias's follow from the others.
/// For a complex tensor it is that of each part. A constant may have 4 bits, and is then held as int8.
graph::Element element_of(const schema::Tensor& tensor, bool is_constant = false);

/// A verified .tflite file, whose accessors throw ModelError for an index that is out of range.
class File {
 public:
  /// `bytes` must outlive the object. A model with several signatures needs the key of one.
  explicit File(std::string_view bytes, std::string_view signature_key = {});

  /// Those that the constructor takes: the keys of the signatures, or an empty one if there are none.
  static std::vector<std::string> signature_keys(std::string_view bytes);

  /// Null if the model has none.
  const schema::Signature* signature() const { return signature_; }

  /// At first that of the signature.
  const schema::Subgraph& subgraph() const { return *element_at(model_->subgraphs(), subgraph_, "subgraph"); }
  int64_t subgraph_index() const { return subgraph_; }
  File at_subgraph(int64_t index) const;
  const schema::Tensor& tensor(int64_t index) const { return *element_at(subgraph().tensors(), index, "tensor"); }
  /// The tensor's own name or, for want of one, a name made of its index.
  std::string tensor_name(int64_t index) const;
  /// The bytes of a constant; empty for any other tensor.
  std::string_view data_of(const schema::Tensor& tensor) const;
  /// Such as "CONV_2D", or "CUSTOM 'MaxUnpooling2D'".
  std::string kind_of(const schema::Operator& op) const;
  /// Throws ModelError if the operator sets an option that is newer than those that we know.
  void check_options(const schema::Operator& op) const;

 private:
  std::string_view bytes_;
  const schema::Model* model_ = nullptr;
  const schema::Signature* signature_ = nullptr;
  int64_t subgraph_ = 0;
};

}  // namespace convmill::importer::tflite
