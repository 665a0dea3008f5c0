#pragma once

#include "import/onnx/node.h"

/// Fourier transforms and their windows.
namespace convmill::importer::onnx {

ValueId dft(Node& node);
ValueId stft(Node& node);
ValueId hann_window(Node& node);
ValueId hamming_window(Node& node);
ValueId blackman_window(Node& node);

}  // namespace convmill::importer::onnx
