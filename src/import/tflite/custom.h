#pragma once

#include "import/common/attributes.h"
#include "import/tflite/operators.h"

/// MediaPipe's custom operators, and the 3-D pools that the converter leaves to TensorFlow.
namespace convmill::importer::tflite {

/// A custom operator's options, if they are a FlexBuffer map, or a TensorFlow node in a FlexBuffer.
AttributeMap custom_attributes(const Operator& op);

ValueId transposed_conv_with_bias(Operator& op);
ValueId max_pool_with_argmax(Operator& op);
ValueId max_unpool(Operator& op);
ValueId max_pool_3d(Operator& op);
ValueId average_pool_3d(Operator& op);

}  // namespace convmill::importer::tflite
