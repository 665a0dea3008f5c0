#include "import/relay/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "import/common/refusal.h"

namespace convmill::importer::relay {
namespace {

constexpr size_t max_name_bytes = 1024;

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

/// TVM prints names as other frameworks gave them, such as `tfl.quantize`, `input:0`, `onnx::Conv_5` and
/// `conv/Relu;conv/BiasAdd`.
bool continues_name(std::string_view text, size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with("->") || rest.starts_with("/*") || rest.starts_with("//")) return false;
  if (rest[0] == ':') return text[at - 1] == ':' || (rest.size() > 1 && (rest[1] == ':' || is_digit(rest[1])));
  if (rest[0] == ';') return rest.size() > 1 && (is_word_char(rest[1]) || is_one_of(rest[1], ";:,)"));
  return is_word_char(rest[0]) || is_one_of(rest[0], "./-") || static_cast<unsigned char>(rest[0]) >= 0x80;
}

}  // namespace

bool is_word_char(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string to_string(const Position& position) {
  return fmt::format("{}:{}:{}", position.file, position.line, position.column);
}

Scanner::Scanner(std::string_view text, std::string_view file) : rest_{text}, position_{file} {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (rest_.starts_with(byte_order_mark)) rest_.remove_prefix(byte_order_mark.size());
  skip_space();
}

bool Scanner::at(std::string_view token) const {
  return is_word_char(token.front()) ? peek_word() == token : rest_.starts_with(token);
}

bool Scanner::accept(std::string_view token) {
  if (!at(token)) return false;
  take(token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) throw unexpected(quote(token));
}

std::string_view Scanner::take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  advance(count);
  skipped_ = rest_;
  skip_space();
  skipped_.remove_suffix(rest_.size());
  return taken;
}

std::string_view Scanner::peek_word() const {
  if (!is_word_char(peek()) || is_digit(peek())) return {};
  const std::string_view start = rest_.substr(0, max_name_bytes);
  return {start.begin(), std::ranges::find_if(start, [](char c) { return !is_word_char(c) && c != '.'; })};
}

std::string_view Scanner::peek_name(char sigil) const {
  size_t end = 1;
  while (end < std::min(rest_.size(), max_name_bytes) && continues_name(rest_, end)) ++end;
  if (peek() != sigil || end == 1) throw unexpected(fmt::format("{}name", sigil));
  return rest_.substr(1, end - 1);
}

std::string_view Scanner::take_name(char sigil) { return take(1 + peek_name(sigil).size()).substr(1); }

std::string_view Scanner::take_string() {
  const size_t end = rest_.find('"', 1);
  if (end == std::string_view::npos) throw ModelError{to_string(position_), "the string never ends"};
  return take(end + 1).substr(1, end - 1);
}

int64_t Scanner::take_index() {
  int64_t index = 0;
  const auto [end, failure] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), index);
  if (failure != std::errc{} || index < 0) throw unexpected("an index");
  take(end - rest_.data());
  return index;
}

void Scanner::skip_item() {
  for (int64_t depth = 0; depth > 0 || !is_one_of(peek(), ",)]}");) {
    if (rest_.empty()) throw unexpected("a closing bracket");
    if (is_one_of(peek(), "([{")) ++depth;
    if (is_one_of(peek(), ")]}")) --depth;
    if (peek() == '"')
      take_string();
    else
      take(1);
  }
}

ModelError Scanner::unexpected(std::string_view expected) const {
  const std::string_view found = rest_.substr(0, std::min<size_t>(rest_.find_first_of(" \t\r\n"), 20));
  return ModelError{to_string(position_), "expected {}, but found {}", expected,
                    rest_.empty() ? "the end of the file" : quote(found)};
}

void Scanner::advance(size_t count) {
  for (const char c : rest_.substr(0, count)) {
    position_.column = c == '\n' ? 1 : position_.column + 1;
    if (c == '\n') ++position_.line;
  }
  rest_.remove_prefix(std::min(count, rest_.size()));
}

void Scanner::skip_space() {
  while (true) {
    advance(rest_.find_first_not_of(" \t\r\n"));
    if (rest_.starts_with("//"))
      advance(rest_.find('\n'));
    else if (rest_.starts_with("/*"))
      skip_comment();
    else
      return;
  }
}

void Scanner::skip_comment() {
  size_t end = 2;
  for (int64_t depth = 1; depth > 0;) {
    if (end >= rest_.size()) throw ModelError{to_string(position_), "the comment never ends"};
    const std::string_view pair = rest_.substr(end, 2);
    const int change = pair == "/*" ? 1 : pair == "*/" ? -1 : 0;
    depth += change;
    end += change == 0 ? 1 : 2;
  }
  advance(end);
}

}  // namespace convmill::importer::relay
