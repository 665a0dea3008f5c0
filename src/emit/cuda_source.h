#pragma once

#include "emit/program.h"

namespace convmill {

/// NAME.cu: the kernels, the function that copies the weights to the GPU, and the one that launches the kernels in
/// turn.
std::string cuda_source(const Program& program);

/// NAME.cuh, for a program with an epilogue: `NAME_run_with`.
std::string cuda_epilogue_header(const Program& program);

}  // namespace convmill
