#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

#include "support/interrupt.h"

namespace convmill {

/// Whether the stream is a terminal that takes escape codes. Nothing else gets any.
bool is_terminal(std::FILE* stream);

enum class Style : uint8_t { title, error, warning, hint };

/// In colour, if the stream is a terminal and NO_COLOR is not set.
std::string styled(std::FILE* stream, Style style, std::string_view text);

/// A line on the terminal that says what is going on, to the end of the scope. Nothing may be printed meanwhile.
class Progress {
 public:
  explicit Progress(std::string_view doing) { say(doing); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { say(""); }

  static void say(std::string_view doing);

 private:
  Undo undo_{[] { say(""); }};
};

/// The result of some work, during which that line is shown.
auto with_progress(std::string_view doing, const auto& work) {
  const Progress progress{doing};
  return work();
}

/// Such as "[#####     ]".
std::string progress_bar(int64_t done, int64_t all);

}  // namespace convmill
