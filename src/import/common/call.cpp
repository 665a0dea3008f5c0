#include "import/common/call.h"

#include "import/common/refusal.h"

namespace convmill::importer {

ValueId Call::first_of(const std::vector<ValueId>& results) {
  if (results.empty()) throw refusal("it gives no results");
  further_results.assign(results.begin() + 1, results.end());
  return results[0];
}

std::optional<ValueId> Call::optional_input(size_t index) const {
  const std::optional<ValueId> value = index < inputs.size() ? inputs[index] : std::nullopt;
  return value && element_count(shape(*value)) > 0 ? value : std::nullopt;
}

ValueId Call::input(size_t index) const {
  const std::optional<ValueId> value = optional_input(index);
  if (!value) throw refusal("input {} is missing or empty", index);
  return *value;
}

ValueId Call::any_input(size_t index) const {
  const std::optional<ValueId> value = index < inputs.size() ? inputs[index] : std::nullopt;
  if (!value) throw refusal("input {} is missing", index);
  return *value;
}

std::vector<ValueId> Call::all_inputs() const {
  std::vector<ValueId> values{any_input(0)};
  while (values.size() < inputs.size()) values.push_back(any_input(values.size()));
  return values;
}

Array Call::constant_input(size_t index, std::string_view role) const { return constant(any_input(index), role); }

std::vector<int64_t> Call::integers(size_t index, std::string_view role) const {
  const graph::TensorType own = type(any_input(index));
  if (element_count(own.shape) > 2 * max_rank)
    throw refusal("{} must be a short list of integers, not {}{}", role, name_of(own.dtype), to_string(own.shape));
  return long_list(index, role);
}

std::vector<int64_t> Call::long_list(size_t index, std::string_view role) const {
  const Array array = constant_input(index, role);
  if (is_float(array.dtype()))
    throw refusal("{} must be a list of integers, not {}{}", role, name_of(array.dtype()), to_string(array.shape()));
  budget().spend(array.size() * size_of(DType::int64));
  std::vector<int64_t> list(array.size());
  for (int64_t at = 0; at < array.size(); ++at) list[at] = array.integer(at);
  return list;
}

int64_t Call::integer(size_t index, std::string_view role) const {
  const std::vector<int64_t> list = integers(index, role);
  if (list.size() != 1) throw refusal("{} must be one integer, not {}", role, to_string(list));
  return list[0];
}

}  // namespace convmill::importer
