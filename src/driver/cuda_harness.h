#pragma once

#include "emit/program.h"

namespace convmill {

/// The harness's one function. It reads the inputs from the file `in` and writes to the file `out`, by its mode:
///   run     the outputs
///   trace   each layer's result, then the outputs
///   time    as doubles, the least time of each layer and then of a whole run, in about so many seconds
/// If the run can fail, the file ends with an int32: the layer at which it did, or -1.
/// `after_layer` may be null, and is not called while timing. Gives null, or what went wrong.
using CudaHarness = const char*(const char* in, const char* out, const char* mode, double seconds,
                                void (*after_layer)(void*), void* context);
constexpr const char* cuda_harness_name = "convmill_harness";

/// CUDA source that includes the model's, and is the same for a GPU and for the emulator. Its `main` takes the mode
/// and the seconds, and uses "in.bin" and "out.bin".
std::string cuda_harness_source(const Program& program);

}  // namespace convmill
