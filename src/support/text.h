#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace convmill {

/// Text from a model as it is safe to show on a terminal: control characters become `\xNN`.
std::string printable(std::string_view text);
/// The same, but line feeds stay.
std::string printable_lines(std::string_view text);

/// A C identifier that resembles the text: a letter, then letters, digits and single underscores.
std::string identifier(std::string_view text);

/// These change ASCII letters alone.
std::string upper_case(std::string_view text);
std::string lower_case(std::string_view text);

/// The word that `mistyped` most likely stands for, if any is near enough.
std::optional<std::string> nearest_word(std::string_view mistyped, std::span<const std::string> words);

/// FNV-1a, which unlike std::hash is the same everywhere and in every release. `start` continues an earlier hash.
uint64_t stable_hash(std::string_view bytes, uint64_t start = 0xcbf29ce484222325);

/// Text that is written line by line, and indented by its depth in braces.
class IndentedText {
 public:
  void line(std::string_view content) { text.append(2 * depth_, ' ').append(content).push_back('\n'); }

  /// `head {`, what `write_body` adds, and perhaps `}`.
  void braces(const std::string& head, const auto& write_body, bool closes = true) {
    line(head.empty() ? "{" : head + " {");
    ++depth_;
    write_body();
    --depth_;
    if (closes) line("}");
  }

  std::string text;

 private:
  size_t depth_ = 0;
};

}  // namespace convmill
