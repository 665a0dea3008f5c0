#include "import/relay/literals.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "import/common/refusal.h"

namespace convmill::importer::relay {
namespace {

/// A literal before it is rounded to its type, so that attributes keep every digit.
struct Number {
  DType dtype = DType::int32;
  int64_t integer = 0;
  double real = 0;
};

/// The type that a suffix such as "f16" or "i64" asks for.
std::optional<DType> suffix_type(std::string_view suffix) {
  const std::string_view family = suffix[0] == 'f'   ? "float"
                                  : suffix[0] == 'i' ? "int"
                                  : suffix[0] == 'u' ? "uint"
                                                     : "?";
  return dtype_named(fmt::format("{}{}", family, suffix.size() == 1 ? "32" : suffix.substr(1)));
}

Number parse_magnitude(Scanner& scanner, int sign) {
  const char *const begin = scanner.rest().data(), *const limit = begin + scanner.rest().size();
  Number number;
  const auto [real_end, real_failure] = std::from_chars(begin, limit, number.real);
  const auto [integer_end, integer_failure] = std::from_chars(begin, limit, number.integer);
  const bool whole = integer_failure == std::errc{} && integer_end == real_end;
  const std::string_view suffix{real_end, std::find_if_not(real_end, limit, is_word_char)};
  number.real *= sign;
  number.integer *= sign;

  const DType plain = integer_end != real_end                  ? DType::float32
                      : std::in_range<int32_t>(number.integer) ? DType::int32
                                                               : DType::int64;
  const std::optional<DType> dtype = suffix.empty() ? plain : suffix_type(suffix);
  if (real_failure != std::errc{} || !dtype ||
      (!is_float(*dtype) && (!whole || wrap_to(*dtype, number.integer) != number.integer)))
    throw scanner.unexpected("a number that fits its type");
  number.dtype = *dtype;
  scanner.take(real_end - begin + suffix.size());
  return number;
}

std::optional<Number> parse_number(Scanner& scanner) {
  if (scanner.accept("True")) return Number{DType::boolean, 1, 1};
  if (scanner.accept("False")) return Number{DType::boolean};
  const bool has_sign = scanner.at("-");
  int sign = 1;
  while (scanner.accept("-")) sign = -sign;
  if (is_digit(scanner.peek()) || scanner.peek_word().starts_with("inff")) return parse_magnitude(scanner, sign);
  if (has_sign) throw scanner.unexpected("a number");
  return std::nullopt;
}

/// Appends the integers of a list and of the lists in it. Returns false if it holds anything else.
bool parse_integers(Scanner& scanner, std::vector<int64_t>& integers, int depth) {
  check_nesting(scanner, depth);
  if (scanner.accept("[")) {
    bool all = true;
    parse_list(scanner, "]", [&] { all = parse_integers(scanner, integers, depth + 1) && all; });
    return all;
  }
  const std::optional<Number> number = parse_number(scanner);
  if (!number) scanner.skip_item();
  if (!number || is_float(number->dtype)) return false;
  integers.push_back(number->integer);
  return true;
}

Attribute parse_value(Scanner& scanner) {
  if (scanner.at("\"")) return std::string{scanner.take_string()};
  if (const std::optional<Number> number = parse_number(scanner))
    return is_float(number->dtype) ? Attribute{number->real} : Attribute{number->integer};
  std::vector<int64_t> integers;
  return parse_integers(scanner, integers, 0) ? Attribute{integers} : Attribute{};
}

bool at_boxed_integer(Scanner scanner) {
  scanner.accept("[");
  return scanner.accept("meta") && scanner.accept("[") && scanner.at("runtime.BoxInt");
}

BoxedAttribute parse_boxed(Scanner& scanner, std::string_view name) {
  BoxedAttribute boxed{.name = name, .is_list = scanner.accept("[")};
  const auto parse_one = [&] {
    for (const std::string_view token : {"meta", "[", "runtime.BoxInt", "]", "["}) scanner.expect(token);
    boxed.indices.push_back(scanner.take_index());
    scanner.expect("]");
  };
  if (boxed.is_list)
    parse_list(scanner, "]", parse_one);
  else
    parse_one();
  return boxed;
}

int64_t parse_extent(Scanner& scanner) {
  if (scanner.at("?") || scanner.at("meta")) {
    scanner.skip_item();
    return dynamic_extent;
  }
  const Scanner start = scanner;
  const std::optional<Number> number = parse_number(scanner);
  if (!number || is_float(number->dtype) || number->integer < 0) throw start.unexpected("an extent or '?'");
  return number->integer;
}

std::string_view parse_word(Scanner& scanner, std::string_view expected) {
  if (scanner.peek_word().empty()) throw scanner.unexpected(expected);
  return scanner.take(scanner.peek_word().size());
}

}  // namespace

void check_nesting(const Scanner& scanner, int depth) {
  if (depth > max_nesting)
    throw ModelError{to_string(scanner.position()), "the nesting is over the limit of {} levels", max_nesting};
}

std::optional<Array> parse_literal(Scanner& scanner) {
  const std::optional<Number> number = parse_number(scanner);
  if (!number) return std::nullopt;
  Array scalar{number->dtype, {}};
  if (is_float(number->dtype))
    scalar.set_real(0, number->real);
  else
    scalar.set_integer(0, number->integer);
  return scalar;
}

bool at_attribute(Scanner scanner) {
  return !scanner.take(scanner.peek_word().size()).empty() && scanner.at("=") && !scanner.at("==");
}

void parse_attribute(Scanner& scanner, CallOperator& call) {
  const Position position = scanner.position();
  const std::string_view name = parse_word(scanner, "an attribute");
  scanner.expect("=");
  if (scanner.accept("None") || scanner.accept("nullptr")) return;
  const bool is_boxed = at_boxed_integer(scanner);
  if (is_boxed) call.boxed.push_back(parse_boxed(scanner, name));
  if (!call.attributes.emplace(name, is_boxed ? Attribute{} : parse_value(scanner)).second)
    throw ModelError{to_string(position), "the attribute {} is given twice", quote(name)};
}

std::vector<Shape> parse_noted_shapes(const Scanner& scanner) {
  constexpr std::string_view start = " /* ty=(";
  std::vector<Shape> shapes;
  if (!scanner.skipped().starts_with(start)) return shapes;
  try {
    Scanner comment{scanner.skipped().substr(start.size()), ""};
    parse_list(comment, ")", [&] { shapes.push_back(parse_type(comment).shape.value_or(Shape{})); });
  } catch (const ModelError&) {
    shapes.clear();  // A comment may say anything.
  }
  return shapes;
}

Type parse_type(Scanner& scanner, int depth) {
  check_nesting(scanner, depth);
  if (scanner.accept("_")) return {};
  const bool function = scanner.accept("fn");
  if (scanner.accept("(")) {
    parse_list(scanner, ")", [&] { parse_type(scanner, depth + 1); });
    if (!function) return {.dtype = "tuple"};
    scanner.expect("->");
    parse_type(scanner, depth + 1);
    return {.dtype = "function"};
  }
  if (!scanner.accept("Tensor")) return {Shape{}, parse_word(scanner, "a type")};
  scanner.expect("[");
  scanner.expect("(");
  Shape shape;
  parse_list(scanner, ")", [&] { shape.push_back(parse_extent(scanner)); });
  scanner.expect(",");
  const std::string_view dtype = parse_word(scanner, "an element type");
  scanner.expect("]");
  return {shape, dtype};
}

}  // namespace convmill::importer::relay
