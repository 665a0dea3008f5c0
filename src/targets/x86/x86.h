#pragma once

#include "targets/target.h"

namespace convmill::x86 {

Target avx2_target();
Target avx512_target();

}  // namespace convmill::x86
