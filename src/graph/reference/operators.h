#pragma once

#include "graph/ops.h"
#include "graph/reference/tensor.h"

/// Each operator's result, for inputs and a result type that the graph has accepted.
namespace convmill::graph::reference {

// windows.cpp
Array compute(const Conv2d& conv, const Inputs& inputs, const TensorType& result);
Array compute(const Pool2d& pool, const Inputs& inputs, const TensorType& result);
Array compute(const Bilinear& places, const Inputs& inputs, const TensorType& result);

// elementwise.cpp
Array compute(const Binary& binary, const Inputs& inputs, const TensorType& result);
Array compute(const Compare& compare, const Inputs& inputs, const TensorType& result);
Array compute(const Select& select, const Inputs& inputs, const TensorType& result);
Array compute(const Unary& unary, const Inputs& inputs, const TensorType& result);
Array compute(const Lookup& lookup, const Inputs& inputs, const TensorType& result);
Array compute(const Curve& curve, const Inputs& inputs, const TensorType& result);
Array compute(const Sigmoid& sigmoid, const Inputs& inputs, const TensorType& result);
Array compute(const Rescale& rescale, const Inputs& inputs, const TensorType& result);
Array compute(const FloatRescale& rescale, const Inputs& inputs, const TensorType& result);
Array compute(const Cast& cast, const Inputs& inputs, const TensorType& result);
Array compute(const Clamp& clamp, const Inputs& inputs, const TensorType& result);
Array compute(const Convert& convert, const Inputs& inputs, const TensorType& result);

// reductions.cpp
Array compute(const Softmax& softmax, const Inputs& inputs, const TensorType& result);
Array compute(const Normalize& normalize, const Inputs& inputs, const TensorType& result);
Array compute(const Mean& mean, const Inputs& inputs, const TensorType& result);
Array compute(const Reduction& reduction, const Inputs& inputs, const TensorType& result);

// movement.cpp
Array compute(const Gather& gather, const Inputs& inputs, const TensorType& result);
Array compute(const Take& take, const Inputs& inputs, const TensorType& result);
Array compute(const Check& check, const Inputs& inputs, const TensorType& result);
Array compute(const Concat& concat, const Inputs& inputs, const TensorType& result);
Array compute(const Reshape& reshape, const Inputs& inputs, const TensorType& result);
Array compute(const Transpose& transpose, const Inputs& inputs, const TensorType& result);
Array compute(const Pad& pad, const Inputs& inputs, const TensorType& result);
Array compute(const Unfold& unfold, const Inputs& inputs, const TensorType& result);
Array compute(const Scatter& scatter, const Inputs& inputs, const TensorType& result);

// selection.cpp
Array compute(const TopK& top, const Inputs& inputs, const TensorType& result);
Array compute(const Suppress& suppress, const Inputs& inputs, const TensorType& result);

// loops.cpp
Array compute(const Loop& loop, const Inputs& inputs, const TensorType& result);
Array compute(const LoopResult& part, const Inputs& inputs, const TensorType& result);
Array compute(const Copy& copy, const Inputs& inputs, const TensorType& result);
Array compute(const Assign& assign, const Inputs& inputs, const TensorType& result);
Array compute(const Stack& stack, const Inputs& inputs, const TensorType& result);
Array compute(const Append& append, const Inputs& inputs, const TensorType& result);

}  // namespace convmill::graph::reference
