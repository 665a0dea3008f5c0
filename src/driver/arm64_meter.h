#pragma once

#include "driver/build.h"
#include "meter/cost.h"

namespace convmill {

/// Runs a model's Arm64 code on QEMU, on one thread, and gives each layer's cost. Instructions are counted. Cycles are
/// modelled: llvm-mca schedules sampled windows of the trace, as if every load hit the first cache and every branch
/// were predicted. `inputs` must suit the ports.
std::vector<meter::Cost> meter_arm64(const Program& program, CrossTools tools, const std::vector<Array>& inputs);

}  // namespace convmill
