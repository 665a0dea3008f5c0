#include "import/tflite/constants.h"

#include <algorithm>

#include "import/common/bytes.h"
#include "import/common/shapes.h"

namespace convmill::importer::tflite {
namespace {

int64_t entry_at(schema::IndexList kind, const void* list, int64_t index) {
  const auto in = [&](const auto* typed) -> int64_t { return element_at(typed->values(), index, "sparse index"); };
  if (list != nullptr && kind == schema::IndexList::Int32List) return in(static_cast<const schema::Int32List*>(list));
  if (list != nullptr && kind == schema::IndexList::Uint16List) return in(static_cast<const schema::Uint16List*>(list));
  if (list != nullptr && kind == schema::IndexList::Uint8List) return in(static_cast<const schema::Uint8List*>(list));
  throw refusal("a list of sparse indices is missing");
}

/// A sparse tensor is a tree with a level for each axis, and then one for each axis of a block. Its leaves are the
/// values.
class Densifier {
 public:
  Densifier(const schema::Sparsity& sparsity, std::string_view values, Array& dense, Budget& budget)
      : sparsity_{sparsity}, values_{values}, dense_{dense}, budget_{budget} {
    Shape extents = dense.shape(), strides = strides_of(extents);
    const int rank = static_cast<int>(extents.size());
    const std::vector<int> blocked = normalize_axes(short_list(sparsity.block_map()), rank);
    const std::vector<int> order =
        permutation(short_list(sparsity.traversal_order()), rank + static_cast<int>(blocked.size()));
    for (const int axis : blocked) {
      const int64_t block = level(std::ranges::find(order, std::ssize(extents)) - order.begin()).dense_size();
      if (block < 1 || extents[axis] % block != 0)
        throw refusal("blocks of {} do not fit the shape {}", block, to_string(dense.shape()));
      extents.push_back(block);
      strides.push_back(int64_t{strides[axis]});
      extents[axis] /= block;
      strides[axis] *= block;
    }
    for (const int axis : order) axes_.push_back({extents[axis], strides[axis]});
  }

  /// Fills in what lies under one of the nodes at a depth, which starts at the element `at`.
  void fill(size_t depth, int64_t node, int64_t at) {
    budget_.spend(4);
    if (depth == axes_.size()) {
      std::ranges::copy(values_.take(size_of(dense_.dtype())),
                        dense_.elements<char>().begin() + at * size_of(dense_.dtype()));
      return;
    }
    const schema::Level& own = level(static_cast<int64_t>(depth));
    const auto [extent, stride] = axes_[depth];
    const auto start = [&](int64_t k) {
      return own.is_compressed() ? entry_at(own.segments_type(), own.segments(), k) : k * extent;
    };
    for (int64_t child = start(node), end = start(node + 1); child < end; ++child) {
      const int64_t index = own.is_compressed() ? entry_at(own.indices_type(), own.indices(), child) : child % extent;
      if (index < 0 || index >= extent)
        throw refusal("the sparse index {} is out of range for an extent of {}", index, extent);
      fill(depth + 1, child, at + index * stride);
    }
  }

 private:
  struct Axis {
    int64_t extent, stride;
  };

  const schema::Level& level(int64_t k) const { return *element_at(sparsity_.levels(), k, "sparse level"); }

  const schema::Sparsity& sparsity_;
  ByteReader values_;
  Array& dense_;
  Budget& budget_;
  std::vector<Axis> axes_;
};

}  // namespace

ValueId add_stored_constant(Builder& builder, const File& file, const schema::Tensor& tensor) {
  const std::string_view data = file.data_of(tensor);
  const graph::Element element = element_of(tensor, tensor.sparsity() == nullptr);
  const Shape shape = short_list(tensor.shape());
  Budget& budget = builder.budget();
  if (tensor.type() == schema::TensorType::COMPLEX64) throw refusal("a complex constant is not supported");
  if (tensor.sparsity() != nullptr) {
    Array dense = budget.allocate(element.dtype, shape);
    Densifier{*tensor.sparsity(), data, dense, budget}.fill(0, 0, 0);
    return builder.add_constant(dense, element.quantization);
  }
  if (data.empty() && std::ranges::count(shape, 0) == 0)
    throw refusal("it has no data, and no earlier operator computes it");
  return builder.add_constant(tensor.type() == schema::TensorType::INT4
                                  ? budget.unpack_nibbles(element.dtype, shape, data)
                                  : budget.copy(element.dtype, shape, data),
                              element.quantization);
}

}  // namespace convmill::importer::tflite
