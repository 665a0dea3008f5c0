#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "import/common/attributes.h"
#include "import/common/inputs.h"
#include "import/relay/scanner.h"

/// Relay text, parsed: names are resolved to slots, and each function's expressions are flattened into steps.
namespace convmill::importer::relay {

/// The place of one parameter or one step's result. No two in a program have the same.
using Slot = int;

struct Literal {
  Array value;
};
/// `meta[relay.Constant][index]`.
struct MetaConstant {
  int64_t index = 0;
};
struct MakeTuple {
  std::vector<Slot> fields;
};
struct GetField {
  Slot tuple = 0;
  int64_t index = 0;
};
/// A `fn` expression: an index into the program's functions.
struct InnerFunction {
  size_t index = 0;
};
/// `@name`.
struct GlobalFunction {
  std::string_view name;
};
struct CallFunction {
  Slot callee = 0;
  std::vector<Slot> arguments;
};
/// An attribute whose integer, or list of them, lies in the metadata, as `meta[runtime.BoxInt][index]`.
struct BoxedAttribute {
  std::string_view name;
  std::vector<int64_t> indices;
  bool is_list = false;
};
struct CallOperator {
  std::string_view op;
  std::vector<Slot> arguments;
  AttributeMap attributes;
  std::vector<BoxedAttribute> boxed;
  /// If there are any of those: the shapes of the result's fields, where a `/* ty=(...) */` comment gives them.
  std::vector<Shape> noted_shapes;
};
using Action =
    std::variant<Literal, MetaConstant, MakeTuple, GetField, InnerFunction, GlobalFunction, CallFunction, CallOperator>;

struct Step {
  Position position;
  Action action;
  Slot result = 0;
  /// The variable that the text binds the result to, if any.
  std::string_view name;
};

/// What an annotation says. For a type other than a tensor's, `dtype` is a word such as "tuple".
struct Type {
  std::optional<Shape> shape;
  std::string_view dtype;
};

struct Parameter {
  Position position;
  std::string_view name;
  Type type;
  Slot slot = 0;
};

struct Function {
  std::vector<Parameter> parameters;
  std::vector<Step> steps;
  Slot result = 0;
  /// From the older spelling, `fn (%x -> %name)`.
  std::string_view result_name;
};

/// Its views point into the text.
struct Program {
  /// The whole text as a function of its free variables, followed by the parameters of the function that it stands for.
  Function entry;
  std::vector<Function> functions;
  /// If the entry only calls a function, that one's index.
  std::optional<size_t> main_index;
  /// For each `def`, an index into `functions`.
  std::map<std::string_view, size_t> globals;
  Slot slots = 0;
  /// The JSON after `#[metadata]`; empty if there is none.
  std::string_view metadata;
  Position metadata_position;

  const Function& main() const { return main_index ? functions[*main_index] : entry; }
};

}  // namespace convmill::importer::relay
