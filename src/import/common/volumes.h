#pragma once

#include <optional>
#include <vector>

#include "import/common/resize.h"
#include "import/common/windows.h"

/// 3-D layers on NDHWC data. Each slice along the depth is an image for the graph's 2-D operators.
namespace convmill::importer {

/// The filter is (outputs, depth, height, width, inputs). There is a slide for each of the three axes.
ValueId conv3d(Builder& builder, const Slides& slides, int64_t groups, ValueId volume, ValueId filter,
               std::optional<ValueId> bias, const std::optional<graph::Element>& element = {});

/// As `transposed_conv`, with a filter of (groups, outputs, depth, height, width, inputs).
ValueId transposed_conv3d(Builder& builder, const Slides& slides, ValueId volume, ValueId filter,
                          std::optional<ValueId> bias, const Shape& extents,
                          const std::optional<graph::Element>& element = {});

struct Pool3d {
  graph::Pool2d::Kind kind = graph::Pool2d::Kind::max;
  Shape taps;
  Slides slides;
  bool count_padding = false;
  /// If set, the extents of the result are rounded up.
  std::optional<EmptyWindow> ceil_mode;
};
ValueId pool3d(Builder& builder, const Pool3d& pool, ValueId volume);

/// Linear interpolation of floats, with a Resizing for each of the three axes.
ValueId trilinear(Builder& builder, ValueId volume, const std::vector<Resizing>& axes, std::string_view coordinates);

}  // namespace convmill::importer
