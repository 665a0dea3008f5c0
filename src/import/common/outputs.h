#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "import/common/builder.h"
#include "import/common/rows.h"
#include "import/import.h"

namespace convmill::importer {

/// The names of the tensors that the options ask for: the outputs, and then the next value of each `--state`.
/// `own` has the model's outputs, and `all` every tensor that may be named. Throws ModelError for any other name.
std::vector<std::string> wanted_tensors(const std::vector<std::string>& own, std::span<const std::string> all,
                                        const ImportOptions& options);

/// Makes those tensors outputs and states, with any counts of rows in between.
void add_outputs(graph::Graph& graph, Budget& budget, std::span<const graph::Port> wanted, const ImportOptions& options,
                 const VaryingRows& rows = {});

/// A value with the type of a state that is to hold it.
ValueId as_state(Builder& builder, ValueId value, const graph::TensorType& state);

}  // namespace convmill::importer
