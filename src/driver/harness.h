#pragma once

#include "emit/program.h"

namespace convmill {

/// A C program that includes the model's source, reads its inputs from "in.bin" and writes "out.bin". Its arguments:
///   run         writes the outputs
///   trace       writes each layer's result, then the outputs
///   time S      runs for about S seconds, and writes as doubles the least time of each layer, then of a whole run
/// A state may follow the inputs, and follows the outputs. Of a layer in a loop, the last result is traced.
/// If the run can fail, the file ends with an int32: the layer at which it did, or -1.
/// With CONVMILL_SIMULATED defined, it uses a Simulator's files from the folder "simulator".
std::string harness_source(const Program& program);
/// The same with another `main`, which can use the functions start, run, trace, finish and close_output, and the
/// variable hook.
std::string harness_source(const Program& program, std::string_view main);

}  // namespace convmill
