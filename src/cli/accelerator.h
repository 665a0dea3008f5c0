#pragma once

#include "targets/target.h"

/// What `bench` and `verify` print for an accelerator. `rows` has titles, then a row for each layer, and starts with
/// the columns for its number, name and operators.
namespace convmill {

void print_counts(const Program& program, std::vector<std::vector<std::string>> rows,
                  const std::vector<AcceleratorCounts>& counts, const std::string& ran);
void print_counts_json(const Program& program, const std::vector<AcceleratorCounts>& counts);

/// How far each layer's result lies from the expected one.
void print_movement(const Program& program, std::vector<std::vector<std::string>> rows, const std::vector<Array>& got,
                    const std::vector<Array>& expected);

}  // namespace convmill
