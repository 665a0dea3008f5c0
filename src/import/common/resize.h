#pragma once

#include <optional>
#include <string_view>

#include "import/common/movement.h"

/// Resizing as ONNX defines it. Relay has the same names for the modes.
namespace convmill::importer {

/// One axis of a resize.
struct Resizing {
  int64_t extent = 1, outputs = 1;
  /// The model's own, if it gives no size. Places are then worked out in float32, and otherwise exactly.
  std::optional<float> scale;
  /// The part of the axis that "tf_crop_and_resize" takes, where 0 and 1 are the first and the last pixel.
  double start = 0, end = 1;

  bool changes() const { return outputs != extent || scale.value_or(1) != 1 || start != 0 || end != 1; }
  /// Where in the input an output lies.
  double place(int64_t output, std::string_view coordinates) const;
};

/// The pixel that one of the rounding modes picks for a place.
int64_t nearest_pixel(double place, int64_t extent, std::string_view rounding);

Positions nearest_positions(Builder& builder, const Resizing& along, std::string_view coordinates,
                            std::string_view rounding);

ValueId bilinear(Builder& builder, ValueId image, const Resizing& rows, const Resizing& columns,
                 std::string_view coordinates);

/// How much a pixel counts, by its distance from a place.
struct ResizeKernel {
  /// For Keys's cubic, its slope at a distance of 1. Without one the kernel is linear.
  std::optional<double> slope;
  /// Pixels beyond an edge repeat it, or else have no weight.
  bool excludes_outside = false;
  /// Whether it widens as the data shrinks.
  bool antialiases = false;
};
ValueId interpolate_along(Builder& builder, ValueId data, int axis, const Resizing& along, std::string_view coordinates,
                          const ResizeKernel& kernel);

}  // namespace convmill::importer
