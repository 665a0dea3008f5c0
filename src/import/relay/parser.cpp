#include "import/relay/parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "import/common/refusal.h"
#include "import/relay/literals.h"

namespace convmill::importer::relay {
namespace {

struct Infix {
  std::string_view token, op;
  int tightness;
};

/// A token comes before any that it starts with.
constexpr std::array<Infix, 10> infixes{{{"*", "multiply", 4},
                                         {"/", "divide", 4},
                                         {"+", "add", 3},
                                         {"-", "subtract", 3},
                                         {"<=", "less_equal", 2},
                                         {"<", "less", 2},
                                         {">=", "greater_equal", 2},
                                         {">", "greater", 2},
                                         {"==", "equal", 1},
                                         {"!=", "not_equal", 1}}};

/// What the name of a function stands for inside that function.
constexpr Slot recursive = -1;

class Parser {
 public:
  Parser(std::string_view text, std::string_view file, Budget& budget) : scanner_{text, file}, budget_{budget} {}

  Program run() && {
    if (scanner_.accept("#[version")) {
      scanner_.skip_item();
      scanner_.expect("]");
    }
    const Position start = scanner_.position();
    Function& entry = program_.entry;
    entry.result = at_definition() ? parse_definitions() : parse_body();
    if (const auto function = functions_.find(entry.result); function != functions_.end())
      call_from_entry(program_.functions[function->second], start);

    program_.metadata_position = scanner_.position();
    if (scanner_.accept("#[metadata]"))
      program_.metadata = scanner_.rest();
    else if (!scanner_.rest().empty())
      throw scanner_.unexpected("the end of the program");
    return std::move(program_);
  }

 private:
  bool at_definition() const { return scanner_.at("def") || scanner_.at("type"); }

  Slot parse_definitions() {
    const Position start = scanner_.position();
    while (at_definition()) {
      if (scanner_.accept("type")) {
        skip_type_definition();
        continue;
      }
      scanner_.expect("def");
      const Position position = scanner_.position();
      const std::string_view name = scanner_.take_name('@');
      if (!program_.globals.emplace(name, parse_function()).second)
        throw ModelError{to_string(position), "@{} is defined twice", name};
    }
    const auto main = program_.globals.find("main");
    if (main == program_.globals.end()) throw ModelError{to_string(start), "the module has no @main"};
    return emit_function(start, main->second);
  }

  void skip_type_definition() {
    scanner_.take(scanner_.peek_word().size());
    if (scanner_.accept("[")) skip_list("]");
    scanner_.expect("{");
    skip_list("}");
  }

  void skip_list(std::string_view closer) {
    parse_list(scanner_, closer, [&] { scanner_.skip_item(); });
  }

  /// Where the text is a function, its parameters are the model's inputs too.
  void call_from_entry(const Function& function, const Position& position) {
    Function& entry = program_.entry;
    program_.main_index = &function - program_.functions.data();
    CallFunction call{entry.result};
    for (Parameter parameter : function.parameters) {
      parameter.slot = call.arguments.emplace_back(new_slot());
      entry.parameters.push_back(std::move(parameter));
    }
    entry.result = emit(position, std::move(call));
    entry.result_name = function.result_name;
  }

  /// Parses what follows `fn` or `def @name`, and returns the function's index.
  size_t parse_function() {
    Function function;
    Function* const outer = std::exchange(current_, &function);
    const size_t scope = shadowed_.size();
    scanner_.expect("(");
    parse_list(scanner_, ")", [&] {
      if (at_attribute(scanner_)) {
        scanner_.skip_item();
      } else if (!scanner_.at("->")) {
        const Parameter& parameter = function.parameters.emplace_back(parse_parameter());
        bind(parameter.name, parameter.slot);
      }
      if (scanner_.accept("->")) function.result_name = scanner_.take_name('%');
    });
    if (scanner_.accept("->")) parse_type(scanner_);
    scanner_.expect("{");
    function.result = parse_body();
    scanner_.expect("}");
    name_step(function.result, function.result_name);
    leave_scope(scope);
    current_ = outer;
    program_.functions.push_back(std::move(function));
    return program_.functions.size() - 1;
  }

  Parameter parse_parameter() {
    Parameter parameter{.position = scanner_.position(), .name = scanner_.take_name('%'), .slot = new_slot()};
    if (scanner_.accept("{")) skip_list("}");
    if (scanner_.accept(":")) parameter.type = parse_type(scanner_);
    return parameter;
  }

  Slot parse_body() {
    const size_t scope = shadowed_.size();
    while (true) {
      if (scanner_.accept("free_var")) {
        const Parameter& variable = program_.entry.parameters.emplace_back(parse_parameter());
        names_[variable.name] = variable.slot;
        scanner_.accept(";");
      } else if (scanner_.accept("let") || at_binding()) {
        parse_binding();
      } else {
        break;
      }
    }
    const Slot result = parse_expression();
    leave_scope(scope);
    return result;
  }

  bool at_binding() const {
    if (!scanner_.at("%")) return false;
    Scanner ahead = scanner_;
    ahead.take_name('%');
    return ahead.at("=") && !ahead.at("==");
  }

  void parse_binding() {
    const std::string_view name = parse_parameter().name;
    scanner_.expect("=");
    if (scanner_.at("fn")) bind(name, recursive);
    const Slot value = parse_expression();
    scanner_.expect(";");
    name_step(value, name);
    bind(name, value);
  }

  Slot parse_expression(int looser_than = 0) {
    check_nesting(scanner_, ++depth_);
    Slot left = parse_postfix();
    while (true) {
      const auto* infix = std::ranges::find_if(infixes, [&](const Infix& each) { return scanner_.at(each.token); });
      if (infix == infixes.end() || infix->tightness <= looser_than) break;
      const Position position = scanner_.position();
      scanner_.expect(infix->token);
      const Slot right = parse_expression(infix->tightness);
      left = emit(position, CallOperator{infix->op, {left, right}});
    }
    --depth_;
    return left;
  }

  Slot parse_postfix() {
    const Position position = scanner_.position();
    Slot value = parse_atom();
    while (scanner_.at(".") || scanner_.at("(")) {
      if (scanner_.accept(".")) {
        value = emit(position, GetField{value, scanner_.take_index()});
      } else {
        CallOperator ignored;
        value = emit(position, CallFunction{value, parse_arguments(ignored)});
      }
    }
    return value;
  }

  std::vector<Slot> parse_arguments(CallOperator& call) {
    std::vector<Slot> arguments;
    scanner_.expect("(");
    parse_list(scanner_, ")", [&] {
      if (!at_attribute(scanner_)) {
        arguments.push_back(parse_expression());
        return;
      }
      budget_.spend(sizeof(AttributeMap::value_type));
      parse_attribute(scanner_, call);
    });
    return arguments;
  }

  Slot parse_atom() {
    const Position position = scanner_.position();
    if (scanner_.at("%")) return parse_variable();
    if (scanner_.at("@")) return emit(position, GlobalFunction{scanner_.take_name('@')});
    if (scanner_.accept("fn")) return emit_function(position, parse_function());
    if (scanner_.accept("meta")) return emit(position, parse_meta());
    if (scanner_.accept("(")) return parse_parentheses(position);
    if (scanner_.accept("{")) {
      const Slot result = parse_body();
      scanner_.expect("}");
      return result;
    }
    if (std::optional<Array> literal = parse_literal(scanner_)) return emit(position, Literal{*std::move(literal)});

    CallOperator call{scanner_.peek_word()};
    if (call.op.empty()) throw scanner_.unexpected("an expression");
    for (const std::string_view keyword : {"if", "match", "ref", "ref_read", "ref_write"})
      if (call.op == keyword) throw ModelError{to_string(position), "'{}' is not supported", keyword};
    scanner_.take(call.op.size());
    call.arguments = parse_arguments(call);
    if (!call.boxed.empty()) call.noted_shapes = parse_noted_shapes(scanner_);
    return emit(position, std::move(call));
  }

  /// Takes the longest name that is declared, since a dot may also start a field and a slash a division.
  Slot parse_variable() {
    const std::string_view text = scanner_.peek_name('%');
    for (size_t size = text.size(); size > 0; --size) {
      if (size < text.size() && is_word_char(text[size])) continue;
      const auto found = names_.find(text.substr(0, size));
      if (found == names_.end()) continue;
      if (found->second == recursive) throw ModelError{to_string(scanner_.position()), "recursion is not supported"};
      scanner_.take(1 + size);
      return found->second;
    }
    throw ModelError{to_string(scanner_.position()), "%{} is not declared", text};
  }

  MetaConstant parse_meta() {
    for (const std::string_view token : {"[", "relay.Constant", "]", "["}) scanner_.expect(token);
    const MetaConstant constant{scanner_.take_index()};
    scanner_.expect("]");
    return constant;
  }

  Slot parse_parentheses(const Position& position) {
    MakeTuple tuple;
    bool comma = false;
    parse_list(scanner_, ")", [&] {
      tuple.fields.push_back(parse_expression());
      comma = scanner_.at(",");
    });
    return tuple.fields.size() == 1 && !comma ? tuple.fields[0] : emit(position, std::move(tuple));
  }

  Slot new_slot() {
    budget_.spend(sizeof(Step));
    return program_.slots++;
  }

  Slot emit(const Position& position, Action action) {
    return current_->steps.emplace_back(Step{position, std::move(action), new_slot()}).result;
  }

  Slot emit_function(const Position& position, size_t index) {
    const Slot slot = emit(position, InnerFunction{index});
    functions_[slot] = index;
    return slot;
  }

  void name_step(Slot slot, std::string_view name) {
    if (!name.empty() && !current_->steps.empty() && current_->steps.back().result == slot)
      current_->steps.back().name = name;
  }

  void bind(std::string_view name, Slot slot) {
    const auto [place, added] = names_.emplace(name, slot);
    shadowed_.emplace_back(name, added ? std::nullopt : std::optional{std::exchange(place->second, slot)});
  }

  void leave_scope(size_t scope) {
    for (; shadowed_.size() > scope; shadowed_.pop_back()) {
      const auto& [name, earlier] = shadowed_.back();
      if (earlier)
        names_[name] = *earlier;
      else
        names_.erase(name);
    }
  }

  Scanner scanner_;
  Budget& budget_;
  Program program_;
  Function* current_ = &program_.entry;
  int depth_ = 0;
  std::map<std::string_view, Slot> names_;
  /// For each binding in scope, what its name stood for before.
  std::vector<std::pair<std::string_view, std::optional<Slot>>> shadowed_;
  /// The slots that hold a `fn` expression, with its index.
  std::map<Slot, size_t> functions_;
};

}  // namespace

Program parse(std::string_view text, std::string_view file, Budget& budget) { return Parser{text, file, budget}.run(); }

}  // namespace convmill::importer::relay
