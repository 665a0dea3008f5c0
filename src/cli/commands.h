#pragma once

#include "cli/request.h"

namespace convmill {

/// The commands. Each prints its results and gives the exit status.
int compile_command(const Request& request);
int run_command(const Request& request);
int verify_command(const Request& request);
int bench_command(const Request& request);
int show_command(const Request& request);
int tune_command(const Request& request);
int targets_command(const Request& request);
int cache_command(const Request& request);
int operators_command(const Request& request);

}  // namespace convmill
