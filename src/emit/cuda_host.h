#pragma once

#include "emit/launch.h"

/// The functions in NAME.cu with which the host starts kernels.
namespace convmill {

/// Defines `@launch`.
extern const char* const cuda_launch_function;
/// Defines `@describe`, which encodes a tensor map.
extern const char* const cuda_map_function;
/// A map as the `@layout` that it takes.
std::string layout_of(const TensorMap& map);

}  // namespace convmill
