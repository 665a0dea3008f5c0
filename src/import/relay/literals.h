#pragma once

#include <optional>

#include "import/relay/program.h"

/// The parts of the grammar that hold no expressions. Each function throws ModelError at the text's fault.
namespace convmill::importer::relay {

/// Calls `item` for each item of a list, up to and past `closer`. A comma may follow the last.
template <class Item>
void parse_list(Scanner& scanner, std::string_view closer, const Item& item) {
  while (!scanner.accept(closer)) {
    item();
    if (!scanner.accept(",") && !scanner.at(closer)) throw scanner.unexpected(fmt::format("',' or '{}'", closer));
  }
}

/// Throws at the scanner's position if `depth` is over the limit on nesting.
void check_nesting(const Scanner& scanner, int depth);

/// A number or a truth value, as a scalar, if one comes next.
std::optional<Array> parse_literal(Scanner& scanner);

/// Whether `name=` comes next.
bool at_attribute(Scanner scanner);
/// Adds `name=value` to the call, unless the value is None. Lists within lists are flattened.
void parse_attribute(Scanner& scanner, CallOperator& call);

/// The shapes in the comment `/* ty=(Tensor[...], ...) */`, if the scanner has just passed one.
std::vector<Shape> parse_noted_shapes(const Scanner& scanner);

Type parse_type(Scanner& scanner, int depth = 0);

}  // namespace convmill::importer::relay
