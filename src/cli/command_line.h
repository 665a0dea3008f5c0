#pragma once

#include <string>
#include <vector>

namespace convmill {

/// Does what the words after `convmill` say, reports any error, and gives the exit status. It takes over the
/// process's signals.
int run_command_line(const std::vector<std::string>& words);

}  // namespace convmill
