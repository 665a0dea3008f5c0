#pragma once

#include "driver/cuda.h"

namespace convmill {

/// What `bench` says of CUDA code on the emulator. `rows` has the titles, and then a row for each layer.
void print_counters(std::vector<std::vector<std::string>> rows, const CudaBuild& build);
void print_counters_json(const Program& program, const CudaBuild& build);

/// What `targets` says of a CUDA target.
std::string cuda_status(const std::string& architecture);

}  // namespace convmill
