#pragma once

#include <map>
#include <optional>
#include <vector>

#include "import/common/builder.h"

namespace convmill::importer::tflite {

/// The constants of a SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND: for each spatial axis, the block's extent and a pair of
/// paddings or crops.
struct Blocking {
  Shape block;
  std::vector<int64_t> margins;
};

/// TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND. This finds
/// the pattern in a graph under construction.
class Dilations {
 public:
  explicit Dilations(const graph::Graph& graph) : graph_{graph} {}

  /// Notes that `batches` is the SPACE_TO_BATCH_ND of `image`.
  void note(ValueId batches, ValueId image, Blocking blocking);
  /// The BATCH_TO_SPACE_ND of `batches`, which has the shape `result`, as one convolution, if it ends the pattern.
  std::optional<ValueId> fold(Builder& builder, ValueId batches, const Blocking& blocking, const Shape& result) const;

 private:
  struct Source {
    ValueId image;
    Blocking blocking;
  };

  const graph::Graph& graph_;
  std::map<ValueId, Source> sources_;
};

}  // namespace convmill::importer::tflite
