#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace convmill {

/// The lines of a file that names a classifier's classes. Throws UsageError unless some output has a value for each.
std::vector<std::string> read_labels(const std::string& file, const graph::Graph& model);

/// A table of the five highest scores, as real numbers, with their classes.
std::string top_classes(const Array& scores, const graph::Element& element, const std::vector<std::string>& labels);

}  // namespace convmill
