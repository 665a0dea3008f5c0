#pragma once

#include <map>
#include <optional>

#include "import/common/builder.h"

namespace convmill::importer {

/// Follows the tensors that have an extent that depends on the data, such as a list of detections. Each has room for
/// the most rows, of which the first are valid.
class VaryingRows {
 public:
  struct Extent {
    int axis = 0;
    /// An int32 that says how many rows are valid.
    ValueId count = 0;
    bool operator==(const Extent&) const = default;
  };

  void note(ValueId value, Extent extent) { extents_[value] = extent; }
  bool varies(ValueId value) const { return extents_.contains(value); }
  /// Goes through the nodes from the one that makes `first` on. Throws ModelError unless each keeps the rows of such a
  /// tensor apart, and `results` have them too.
  void follow(Builder& builder, ValueId first, const std::vector<ValueId>& results);
  /// The count for an output, if it needs one. Throws ModelError if an extent other than its first varies.
  std::optional<ValueId> count_of(ValueId output) const;

 private:
  std::map<ValueId, Extent> extents_;
};

}  // namespace convmill::importer
