#pragma once

#include <map>
#include <string>

#include "emit/program.h"
#include "support/error.h"

/// How generated code reports that it could not run the model.
namespace convmill {

/// The header's definitions of the values other than 0 that a run can give.
std::string status_macros();

/// The macro for a failure of this check.
std::string status_macro(const graph::Check& check);

/// For each layer that can make the run fail, by its index: what to tell the user if it does.
std::map<int, UsageError> possible_failures(const Program& program);

}  // namespace convmill
