#pragma once

#include <map>

#include "emit/program.h"

namespace convmill {

/// C text through which the layers that threads share are run: `@share(&job, layer)` calls one of `calls`, which are
/// given by layer, once for each `part`. `start` declares `job`, inside the model's function.
struct ThreadedText {
  std::string definitions, start;
};
ThreadedText threaded_text(const Program& program, const std::map<size_t, std::string>& calls);

}  // namespace convmill
