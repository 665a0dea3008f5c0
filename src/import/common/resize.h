#pragma once

#include <string_view>

#include "import/common/movement.h"

/// Resizing as ONNX defines it. Relay has the same names for the modes.
namespace convmill::importer {

/// One axis of a resize.
struct Resizing {
  int64_t extent = 1, outputs = 1;
  float scale = 1;

  bool changes() const { return outputs != extent || scale != 1; }
  /// Where in the input an output lies.
  float place(int64_t output, std::string_view coordinates) const;
};

Positions nearest_positions(Builder& builder, const Resizing& along, std::string_view coordinates,
                            std::string_view rounding);

ValueId bilinear(Builder& builder, ValueId image, const Resizing& rows, const Resizing& columns,
                 std::string_view coordinates);

/// Keys's kernel, with its slope at a distance of 1. Pixels beyond an edge repeat it, or else have no weight.
struct Cubic {
  double slope = 0;
  bool excludes_outside = false;
};
ValueId cubic_along(Builder& builder, ValueId data, int axis, const Resizing& along, std::string_view coordinates,
                    const Cubic& kernel);

}  // namespace convmill::importer
