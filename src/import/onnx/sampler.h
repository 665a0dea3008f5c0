#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/common/builder.h"

namespace convmill::importer::onnx {

/// One of the pixels along an axis that make up each result: its position as an int32, and unless that is 1 its weight.
struct GridTap {
  ValueId position = 0;
  std::optional<ValueId> weight;
};

/// Reads images between their pixels. Its settings are GridSample's.
struct Sampler {
  Builder& builder;
  std::string mode = "linear", border = "zeros";
  bool is_aligned = false;

  /// The taps along an axis for float32 coordinates in pixels.
  std::vector<GridTap> taps(ValueId coordinates, int64_t extent) const;
  /// The weighted sum of the pixels of channels-last data, given the taps along each spatial axis. Together those
  /// broadcast to (batch, ..., 1), and the result has the channels in place of the 1.
  ValueId sample(ValueId data, const std::vector<std::vector<GridTap>>& by_axis) const;
};

}  // namespace convmill::importer::onnx
