#include "import/image.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "graph/reference.h"
#include "graph/strided.h"
#include "import/common/refusal.h"

namespace convmill {
namespace {

using importer::refusal;

using namespace std::string_view_literals;

struct ImageFormat {
  std::string_view name, mark;
  size_t mark_offset = 0;
  bool is_read = false;
};
constexpr std::array<ImageFormat, 9> image_formats{{{.name = "PNG", .mark = "\x89PNG", .is_read = true},
                                                    {.name = "JPEG", .mark = "\xff\xd8\xff", .is_read = true},
                                                    {.name = "BMP", .mark = "BM", .is_read = true},
                                                    {.name = "GIF", .mark = "GIF8"},
                                                    {.name = "TIFF", .mark = "II*\0"sv},
                                                    {.name = "TIFF", .mark = "MM\0*"sv},
                                                    {.name = "WebP", .mark = "WEBP", .mark_offset = 8},
                                                    {.name = "HEIC", .mark = "ftyphei", .mark_offset = 4},
                                                    {.name = "AVIF", .mark = "ftypavi", .mark_offset = 4}}};

/// Null if it is no image.
const ImageFormat* image_format_of(std::string_view bytes) {
  for (const ImageFormat& format : image_formats)
    if (bytes.substr(std::min(format.mark_offset, bytes.size())).starts_with(format.mark)) return &format;
  return nullptr;
}

/// An unsigned number of `size` bytes, or 0 past the end.
size_t number_at(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  size_t value = 0;
  for (size_t k = 0; k < size && at + size <= bytes.size(); ++k)
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? k : size - 1 - k)]);
  return value;
}

/// An image as its file stores it, in front of a background.
class Picture {
 public:
  Picture(std::string_view bytes, int channel_count, const std::vector<double>& background) : channels{channel_count} {
    const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
    const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
    if (stbi_info_from_memory(data, size, &columns, &rows, nullptr) != 0 &&
        std::abs(int64_t{columns} * rows) > max_image_pixels)
      throw refusal("the image has {}x{} pixels, over the limit of {}", columns, rows, max_image_pixels);
    // stb would make up the end of a BMP that is cut short.
    if (!bytes.starts_with("BM") || number_at(bytes, 2, 4, false) <= bytes.size())
      samples_.reset(stbi_load_16_from_memory(data, size, &columns, &rows, nullptr, channels + 1));
    if (!samples_) throw refusal("the image is damaged, or of a kind that is not supported");
    background_ = background;
    background_.resize(channels, background.empty() ? 255 : background[0]);
    if (background.empty() && is_hidden_by_white())
      throw refusal("the image is white or transparent throughout, so on white it shows nothing")
          .hint("put it on black with --background 0");
  }

  /// From 0 to 255. The fraction keeps the low byte of a 16-bit sample.
  double at(int64_t pixel, int channel) const {
    const double opacity = sample(pixel, channels) / double{UINT16_MAX};
    return opacity * (sample(pixel, channel) / 257.0) + (1 - opacity) * background_[channel];
  }

  int rows = 0, columns = 0, channels;

 private:
  uint16_t sample(int64_t pixel, int channel) const { return samples_.get()[pixel * (channels + 1) + channel]; }

  bool is_hidden_by_white() const {
    bool has_outline = false;
    for (int64_t pixel = 0; pixel < int64_t{rows} * columns; ++pixel) {
      for (int channel = 0; channel < channels; ++channel)
        if (at(pixel, channel) < 254.5) return false;
      has_outline = has_outline || sample(pixel, channels) != sample(0, channels);
    }
    return has_outline;
  }

  /// The channels of each pixel, and then its alpha.
  std::unique_ptr<stbi_us, void (*)(void*)> samples_{nullptr, stbi_image_free};
  std::vector<double> background_;
};

/// The TIFF structure in a JPEG's Exif segment or a PNG's eXIf chunk, if there is one.
std::string_view exif_of(std::string_view bytes) {
  constexpr std::string_view exif_mark = "Exif\0\0"sv;
  constexpr size_t first_marker = 0xffc0, start_of_scan = 0xffda;
  if (bytes.starts_with("\x89PNG")) {
    for (size_t at = 8; at + 8 <= bytes.size(); at += 12 + number_at(bytes, at, 4)) {
      const std::string_view chunk = bytes.substr(at + 8, number_at(bytes, at, 4));
      if (bytes.substr(at + 4, 4) == "eXIf") return chunk.substr(chunk.starts_with(exif_mark) ? exif_mark.size() : 0);
    }
  } else if (bytes.starts_with("\xff\xd8")) {
    for (size_t at = 2; at + 4 <= bytes.size(); at += 2 + number_at(bytes, at + 2, 2)) {
      if (const size_t marker = number_at(bytes, at, 2); marker < first_marker || marker == start_of_scan) break;
      const std::string_view segment = bytes.substr(at + 4, number_at(bytes, at + 2, 2));
      if (segment.starts_with(exif_mark)) return segment.substr(exif_mark.size());
    }
  }
  return {};
}

/// How a camera was held, from 1 (upright) to 8.
int64_t orientation_of(std::string_view tiff) {
  const auto number = [&](size_t at, size_t size) { return number_at(tiff, at, size, tiff.starts_with("MM")); };
  const size_t folder = number(4, 4);
  for (size_t k = 0; k < number(folder, 2); ++k)
    if (const size_t entry = folder + 2 + 12 * k; number(entry, 2) == 0x112)
      return static_cast<int64_t>(number(entry + 8, 2));
  return 1;
}

/// The pixels of one axis that make up one output, under a triangle as wide as two outputs or two pixels. At the
/// borders the weights are scaled up to 1, as Pillow and torchvision do. stb_image_resize 0.97, which Debian 12 and
/// Ubuntu 24.04 have, is no substitute: it fails its own assertions at ordinary sizes, such as 286 pixels to 234.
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
std::vector<double> resized(const Picture& picture, int64_t orientation, const Shape& size,
                            std::optional<double> crop) {
  const auto is_one_of = [&](const Shape& codes) { return std::ranges::count(codes, orientation) > 0; };
  const bool is_on_its_side = is_one_of({5, 6, 7, 8});
  const Shape from = is_on_its_side ? Shape{picture.columns, picture.rows} : Shape{picture.rows, picture.columns};
  const int64_t row_step = is_on_its_side ? 1 : picture.columns, column_step = is_on_its_side ? picture.columns : 1;
  auto height = static_cast<double>(from[0]), width = static_cast<double>(from[1]);
  if (crop) {
    const double step = *crop * std::min(height / static_cast<double>(size[0]), width / static_cast<double>(size[1]));
    height = step * static_cast<double>(size[0]);
    width = step * static_cast<double>(size[1]);
  }
  const std::vector<Blend> rows = blends_of(from[0], height, size[0], is_one_of({3, 4, 7, 8})),
                           columns = blends_of(from[1], width, size[1], is_one_of({2, 3, 6, 7}));
  std::vector<double> result;
  for (const Blend& row : rows) {
    std::vector<double> line(from[1] * size[2]);
    for (int64_t k = 0; k < std::ssize(row.weights); ++k)
      for (int64_t x = 0; x < from[1]; ++x)
        for (int channel = 0; channel < picture.channels; ++channel)
          line[x * size[2] + channel] +=
              row.weights[k] * picture.at((row.first + k) * row_step + x * column_step, channel);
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
  if (const ImageFormat* format = image_format_of(bytes); format != nullptr && !format->is_read)
    throw refusal("{} images are not supported", format->name).hint("convert it to PNG, JPEG or BMP");
  Shape size = type.shape;
  if (size.size() == 4 && size[0] == 1) size.erase(size.begin());
  const auto are_channels = [&](size_t axis) { return size.size() == 3 && (size[axis] == 1 || size[axis] == 3); };
  const bool is_planar = !are_channels(2);
  if ((is_planar && !are_channels(0)) ||
      (!is_float(type.dtype) && (size_of(type.dtype) > 2 || type.dtype == DType::boolean)))
    throw refusal("the model's input is {}, which is not one image of 1 or 3 channels", to_string(type));
  if (is_planar) std::ranges::rotate(size, size.begin() + 1);
  const auto channels = static_cast<size_t>(size[2]);
  for (const size_t count : {options.mean.size(), options.scale.size(), options.background.size()})
    if (count > 1 && count != channels)
      throw refusal("the mean, scale or background has {} numbers, but the model takes {} channels", count, channels);

  graph::Element element = type;
  std::vector<double> mean = options.mean, scale = options.scale;
  if (mean.empty() && scale.empty() && size_of(type.dtype) == 1)
    element.quantization = {{1}, {static_cast<int32_t>(lowest(type.dtype))}};
  else if (mean.empty() && scale.empty())
    scale = {1 / 255.0};
  if (element.is_unscaled_integer()) element.quantization = {{1}, {0}};
  mean.resize(channels, mean.empty() ? 0 : mean[0]);
  scale.resize(channels, scale.empty() ? 1 : scale[0]);

  const std::vector<double> pixels = resized(Picture{bytes, static_cast<int>(channels), options.background},
                                             orientation_of(exif_of(bytes)), size, options.crop);
  Array reals{DType::float32, size};
  for (size_t at = 0; at < pixels.size(); ++at) {
    const size_t channel = at % channels, source = options.bgr ? at - channel + (channels - 1 - channel) : at;
    reals.set_real(static_cast<int64_t>(at), (pixels[source] - mean[channel]) * scale[channel]);
  }
  return converted_to(is_planar ? graph::transposed(reals, {2, 0, 1}) : reals, element).reshaped(type.shape);
}

}  // namespace

bool is_image(std::string_view bytes) { return image_format_of(bytes) != nullptr; }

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
