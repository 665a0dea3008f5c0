#pragma once

#include "targets/target.h"

namespace convmill::cuda {

std::vector<Target> cuda_targets();

}  // namespace convmill::cuda
