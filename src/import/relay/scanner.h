#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"
#include "support/shape.h"

namespace convmill::importer::relay {

/// The limit on brackets within brackets, and on calls within calls.
constexpr int max_nesting = 200;

/// A place in a text. Lines and columns count from 1.
struct Position {
  std::string_view file;
  int64_t line = 1, column = 1;
};

/// Such as "net.relay:4:8".
std::string to_string(const Position& position);
using convmill::to_string;

/// Takes Relay text apart from front to back. It always rests on a token, past any spaces and comments; a copy looks
/// ahead without moving the original.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view file);

  const Position& position() const { return position_; }
  std::string_view rest() const { return rest_; }
  /// The text between the last token and the next: spaces and comments.
  std::string_view skipped() const { return skipped_; }
  /// The next byte, or 0 at the end.
  char peek() const { return rest_.empty() ? '\0' : rest_.front(); }

  /// Whether `token` comes next. A keyword does not match the start of a longer word.
  bool at(std::string_view token) const;
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Moves past `count` bytes, and returns them.
  std::string_view take(size_t count);

  /// The dotted name, such as `nn.conv2d`, that comes next; empty if there is none.
  std::string_view peek_word() const;
  /// All that could belong to the name after the `sigil` that must come next.
  std::string_view peek_name(char sigil) const;
  /// Takes a sigil and that name, and returns the name.
  std::string_view take_name(char sigil);
  /// Takes a string, and returns what is between its quotes.
  std::string_view take_string();
  /// Takes digits alone.
  int64_t take_index();
  /// Skips to the next comma or closing bracket that is not inside brackets or a string.
  void skip_item();

  /// An error at the current position, which says what was expected and what is there.
  ModelError unexpected(std::string_view expected) const;

 private:
  void advance(size_t count);
  void skip_space();
  void skip_comment();

  std::string_view rest_, skipped_;
  Position position_;
};

/// Whether `c` is a letter, a digit or an underscore.
bool is_word_char(char c);
bool is_digit(char c);

}  // namespace convmill::importer::relay
