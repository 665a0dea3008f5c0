#include "import/image.h"

#include "import/checks.h"
#include "import/pictures.h"

namespace convmill {
namespace {

using namespace std::string_literals;

Array fitted(const std::string& file, const graph::TensorType& type, const ImageOptions& options = {}) {
  return image_as_input("photo", file, type, options);
}

TEST(Image, TakesTheLayoutAndTypeOfTheInput) {
  const std::string file = png_of("\x00\x33\xff\xff\x10\x20\x30\xff"s, 2, 4);
  expect_array(fitted(file, {{DType::uint8}, {1, 1, 2, 3}}),
               Array::of(DType::uint8, {1, 1, 2, 3}, {0, 51, 255, 16, 32, 48}));
  expect_array(fitted(file, {{}, {1, 3, 1, 2}}, {.mean = {0, 1, 2}, .scale = {2}, .bgr = true}),
               floats({1, 3, 1, 2}, {510, 96, 100, 62, -4, 28}));
  graph::TensorType quantized{{DType::int8}, {1, 2, 3}};
  quantized.quantization = {{0.5}, {10}};
  EXPECT_THAT(values_of(fitted(file, quantized)), testing::ElementsAre(-128, -77, 127, -112, -96, -80));
  EXPECT_THAT(values_of(fitted(file, quantized, {.mean = {32}})), testing::ElementsAre(-54, 48, 127, -22, 10, 42));
  expect_array(fitted(png_of(std::string(1, 0x33), 1, 1), {{}, {1, 1, 3}}), floats({1, 1, 3}, {0.2, 0.2, 0.2}));
}

/// Pillow's bilinear filter gives the first two results.
TEST(Image, ResizesAndCrops) {
  const std::string file = png_of("\x00\x46\x00\x8c"s, 4, 1);
  expect_array(fitted(file, {{}, {1, 2, 1}}, {.scale = {1}}), floats({1, 2, 1}, {30, 70}));
  expect_array(fitted(png_of("\x00\x64"s, 2, 1), {{}, {1, 4, 1}}, {.scale = {1}}), floats({1, 4, 1}, {0, 25, 75, 100}));
  expect_array(fitted(file, {{}, {1, 2, 1}}, {.scale = {1}, .crop = 1}), floats({1, 2, 1}, {70, 0}));
}

TEST(Image, TurnsAPhotoUpright) {
  constexpr int side = 16;
  std::string pixels, file;
  for (int at = 0; at < side * side; ++at) pixels += at / side < 8 && at % side < 8 ? '\xff' : '\0';
  stbi_write_jpg_to_func(append_to_string, &file, side, side, 1, pixels.data(), 100);
  // Which corner, row by row, shows the file's top left one in each of Exif's orientations.
  const std::array corners{0, 1, 3, 2, 0, 1, 3, 2};
  for (char code = 1; code <= 8; ++code) {
    const std::string exif =
        "\xff\xe1\0\x1e"
        "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s +
        code + "\0\0\0\0\0"s;
    const auto turned = values_of(fitted(std::string{file}.insert(2, exif.substr(0, 32)), {{}, {2, 2, 1}}));
    EXPECT_EQ(std::ranges::max_element(turned) - turned.begin(), corners.at(code - 1)) << int{code};
  }
}

TEST(Image, TurnsAPngUpright) {
  // A chunk after the header says that the top row is the right side. stb does not check its sum.
  const std::string chunk =
      "\0\0\0\x1a"
      "eXIfMM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"
      "SUM."s;
  expect_array(fitted(png_of("\1\2\3\4\5\6", 3, 1).insert(33, chunk), {{DType::uint8}, {3, 2, 1}}),
               Array::of(DType::uint8, {3, 2, 1}, {4, 1, 5, 2, 6, 3}));
}

TEST(Image, ShowsTheBackgroundThroughTransparentPixels) {
  const graph::TensorType grey{{DType::uint8}, {1, 3, 1}}, colour{{DType::uint8}, {1, 1, 3}};
  EXPECT_THAT(values_of(fitted(png_of("\0\0\0\xff\0\x33"s, 3, 2), grey)), testing::ElementsAre(255, 0, 204));
  EXPECT_THAT(values_of(fitted(png_of("\xff\0\0\x33"s, 1, 4), colour, {.background = {0, 10, 100}})),
              testing::ElementsAre(51, 8, 80));
  const std::string chalk = png_of("\0\0\xff\xff\xff\x33"s, 3, 2);
  EXPECT_THAT(error_of([&] { fitted(chalk, grey); }), HasSubstr("--background 0"));
  EXPECT_THAT(values_of(fitted(chalk, grey, {.background = {0}})), testing::ElementsAre(0, 255, 51));
}

TEST(Image, KeepsAll16Bits) {
  // Grey of 16 bits is stored as grey with alpha is in 8, but for the header's depth and colour type.
  const std::string file = png_of("\x00\xff\x12\x34\xff\xff"s, 3, 2).replace(24, 2, "\x10\0"s);
  expect_array(fitted(file, {{}, {1, 3, 1}}, {.scale = {257}}), floats({1, 3, 1}, {0xff, 0x1234, 0xffff}));
}

TEST(Image, ReadsBmpAndNamesOtherFormats) {
  const graph::TensorType type{{DType::uint8}, {2, 1, 3}};
  std::string file;
  stbi_write_bmp_to_func(append_to_string, &file, 1, 2, 3, "\1\2\3\4\5\6");
  ASSERT_TRUE(is_image(file));
  EXPECT_THAT(values_of(fitted(file, type)), testing::ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(error_of([&] { fitted(file.substr(0, file.size() - 4), type); }), HasSubstr("damaged"));
  EXPECT_THAT(error_of([&] { fitted("RIFF....WEBPVP8 ", type); }), HasSubstr("WebP images are not supported"));
  EXPECT_THAT(error_of([&] { fitted("II*\0...."s, type); }), HasSubstr("TIFF images are not supported"));
}

TEST(Image, RefusesWhatDoesNotFit) {
  std::string file = png_of("abcd", 2, 1);
  EXPECT_THAT(error_of([&] { fitted(file, {{}, {1, 10}}); }),
              HasSubstr("photo: error: the model's input is float32(1, 10)"));
  EXPECT_THAT(error_of([&] { fitted(file.substr(0, 40), {{}, {2, 2, 1}}); }), HasSubstr("damaged"));
  file.replace(16, 8, "\0\0\x50\0\0\0\x50\0"s);
  EXPECT_THAT(error_of([&] { fitted(file, {{}, {2, 2, 1}}); }), HasSubstr("20480x20480 pixels, over the limit"));
}

}  // namespace
}  // namespace convmill
