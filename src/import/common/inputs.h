#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/common/builder.h"
#include "import/import.h"

namespace convmill::importer {

/// The extent of an axis that a model leaves open.
constexpr int64_t dynamic_extent = -1;

/// What a model says about one of its inputs.
struct DeclaredInput {
  std::string name;
  /// Absent if not even the rank is known.
  std::optional<Shape> shape;
  std::optional<graph::Element> element;
  /// The shape to use if the user gives none, where the model has one for that purpose.
  std::optional<Shape> usual_shape;
  /// Whether the model leaves the first of several axes open. `apply_options` sets it.
  bool has_open_batch = false;

  /// With an open batch as 1. Nothing if other extents are open too.
  std::optional<Shape> default_shape() const;
};

/// Gives `inputs` the shapes and types that the user asks for. Throws ModelError if the options name no input or
/// contradict the model.
void apply_options(std::vector<DeclaredInput>& inputs, const ImportOptions& options);

/// Adds an input that has been through `apply_options`: as a constant if the options bind it, otherwise as a port.
/// An open batch becomes 1; any other open extent is a ModelError.
ValueId add_input(graph::Graph& graph, const DeclaredInput& input, const ImportOptions& options);

}  // namespace convmill::importer
