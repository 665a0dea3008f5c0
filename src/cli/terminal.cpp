#include "cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace convmill {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0 && variable("TERM") != "dumb"; }

std::string styled(std::FILE* stream, Style style, std::string_view text) {
  constexpr std::array codes{"1", "1;31", "1;33", "1;36"};
  if (!is_terminal(stream) || !variable("NO_COLOR").empty()) return std::string{text};
  return fmt::format("\x1b[{}m{}\x1b[0m", codes.at(static_cast<size_t>(style)), text);
}

void Progress::say(std::string_view doing) {
  if (is_terminal(stderr)) std::fputs(fmt::format("\r{}\x1b[K", doing).c_str(), stderr);
}

std::string progress_bar(int64_t done, int64_t all) {
  constexpr int64_t width = 30;
  return fmt::format("[{:<{}}]", std::string(std::min(done * width / all, width), '#'), width);
}

}  // namespace convmill
