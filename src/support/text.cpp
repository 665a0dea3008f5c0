#include "support/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

namespace convmill {
namespace {

/// The fewest insertions, deletions and replacements that make `a` of `b`.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t k = 0; k < b.size(); ++k)
      diagonal = std::exchange(row[k + 1], std::min({row[k] + 1, row[k + 1] + 1, diagonal + (c == b[k] ? 0 : 1)}));
  }
  return row.back();
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    result += std::iscntrl(byte) != 0 ? fmt::format("\\x{:02x}", byte) : std::string{c};
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1))
    result += printable(text.substr(0, end)) + '\n';
  return result + printable(text);
}

std::string identifier(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0)
      result += c;
    else if (!result.empty() && result.back() != '_')
      result += '_';
  }
  if (result.ends_with('_')) result.pop_back();
  if (result.empty()) return "model";
  return std::isdigit(result.front()) != 0 ? "model_" + result : result;
}

std::string upper_case(std::string_view text) {
  std::string result{text};
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::toupper(c); });
  return result;
}

std::string lower_case(std::string_view text) {
  std::string result{text};
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

std::optional<std::string> nearest_word(std::string_view mistyped, std::span<const std::string> words) {
  const std::string typed = lower_case(mistyped);
  std::optional<std::string> nearest;
  size_t least = std::min<size_t>(typed.size() / 2, 3) + 1;
  for (const std::string& word : words) {
    // People often leave out a word's end or its family: "cuda-sm90" for "cuda-sm90a", "m4" for "cortex-m4".
    const size_t edits = std::min(edit_distance(typed, word), edit_distance(typed, word.substr(word.rfind('-') + 1)));
    const size_t distance = word.starts_with(typed) ? 0 : edits;
    if (distance >= least) continue;
    least = distance;
    nearest = word;
  }
  return nearest;
}

uint64_t stable_hash(std::string_view bytes, uint64_t start) {
  for (const char c : bytes) start = (start ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return start;
}

}  // namespace convmill
