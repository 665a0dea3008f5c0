#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "import/common/builder.h"

/// Loops and branches. Their bodies are functions that add to the graph, and may be called more than once.
namespace convmill::importer {

using Values = std::vector<ValueId>;

/// What one step of a loop gives. From a whole loop, `stacked` has a row for each step.
struct LoopValues {
  Values carried, stacked;
  /// The bool that says whether another step follows, if anything but the count can end the loop.
  std::optional<ValueId> goes_on;
};

/// One step of a loop, for its body to build.
struct LoopStep {
  /// An int32 scalar, from 0.
  ValueId number;
  Values carried;
  /// Whether the nodes serve for this step alone. If not, the body must have no effect but its results.
  bool is_unrolled = false;
};
using LoopBody = std::function<LoopValues(const LoopStep&)>;

/// A loop of up to `steps` steps, whose end must follow from constants. It is unrolled only if its body has shapes, or
/// needs constants, that differ from step to step.
LoopValues repeat(Builder& builder, int64_t steps, const Values& initial, const LoopBody& body);

/// A loop over the rows of some sequences, perhaps from the last. The body gets those rows and the carried values, and
/// what it stacks comes in the order of the rows.
LoopValues scan(Builder& builder, const Values& sequences, const Values& initial, bool is_backwards,
                const std::function<LoopValues(const Values&, const Values&)>& body);

/// What `side` gives for the value of a bool that comes at run time. Only that side's layers run.
Values branch(Builder& builder, ValueId condition, const std::function<Values(bool)>& side);

/// Throws ModelError if subgraphs or functions are this deep within each other.
void check_depth(int depth);

}  // namespace convmill::importer
