#pragma once

#include <optional>

#include "import/common/windows.h"
#include "import/onnx/node.h"

/// The operators that slide a window over NCW, NCHW or NCDHW data.
namespace convmill::importer::onnx {

/// The extents of the window of the filter, which is input 1.
Shape taps_of(Node& node);
/// How the attributes slide a window of these extents over input 0.
Slides slides_of(Node& node, const Shape& taps);

/// The node's convolution, with this data and these slides in place of its own.
ValueId convolve(Node& node, ValueId data, const Slides& slides, const std::optional<graph::Element>& element);
/// A Conv whose result has this element, if one is given.
ValueId conv_to(Node& node, const std::optional<graph::Element>& element);
ValueId conv(Node& node);
ValueId conv_transpose(Node& node);
ValueId col2im(Node& node);
ValueId max_pool(Node& node);
ValueId max_unpool(Node& node);
ValueId average_pool(Node& node);
ValueId global_max_pool(Node& node);
ValueId global_average_pool(Node& node);

}  // namespace convmill::importer::onnx
