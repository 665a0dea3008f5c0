#pragma once

#include <functional>

#include "import/onnx/node.h"

/// The operators that slide a window over NCW, NCHW or NCDHW data.
namespace convmill::importer::onnx {

/// Reads a 1-D or 2-D convolution's attributes, and has `add` make it from the NHWC image and the filter.
ValueId convolve(Node& node, const std::function<ValueId(const graph::Conv2d&, ValueId, ValueId)>& add);
/// A Conv whose result has this element, if one is given.
ValueId conv_to(Node& node, const std::optional<graph::Element>& element);
ValueId conv(Node& node);
ValueId conv_transpose(Node& node);
ValueId max_pool(Node& node);
ValueId max_unpool(Node& node);
ValueId average_pool(Node& node);
ValueId global_max_pool(Node& node);
ValueId global_average_pool(Node& node);

}  // namespace convmill::importer::onnx
