#pragma once

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#include <stb/stb_image_write.h>

#include <string>

/// Encodes rows of 8-bit pixels.
namespace convmill {

inline void append_to_string(void* text, void* bytes, int count) {
  static_cast<std::string*>(text)->append(static_cast<char*>(bytes), count);
}

inline std::string png_of(const std::string& pixels, int width, int channels) {
  std::string file;
  stbi_write_png_to_func(append_to_string, &file, width, static_cast<int>(pixels.size()) / width / channels, channels,
                         pixels.data(), 0);
  return file;
}

}  // namespace convmill
