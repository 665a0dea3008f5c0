#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

/// For working out a function of one byte at compile time.
namespace convmill::graph {

/// The 256 values of an 8-bit type, from the least.
Array every_byte(DType dtype);

/// One operator, applied to constants.
Array applied(const Op& op, const std::vector<Value>& operands, const std::optional<Element>& element = {});

/// The operator that gives these results for `every_byte`.
Lookup lookup_of(const Array& results);

}  // namespace convmill::graph
