#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/type.h"
#include "support/array.h"

namespace convmill {

constexpr int64_t max_image_pixels = int64_t{1} << 28;

/// How pixels from 0 to 255 become a network's input.
struct ImageOptions {
  /// The input is (pixel - mean) * scale. Each has one number, or one for each channel. Without either, floats and
  /// int16 lie from 0 to 1, and 8-bit integers span their type.
  std::vector<double> mean, scale;
  /// Keeps this share of the largest centred window that has the input's proportions. Without it the whole is
  /// stretched.
  std::optional<double> crop;
  /// Whether blue comes first.
  bool bgr = false;
  /// What shows through transparent pixels, as one number or R, G and B. By default white.
  std::vector<double> background;
};

/// Whether the bytes start as an image's file does, be its format one that we read or not.
bool is_image(std::string_view bytes);

/// A PNG, JPEG or BMP as an input of this type: one image of 1 or 3 channels, which come last or first. Throws
/// ModelError.
Array image_as_input(std::string_view where, std::string_view bytes, const graph::TensorType& type,
                     const ImageOptions& options);

/// Floats as the nearest values of an element type.
Array converted_to(const Array& floats, const graph::Element& element);

}  // namespace convmill
