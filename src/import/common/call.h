#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "import/common/builder.h"

namespace convmill::importer {

/// The builder of one operator, with that operator's inputs. An optional input may be left out anywhere in the list.
struct Call : Builder {
  std::vector<std::optional<ValueId>> inputs;
  /// How many outputs the model gives the operator.
  int64_t output_count = 1;
  /// The results after the first, for an operator that has several.
  std::vector<ValueId> further_results;

  /// For a translator that has all its results in a list: keeps the further ones.
  ValueId first_of(const std::vector<ValueId>& results);

  /// An input that has elements; an empty one counts as left out.
  std::optional<ValueId> optional_input(size_t index) const;
  /// The same, but throws ModelError if it is left out.
  ValueId input(size_t index) const;
  /// An input that must be there, but may be empty.
  ValueId any_input(size_t index) const;

  /// All the inputs, which may be empty.
  std::vector<ValueId> all_inputs() const;

  /// An input that must be a constant, and may be empty. Errors call it `role`.
  Array constant_input(size_t index, std::string_view role) const;
  /// The same as a short list of integers, such as a shape.
  std::vector<int64_t> integers(size_t index, std::string_view role) const;
  /// The same for a list of any length.
  std::vector<int64_t> long_list(size_t index, std::string_view role) const;
  /// The same as one integer.
  int64_t integer(size_t index, std::string_view role) const;
};

}  // namespace convmill::importer
