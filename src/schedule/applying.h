#pragma once

#include <fmt/ranges.h>

#include <exception>

#include "schedule/schedule.h"

namespace convmill::ir {

/// Adds a primitive to the kernel's list of them, unless it refuses or is only a part of another.
class Schedule::Applying {
 public:
  template <class... Arguments>
  Applying(Schedule& schedule, std::string_view primitive, const Arguments&... arguments)
      : schedule_{schedule}, is_outermost_{schedule.depth_++ == 0} {
    if (!is_outermost_) return;
    const std::vector<std::string> words{word_for(arguments)...};
    schedule.kernel_.primitives.push_back(fmt::format("{}({})", primitive, fmt::join(words, ", ")));
  }
  Applying(const Applying&) = delete;
  Applying& operator=(const Applying&) = delete;
  ~Applying() {
    --schedule_.depth_;
    if (is_outermost_ && std::uncaught_exceptions() > exceptions_) schedule_.kernel_.primitives.pop_back();
  }

 private:
  static std::string word_for(int64_t number) { return std::to_string(number); }
  static std::string word_for(std::string_view name) { return std::string{name}; }
  static std::string word_for(const Var& var) { return var.name; }
  static std::string word_for(const Site& site) {
    return site.loop.name + (site.outer ? " in " + site.outer->name : "");
  }
  static std::string word_for(const Staging& into) {
    return into.dtype ? fmt::format("{} as {}", into.name, name_of(*into.dtype)) : into.name;
  }
  static std::string word_for(const AxisPart& part) {
    return fmt::format("axis {} / {}{}", part.axis, part.stride,
                       part.extent > 0 ? fmt::format(" % {}", part.extent) : "");
  }
  template <class Item>
  static std::string word_for(const std::vector<Item>& items) {
    std::vector<std::string> words;
    for (const Item& item : items) words.push_back(word_for(item));
    return fmt::format("[{}]", fmt::join(words, ", "));
  }

  Schedule& schedule_;
  bool is_outermost_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace convmill::ir
