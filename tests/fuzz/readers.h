#pragma once

#include <string_view>

namespace convmill {

/// Gives bytes to the reader named tflite, onnx, relay, npy, params or ir, and its result to the next stage. Returns
/// whether they were accepted. Anything but a ModelError escapes.
bool read_with(std::string_view reader, std::string_view bytes);

}  // namespace convmill
