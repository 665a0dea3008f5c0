#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/error.h"

namespace convmill::importer {

/// An error without a place. `blame` adds the node on its way up, and `placed_at` the file or the position.
template <class... Args>
ModelError refusal(fmt::format_string<Args...> message, Args&&... args) {
  return ModelError{"", message, std::forward<Args>(args)...};
}

/// Runs `step`, and restates any ModelError from it as a fault of `subject` at `where`.
template <class Step>
auto blame(std::string_view where, std::string_view subject, const Step& step) {
  try {
    return step();
  } catch (const ModelError& error) {
    throw ModelError{where, "{}: {}", subject, error.message()};
  }
}
template <class Step>
auto blame(std::string_view subject, const Step& step) {
  return blame("", subject, step);
}

/// Runs `step`, and gives `where` as the place of any ModelError from it that has none.
template <class Step>
auto placed_at(std::string_view where, const Step& step) {
  try {
    return step();
  } catch (const ModelError& error) {
    if (!error.where().empty()) throw;
    throw ModelError{where, "{}", error.message()};
  }
}

/// A name from a model as messages show it: printable, in quotes, and cut short if it is very long.
std::string quote(std::string_view name);

/// Collects the operators that a model uses and we lack, so that one error can list them all.
class UnsupportedOperators {
 public:
  /// `user` says which node uses the operator, or where it is.
  void add(std::string_view op, std::string_view user);
  bool empty() const { return first_users_.empty(); }
  /// Throws ModelError if any was added. `cut` has the names of the tensors before them.
  void refuse(const std::vector<std::string>& cut = {}) const;

 private:
  std::map<std::string, std::string> first_users_;
};

}  // namespace convmill::importer
