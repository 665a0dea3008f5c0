#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace convmill {

/// Something that the user can put right. `what()` reads "WHERE: error: MESSAGE", then a line for each hint.
class Error : public std::exception {
 public:
  const char* what() const noexcept override { return text_.c_str(); }
  /// The file, position or node at fault.
  const std::string& where() const { return where_; }
  /// The message with its hints, without the place.
  const std::string& message() const { return message_; }

 protected:
  Error(std::string_view where, std::string message);
  void add_hint(std::string_view hint);

 private:
  std::string where_, message_, text_;
};

/// An `Error` of one kind, which callers can catch on its own.
template <class Kind>
class ErrorOf : public Error {
 public:
  template <class... Args>
  ErrorOf(std::string_view where, fmt::format_string<Args...> message, Args&&... args)
      : Error{where, fmt::format(message, std::forward<Args>(args)...)} {}

  /// Adds what to try.
  template <class... Args>
  ErrorOf hint(fmt::format_string<Args...> text, Args&&... args) && {
    add_hint(fmt::format(text, std::forward<Args>(args)...));
    return std::move(*this);
  }
};

/// A model or tensor file that is damaged, unsupported or over a limit.
using ModelError = ErrorOf<struct ModelFault>;
/// A wrong option, or a file that cannot be read or written.
using UsageError = ErrorOf<struct UsageFault>;
/// A tool or device that this machine lacks.
using ToolError = ErrorOf<struct ToolFault>;

/// A bug in convmill, as opposed to bad input.
class InternalError : public std::exception {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> message, Args&&... args)
      : text_{fmt::format(message, std::forward<Args>(args)...)} {}
  const char* what() const noexcept override { return text_.c_str(); }

 private:
  std::string text_;
};

}  // namespace convmill
