#pragma once

#include <string>

namespace convmill::gpu {

/// Machine code for an architecture such as "sm_90a", or PTX for one such as "compute_90a". Results are kept in
/// `$CONVMILL_CACHE`, or else in `convmill` under the user's cache folder; any number of processes may share that.
std::string compile_at_run_time(const std::string& source, const std::string& architecture);

}  // namespace convmill::gpu
