#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/array.h"

namespace convmill::importer {

/// The value of an attribute; `monostate` stands for a kind that no operator of ours reads.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               Array, std::vector<std::string>>;
using AttributeMap = std::map<std::string, Attribute, std::less<>>;

/// An operator's attributes. Each getter throws ModelError for one that is of the wrong kind, or that is absent and
/// has no fallback.
class Attributes {
 public:
  /// `values` must outlive the object.
  explicit Attributes(const AttributeMap& values) : values_{values} {}

  /// Null if the attribute is absent.
  const Attribute* find(std::string_view name);
  bool has(std::string_view name) { return find(name) != nullptr; }

  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {});
  /// One of these words; the first if the attribute is absent.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// A short list, which is empty if the attribute is absent. One integer counts as a list.
  std::vector<int64_t> integers(std::string_view name);
  /// These are empty too if the attribute is absent.
  std::vector<int64_t> long_list(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  /// A list of exactly `count` integers.
  std::vector<int64_t> integers(std::string_view name, size_t count, std::optional<int64_t> fallback = {});

  /// Counts an attribute as read.
  void ignore(std::string_view name) { find(name); }
  /// Throws ModelError if there is an attribute that nothing has asked for.
  void check_all_read() const;

 private:
  const AttributeMap& values_;
  std::set<const Attribute*> read_;
};

}  // namespace convmill::importer
