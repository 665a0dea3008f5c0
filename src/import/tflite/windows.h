#pragma once

#include "import/tflite/operators.h"

/// Convolutions, dense layers and pools.
namespace convmill::importer::tflite {

graph::Slide padded(schema::Padding padding, const graph::Slide& slide, int64_t extent, int64_t taps);

ValueId conv(Operator& op);
ValueId depthwise_conv(Operator& op);
ValueId transpose_conv(Operator& op);
ValueId conv_3d(Operator& op);
ValueId conv_3d_transpose(Operator& op);
ValueId fully_connected(Operator& op);
ValueId batch_matmul(Operator& op);
ValueId average_pool(Operator& op);
ValueId max_pool(Operator& op);

}  // namespace convmill::importer::tflite
