#include "import/common/attributes.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/common/refusal.h"

namespace convmill::importer {
namespace {

template <class T>
T value_or(const Attribute* value, const std::optional<T>& fallback, std::string_view name, std::string_view kind) {
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr) throw refusal("the attribute {} is missing", name);
  if (!std::holds_alternative<T>(*value)) throw refusal("the attribute {} must be {}", name, kind);
  return std::get<T>(*value);
}

}  // namespace

const Attribute* Attributes::find(std::string_view name) {
  const auto found = values_.find(name);
  if (found == values_.end()) return nullptr;
  read_.insert(&found->second);
  return &found->second;
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) {
  return value_or(find(name), fallback, name, "an integer");
}

double Attributes::real(std::string_view name, std::optional<double> fallback) {
  if (const auto* whole = std::get_if<int64_t>(find(name))) return static_cast<double>(*whole);
  return value_or(find(name), fallback, name, "a number");
}

std::string Attributes::text(std::string_view name, std::optional<std::string_view> fallback) {
  return value_or(find(name), std::optional<std::string>{fallback}, name, "a string");
}

std::string Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = text(name, *choices.begin());
  if (std::ranges::count(choices, chosen) == 0)
    throw refusal("{} is {}, but must be one of {}", name, quote(chosen), fmt::join(choices, ", "));
  return chosen;
}

std::vector<int64_t> Attributes::long_list(std::string_view name) {
  if (const auto* one = std::get_if<int64_t>(find(name))) return {*one};
  return value_or(find(name), std::optional{std::vector<int64_t>{}}, name, "a list of integers");
}

std::vector<int64_t> Attributes::integers(std::string_view name) {
  std::vector<int64_t> list = long_list(name);
  if (std::ssize(list) > 4 * max_rank) throw refusal("the attribute {} is too long, with {} values", name, list.size());
  return list;
}

std::vector<int64_t> Attributes::integers(std::string_view name, size_t count, std::optional<int64_t> fallback) {
  std::vector<int64_t> list = integers(name);
  if (list.empty() && fallback) list.assign(count, *fallback);
  if (list.size() != count) throw refusal("the attribute {} has {} values, but needs {}", name, list.size(), count);
  return list;
}

std::vector<double> Attributes::reals(std::string_view name) {
  return value_or(find(name), std::optional{std::vector<double>{}}, name, "a list of numbers");
}

std::vector<std::string> Attributes::texts(std::string_view name) {
  return value_or(find(name), std::optional{std::vector<std::string>{}}, name, "a list of strings");
}

void Attributes::check_all_read() const {
  for (const auto& [name, value] : values_)
    if (!read_.contains(&value)) throw refusal("the attribute {} is unknown, or not supported here", quote(name));
}

}  // namespace convmill::importer
