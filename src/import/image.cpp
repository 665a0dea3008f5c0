#include "import/image.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "graph/reference.h"
#include "graph/strided.h"
#include "import/common/refusal.h"

namespace convmill {
namespace {

using importer::refusal;

constexpr std::string_view png_mark = "\x89PNG", jpeg_mark = "\xff\xd8\xff";

/// As uint8 (rows, columns, channels).
Array decode_pixels(std::string_view bytes, int channels) {
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
  int width = 0, height = 0;
  if (stbi_info_from_memory(data, size, &width, &height, nullptr) != 0 && int64_t{width} * height > max_image_pixels)
    throw refusal("the image has {}x{} pixels, over the limit of {}", width, height, max_image_pixels);
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels{
      stbi_load_from_memory(data, size, &width, &height, nullptr, channels), stbi_image_free};
  if (!pixels) throw refusal("the image is damaged, or of a kind that is not supported");
  const Shape shape{height, width, channels};
  return {
      DType::uint8, shape, {reinterpret_cast<const char*>(pixels.get()), static_cast<size_t>(element_count(shape))}};
}

/// How a camera was held, from 1 (upright) to 8, as a JPEG's Exif segment has it.
int64_t orientation_of(std::string_view jpeg) {
  bool big_endian = true;
  const auto number = [&](std::string_view bytes, size_t at, size_t size) {
    size_t value = 0;
    for (size_t k = 0; k < size && at + size <= bytes.size(); ++k)
      value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? k : size - 1 - k)]);
    return value;
  };
  for (size_t at = 2; number(jpeg, at, 2) >= 0xffe0 && at + 4 <= jpeg.size(); at += 2 + number(jpeg, at + 2, 2)) {
    const std::string_view segment = jpeg.substr(at + 4, number(jpeg, at + 2, 2));
    if (!segment.starts_with(std::string_view{"Exif\0\0", 6})) continue;
    const std::string_view tiff = segment.substr(6);
    big_endian = tiff.starts_with("MM");
    const size_t folder = number(tiff, 4, 4);
    for (size_t k = 0; k < number(tiff, folder, 2); ++k)
      if (const size_t entry = folder + 2 + 12 * k; number(tiff, entry, 2) == 0x112)
        return static_cast<int64_t>(number(tiff, entry + 8, 2));
    break;
  }
  return 1;
}

/// The pixels of one axis that make up one output, under a triangle as wide as two outputs or two pixels.
struct Blend {
  int64_t first = 0;
  std::vector<double> weights;
};

/// Takes the middle `window` pixels of an axis to `outputs`.
std::vector<Blend> blends_of(int64_t extent, double window, int64_t outputs, bool is_flipped) {
  const double step = window / static_cast<double>(outputs), reach = std::max(step, 1.0);
  std::vector<Blend> blends(outputs);
  for (int64_t k = 0; k < outputs; ++k) {
    const double centre = (static_cast<double>(extent) - window) / 2 + (static_cast<double>(k) + 0.5) * step - 0.5;
    Blend& blend = blends[is_flipped ? outputs - 1 - k : k];
    blend.first = std::max<int64_t>(std::llround(std::ceil(centre - reach)), 0);
    double sum = 0;
    for (int64_t at = blend.first; at < extent && static_cast<double>(at) < centre + reach; ++at)
      sum += blend.weights.emplace_back(1 - std::abs(static_cast<double>(at) - centre) / reach);
    for (double& weight : blend.weights) weight /= sum;
  }
  return blends;
}

/// The image upright, at `size` (rows, columns, channels).
std::vector<double> resized(Array pixels, int64_t orientation, const Shape& size, std::optional<double> crop) {
  if (orientation >= 5 && orientation <= 8) pixels = graph::transposed(pixels, {1, 0, 2});
  const Shape from = pixels.shape();
  auto height = static_cast<double>(from[0]), width = static_cast<double>(from[1]);
  if (crop) {
    const double step = *crop * std::min(height / static_cast<double>(size[0]), width / static_cast<double>(size[1]));
    height = step * static_cast<double>(size[0]);
    width = step * static_cast<double>(size[1]);
  }
  const auto is_one_of = [&](const Shape& codes) { return std::ranges::count(codes, orientation) > 0; };
  const std::vector<Blend> rows = blends_of(from[0], height, size[0], is_one_of({3, 4, 7, 8})),
                           columns = blends_of(from[1], width, size[1], is_one_of({2, 3, 6, 7}));
  const std::span<const uint8_t> stored = pixels.elements<uint8_t>();
  std::vector<double> result;
  for (const Blend& row : rows) {
    std::vector<double> line(from[1] * from[2]);
    for (size_t k = 0; k < row.weights.size(); ++k)
      for (size_t at = 0; at < line.size(); ++at)
        line[at] += row.weights[k] * stored[(row.first + k) * line.size() + at];
    for (const Blend& column : columns) {
      for (int64_t channel = 0; channel < size[2]; ++channel) {
        double& value = result.emplace_back();
        for (size_t k = 0; k < column.weights.size(); ++k)
          value += column.weights[k] * line[(column.first + k) * size[2] + channel];
      }
    }
  }
  return result;
}

Array fitted_image(std::string_view bytes, const graph::TensorType& type, const ImageOptions& options) {
  Shape size = type.shape;
  if (size.size() == 4 && size[0] == 1) size.erase(size.begin());
  const auto are_channels = [&](size_t axis) { return size.size() == 3 && (size[axis] == 1 || size[axis] == 3); };
  const bool is_planar = !are_channels(2);
  if ((is_planar && !are_channels(0)) ||
      (!is_float(type.dtype) && (size_of(type.dtype) > 2 || type.dtype == DType::boolean)))
    throw refusal("the model's input is {}, which is not one image of 1 or 3 channels", to_string(type));
  if (is_planar) std::ranges::rotate(size, size.begin() + 1);
  const auto channels = static_cast<size_t>(size[2]);
  for (const size_t count : {options.mean.size(), options.scale.size()})
    if (count > 1 && count != channels)
      throw refusal("the mean or the scale has {} numbers, but the model takes {} channels", count, channels);

  graph::Element element = type;
  std::vector<double> mean = options.mean, scale = options.scale;
  if (mean.empty() && scale.empty() && size_of(type.dtype) == 1)
    element.quantization = {{1}, {static_cast<int32_t>(lowest(type.dtype))}};
  else if (mean.empty() && scale.empty())
    scale = {1 / 255.0};
  if (element.is_unscaled_integer()) element.quantization = {{1}, {0}};
  mean.resize(channels, mean.empty() ? 0 : mean[0]);
  scale.resize(channels, scale.empty() ? 1 : scale[0]);

  const std::vector<double> pixels =
      resized(decode_pixels(bytes, static_cast<int>(channels)),
              bytes.starts_with(jpeg_mark) ? orientation_of(bytes) : 1, size, options.crop);
  Array reals{DType::float32, size};
  for (size_t at = 0; at < pixels.size(); ++at) {
    const size_t channel = at % channels, source = options.bgr ? at - channel + (channels - 1 - channel) : at;
    reals.set_real(static_cast<int64_t>(at), (pixels[source] - mean[channel]) * scale[channel]);
  }
  return converted_to(is_planar ? graph::transposed(reals, {2, 0, 1}) : reals, element).reshaped(type.shape);
}

}  // namespace

bool is_image(std::string_view bytes) { return bytes.starts_with(png_mark) || bytes.starts_with(jpeg_mark); }

Array image_as_input(std::string_view where, std::string_view bytes, const graph::TensorType& type,
                     const ImageOptions& options) {
  return importer::placed_at(where, [&] { return fitted_image(bytes, type, options); });
}

Array converted_to(const Array& floats, const graph::Element& element) {
  Array single{DType::float32, floats.shape()};
  for (int64_t at = 0, size = floats.size(); at < size; ++at) single.set_real(at, floats.real(at));
  graph::Graph graph;
  graph.add_output("", graph.add("input", graph::Convert{}, {graph.add_constant("input", single)}, element));
  return graph::evaluate(graph, {})[0];
}

}  // namespace convmill
