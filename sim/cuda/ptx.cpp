#include "cuda/ptx.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/fault.h"

namespace cudasim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%'; }

class Parser {
 public:
  explicit Parser(std::string_view source) : source_{source} { next(); }

  Ptx module() {
    Ptx ptx;
    bool is_extern = false;
    while (!token_.empty()) {
      if (accept(".target")) {
        ptx.target = token_;
        skip_line();
      } else if (token_ == ".version" || token_ == ".address_size" || token_ == ".file" || token_ == ".pragma") {
        skip_line();
      } else if (accept(".section")) {
        while (next() != "}") expect_more();
      } else if (token_ == ".visible" || token_ == ".weak" || token_ == ".common" || token_ == ".extern") {
        is_extern = next() == ".extern";
      } else if (token_ == ".entry" || token_ == ".func") {
        function(ptx);
        is_extern = false;
      } else {
        ptx.variables.push_back(variable());
        ptx.variables.back().is_extern = std::exchange(is_extern, false);
        expect(";");
      }
    }
    return ptx;
  }

 private:
  char at(size_t place) const { return place < source_.size() ? source_[place] : '\0'; }

  void skip_past(std::string_view mark) {
    const size_t end = std::min(source_.find(mark, end_), source_.size());
    line_ += std::count(source_.begin() + end_, source_.begin() + end, '\n');
    end_ = end + (mark == "\n" || end == source_.size() ? 0 : mark.size());
  }

  void skip_line() {
    skip_past("\n");
    next();
  }

  /// Moves on, and gives the token that was current.
  std::string_view next() {
    for (char c = at(end_); c != 0 && (c <= ' ' || c == '/'); c = at(end_)) {
      if (c == '/' && at(end_ + 1) != '/' && at(end_ + 1) != '*') break;
      line_ += c == '\n' ? 1 : 0;
      ++end_;
      if (c == '/') skip_past(at(end_) == '/' ? "\n" : "*/");
    }
    const size_t start = end_;
    const char first = at(end_);
    if (first != 0) ++end_;
    if (first == '"') skip_past("\"");
    while (first == '.' || is_letter(first) || is_digit(first)) {
      const char c = at(end_);
      if (c == ':' && at(end_ + 1) == ':')
        ++end_;
      else if (!is_letter(c) && !is_digit(c) && (c != '.' || (first != '%' && !is_digit(first))))
        break;
      ++end_;
    }
    return std::exchange(token_, source_.substr(start, end_ - start));
  }

  bool accept(std::string_view token) { return token_ == token && !next().empty(); }
  void expect(std::string_view token) {
    if (!accept(token)) fail("PTX line ", line_, ": expected '", token, "', found '", token_, "'");
  }
  void expect_more() const {
    if (token_.empty()) fail("the PTX ends too soon");
  }

  Operand number() {
    const bool is_negative = accept("-");
    expect_more();
    if (!is_digit(token_[0])) fail("PTX line ", line_, ": expected a number, found '", token_, "'");
    const std::string digits{next()};
    const int letter = digits[0] == '0' ? digits[1] | 32 : 0;
    if (letter == 'f' || letter == 'd')
      return {.form = letter == 'f' ? Operand::Form::f32 : Operand::Form::f64,
              .value = static_cast<int64_t>(std::strtoull(&digits[2], nullptr, 16))};
    if (digits.find('.') != std::string::npos)
      return {.form = Operand::Form::f64,
              .value = std::bit_cast<int64_t>(std::strtod(digits.c_str(), nullptr) * (is_negative ? -1 : 1))};
    const uint64_t bits =
        letter == 'b' ? std::strtoull(&digits[2], nullptr, 2) : std::strtoull(digits.c_str(), nullptr, 0);
    return {.form = Operand::Form::integer, .value = static_cast<int64_t>(is_negative ? 0 - bits : bits)};
  }

  std::vector<Operand> operands_until(std::string_view end) {
    std::vector<Operand> all;
    while (!accept(end)) {
      if (!all.empty()) expect(",");
      all.push_back(operand());
    }
    return all;
  }

  Operand operand() {
    expect_more();
    if (accept("{")) return {.form = Operand::Form::list, .parts = operands_until("}")};
    if (accept("(")) return {.form = Operand::Form::list, .parts = operands_until(")")};
    if (accept("[")) return {.form = Operand::Form::address, .parts = operands_until("]")};
    const bool is_negated = accept("!");
    Operand one =
        !token_.empty() && is_letter(token_[0]) ? Operand{.is_negated = is_negated, .name = next()} : number();
    while (accept("+") || token_ == "-") one.value += number().value;
    if (accept("|")) return {.form = Operand::Form::list, .parts = {one, operand()}};
    return one;
  }

  /// What follows a variable's type: its name, size and initial value.
  Variable declarator(Variable one) {
    one.name = next();
    one.is_numbered = accept("<");
    if (one.is_numbered) {
      number();
      expect(">");
    }
    while (accept("[")) {
      one.bytes *= token_ == "]" ? 0 : number().value;
      expect("]");
    }
    if (accept("=")) one.initial = accept("{") ? operands_until("}") : std::vector{operand()};
    return one;
  }

  Variable attributes() {
    static const std::map<std::string_view, Space> spaces{{"reg", Space::reg},       {"param", Space::param},
                                                          {"global", Space::global}, {"const", Space::global},
                                                          {"shared", Space::shared}, {"local", Space::local}};
    if (!token_.starts_with('.')) fail("PTX line ", line_, ": expected a declaration, found '", token_, "'");
    Variable one;
    bool describes_pointee = false;
    while (token_.starts_with('.')) {
      const std::string_view word = next().substr(1);
      if (word == "ptr") {
        describes_pointee = true;
      } else if (word == "align") {
        const int64_t alignment = number().value;
        if (!describes_pointee) one.alignment = alignment;
      } else if (spaces.contains(word)) {
        if (!describes_pointee) one.space = spaces.at(word);
      } else if (const std::optional<Type> type = type_named(word)) {
        one.type = *type;
      } else {
        fail("PTX line ", line_, ": the emulator does not know '.", word, "' in a declaration");
      }
    }
    one.bytes = one.type.size();
    one.alignment = std::max(one.alignment, one.bytes);
    return one;
  }

  Variable variable() { return declarator(attributes()); }

  std::vector<Variable> signature() {
    std::vector<Variable> all;
    if (!accept("(")) return all;
    while (!accept(")")) {
      if (!all.empty()) expect(",");
      all.push_back(variable());
    }
    return all;
  }

  Statement statement() {
    Statement one{.line = line_};
    const char* start = token_.data();
    if (token_ == "{" || token_ == "}") {
      one.form = next() == "{" ? Statement::Form::open : Statement::Form::close;
    } else if (token_.starts_with('.')) {
      one.form = Statement::Form::declaration;
      const Variable common = attributes();
      one.variables.push_back(declarator(common));
      while (accept(",")) one.variables.push_back(declarator(common));
      expect(";");
    } else {
      if (accept("@")) one.guard.push_back({.is_negated = accept("!"), .name = next()});
      one.words.push_back(next());
      if (accept(":")) {
        one.form = Statement::Form::label;
        return one;
      }
      while (token_.starts_with('.')) one.words.push_back(next().substr(1));
      const std::string_view rest = source_.substr(start - source_.data());
      one.text = rest.substr(0, rest.find(';'));
      one.operands = operands_until(";");
    }
    return one;
  }

  void function(Ptx& ptx) {
    Function one{.is_entry = next() == ".entry"};
    one.results = signature();
    const std::string_view name = next();
    one.parameters = signature();
    while (token_.starts_with('.')) {
      std::vector<int64_t>& numbers = one.directives[next().substr(1)];
      while (accept(",") || (!token_.empty() && is_digit(token_[0]))) numbers.push_back(number().value);
    }
    if (accept(";")) return;
    for (int depth = 0; one.body.empty() || depth > 0;) {
      expect_more();
      if (token_ == ".loc" || token_ == ".pragma") {
        skip_line();
        continue;
      }
      const Statement::Form form = one.body.emplace_back(statement()).form;
      depth += form == Statement::Form::open ? 1 : form == Statement::Form::close ? -1 : 0;
    }
    ptx.functions[name] = std::move(one);
  }

  std::string_view source_, token_;
  size_t end_ = 0;
  int line_ = 1;
};

}  // namespace

Ptx parse_ptx(std::string_view source) { return Parser{source}.module(); }

}  // namespace cudasim
