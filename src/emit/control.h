#pragma once

#include <string>

#include "emit/c_expr.h"
#include "emit/program.h"

/// The text for loops, branches and state, in C and CUDA alike.
namespace convmill {

/// The statements of one step, with the `for` of each loop that starts there and the brace of each that ends there.
std::string within_loops(const Program& program, size_t step, const std::string& statements);

/// A step's call, after an `if` where it has guards.
std::string guarded(const Program& program, const Step& step, const std::string& call);

/// The definition of `NAME_reset`, if there is a state.
std::string reset_function(const Program& program, Prelude& prelude);

/// For a harness: `int is_last_run(int layer, long long *seen)`, which counts each layer's runs in `seen`.
std::string last_run_function(const Program& program);

}  // namespace convmill
