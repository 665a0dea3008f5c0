#include "ir/parse.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "support/error.h"

namespace convmill::ir {
namespace {

constexpr int max_nesting = 400;

/// Splits text into words, numbers and symbols, one at a time.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_{text} { next(); }

  std::string_view peek() const { return token_; }

  std::string_view next() {
    line_of_last_ = line_;
    while (!rest_.empty() && (std::isspace(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '#')) {
      line_ += rest_[0] == '\n' ? 1 : 0;
      rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find('\n'), rest_.size()) : 1);
    }
    const std::string_view last = std::exchange(token_, rest_.substr(0, token_length()));
    rest_.remove_prefix(token_.size());
    return last;
  }

  bool accept(std::string_view token) { return token_ == token && !next().empty(); }

  void expect(std::string_view token) {
    if (const std::string_view found = next(); found != token)
      fail(fmt::format("expected '{}', found '{}'", token, found));
  }

  [[noreturn]] void fail(std::string_view message) const {
    throw ModelError{fmt::format("line {}", line_of_last_), "{}", message};
  }

 private:
  size_t token_length() const {
    if (rest_.starts_with("<=") || rest_.starts_with("&&")) return 2;
    const bool is_number = !rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0;
    size_t length = 0;
    for (; length < rest_.size(); ++length) {
      const char c = rest_[length];
      const bool is_exponent_sign = is_number && (c == '+' || c == '-') && rest_[length - 1] == 'e';
      if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_' && c != '.' && !is_exponent_sign) break;
    }
    return std::max<size_t>(length, 1);
  }

  std::string_view rest_, token_;
  int line_ = 1, line_of_last_ = 1;
};

template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional{value} : std::nullopt;
}

class Parser {
 public:
  Parser(std::string_view text, std::span<const Instruction> instructions)
      : tokens_{text}, instructions_{instructions} {}

  Kernel kernel() try {
    tokens_.expect("kernel");
    Kernel result{std::string{tokens_.next()}};
    list("(", ")", [&] { buffers_.push_back(declaration(false)); });
    result.parameters = buffers_;
    result.body = braced();
    tokens_.expect("");
    return result;
  } catch (const InternalError& ill_typed) {
    tokens_.fail(ill_typed.what());
  }

 private:
  void list(std::string_view open, std::string_view close, const std::function<void()>& item) {
    tokens_.expect(open);
    for (bool first = true; !tokens_.accept(close); first = false) {
      if (!first) tokens_.expect(",");
      item();
    }
  }

  int64_t count() {
    const auto value = number_in<int32_t>(tokens_.next());
    if (!value) tokens_.fail("expected a whole number");
    return *value;
  }

  std::vector<int64_t> counts(std::string_view open, std::string_view close) {
    std::vector<int64_t> values;
    list(open, close, [&] { values.push_back(tokens_.accept("-") ? -count() : count()); });
    return values;
  }

  Memory memory() {
    const std::string_view name = tokens_.next();
    for (const Memory& known : {stack_memory, arena_memory})
      if (known.name == name) return known;
    for (const Instruction& instruction : instructions_)
      for (const Operand& operand : instruction.operands)
        if (operand.buffer->memory.name == name) return operand.buffer->memory;
    tokens_.fail(fmt::format("unknown memory '{}'", name));
  }

  Buffer declaration(bool has_memory) {
    const std::string name{tokens_.next()};
    tokens_.expect(":");
    const auto dtype = dtype_named(tokens_.next());
    if (!dtype) tokens_.fail("expected a type");
    Shape shape = counts("[", "]");
    if (has_memory) tokens_.expect("in");
    return make_buffer(name, *dtype, std::move(shape), has_memory ? memory() : main_memory);
  }

  /// The rest of `name[index, index?]`.
  Load element(std::string_view name) {
    const auto found = std::ranges::find(buffers_.rbegin(), buffers_.rend(), name, &BufferInfo::name);
    if (found == buffers_.rend()) tokens_.fail(fmt::format("unknown buffer '{}'", name));
    Load result{{*found}};
    list("[", "]", [&] {
      result.ref.indices.push_back(expression());
      if (tokens_.accept("?")) result.checked.push_back(static_cast<int>(result.ref.indices.size()) - 1);
    });
    if (result.ref.indices.size() != result.ref.buffer->shape.size())
      tokens_.fail(fmt::format("{} has {} axes", name, result.ref.buffer->shape.size()));
    return result;
  }

  Expr function(std::string_view name) {
    std::vector<Expr> args;
    list("(", ")", [&] { args.push_back(expression()); });
    if (const auto dtype = dtype_named(name); dtype && args.size() == 1) return cast(*dtype, args[0]);
    const auto info = std::ranges::find(all_ops(), name, &OpInfo::spelling);
    if (info == all_ops().end()) tokens_.fail(fmt::format("unknown function '{}'", name));
    return apply(info->op, std::move(args));
  }

  Expr primary() {
    if (tokens_.accept("(")) {
      Expr inner = expression();
      tokens_.expect(")");
      return inner;
    }
    std::string word{tokens_.next()};
    if (word == "-") word += tokens_.next();
    if (const auto value = number_in<int64_t>(word))
      return integer(wrap_to(DType::int32, *value) == *value ? DType::int32 : DType::int64, *value);
    if (const auto value = number_in<float>(word)) return real(DType::float32, *value);
    if (tokens_.peek() == "(") return function(word);
    if (tokens_.peek() == "[") {
      Load node = element(word);
      if (node.checked.empty()) return load(node.ref);
      tokens_.expect("else");
      return load(node.ref, node.checked, expression(tightest));
    }
    if (std::ranges::count(vars_, Var{word}) == 0) tokens_.fail(fmt::format("unknown variable '{}'", word));
    return Var{word};
  }

  /// Takes the operators that bind at least as tightly as `least`.
  Expr expression(int least = 1) {
    const int outer = descend();
    Expr left = primary();
    for (;; descend()) {
      const auto info = std::ranges::find(all_ops(), tokens_.peek(), &OpInfo::spelling);
      if (info == all_ops().end() || info->precedence < least) break;
      tokens_.next();
      left = apply(info->op, {left, expression(info->precedence + 1)});
    }
    depth_ = outer;
    return left;
  }

  Stmt loop() {
    const Var var{std::string{tokens_.next()}};
    tokens_.expect("<");
    For result{var, expression()};
    result.marks.unrolled = tokens_.accept("unrolled");
    if (tokens_.accept("on")) result.marks.bound_to = tokens_.next();
    if (tokens_.accept("stages")) result.marks.stages = static_cast<int>(count());
    vars_.push_back(var);
    result.body = braced();
    vars_.pop_back();
    return result;
  }

  Stmt alloc() {
    Alloc result{declaration(true)};
    buffers_.push_back(result.buffer);
    result.body = tokens_.peek() == "{" ? braced() : statements();
    buffers_.pop_back();
    return result;
  }

  Argument argument() {
    if (!tokens_.accept("&")) return expression();
    Ref first = element(tokens_.next()).ref;
    tokens_.expect(":");
    return View{std::move(first), counts("(", ")")};
  }

  Stmt call(std::string_view name) {
    const auto found = std::ranges::find(instructions_, name, &Instruction::name);
    if (found == instructions_.end()) tokens_.fail(fmt::format("unknown instruction '{}'", name));
    Call result{&*found};
    list("(", ")", [&] { result.arguments.push_back(argument()); });
    const auto fits = [](const Argument& given, const Operand& wanted) {
      const auto* view = std::get_if<View>(&given);
      if (view == nullptr) return wanted.is_scalar() && std::get<Expr>(given).dtype() == wanted.buffer->dtype;
      return view->strides.size() == wanted.strides.size() && view->first.buffer->dtype == wanted.buffer->dtype;
    };
    if (!std::ranges::equal(result.arguments, found->operands, fits))
      tokens_.fail(fmt::format("the arguments do not fit the operands of {}", name));
    return result;
  }

  Stmt assignment(std::string_view name) {
    Ref target = element(name).ref;
    std::optional<Op> reduction;
    for (const Op op : {Op::add, Op::min, Op::max})
      if (!reduction && tokens_.accept(info_of(op).spelling)) reduction = op;
    tokens_.expect("=");
    const Expr value = expression();
    if (value.dtype() != target.buffer->dtype)
      tokens_.fail(fmt::format("{} holds {}, not {}", name, name_of(target.buffer->dtype), name_of(value.dtype())));
    return reduction ? Stmt{Reduce{*reduction, std::move(target), value}} : Stmt{Store{std::move(target), value}};
  }

  Stmt statement() {
    if (tokens_.accept("for")) return loop();
    if (tokens_.accept("alloc")) return alloc();
    if (tokens_.accept("if")) return If{expression(), braced(), tokens_.accept("else") ? braced() : Block{}};
    const std::string_view name = tokens_.next();
    return tokens_.peek() == "(" ? call(name) : assignment(name);
  }

  Block statements() {
    const int outer = descend();
    Block block;
    while (tokens_.peek() != "}" && !tokens_.peek().empty()) block.push_back(statement());
    depth_ = outer;
    return block;
  }

  Block braced() {
    tokens_.expect("{");
    Block block = statements();
    tokens_.expect("}");
    return block;
  }

  /// Goes one level deeper, and returns the level before.
  int descend() {
    if (depth_ >= max_nesting) tokens_.fail(fmt::format("nested more than {} deep", max_nesting));
    return depth_++;
  }

  static constexpr int tightest = 5;
  Tokens tokens_;
  std::span<const Instruction> instructions_;
  std::vector<Buffer> buffers_;
  std::vector<Var> vars_;
  int depth_ = 0;
};

}  // namespace

Kernel parse_kernel(std::string_view text, std::span<const Instruction> instructions) {
  return Parser{text, instructions}.kernel();
}

}  // namespace convmill::ir
