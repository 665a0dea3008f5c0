#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "cuda/numbers.h"

/// PTX as it is written. Every view points into the text, which must outlive it.
namespace cudasim {

enum class Space : uint8_t { generic, global, shared, cluster, local, param, reg };

struct Operand {
  enum class Form : uint8_t {
    name,     ///< `name`, and `value` if something is added to it
    integer,  ///< `value`
    f32,      ///< the bits in `value`
    f64,
    list,     ///< `{a, b}`, `(a, b)` or `a|b`
    address,  ///< `[a]` or `[a, {b, c}]`
    // A kernel's linker replaces each name by an integer or by one of these.
    reg,      ///< register number `index`
    shared,   ///< the address of shared variable number `index`
    special,  ///< such as `%tid.x`
  };
  Form form = Form::name;
  bool is_negated = false;
  /// Where the variable lies whose address this is.
  Space space = Space::generic;
  int index = 0;
  std::string_view name;
  int64_t value = 0;
  std::vector<Operand> parts;
};

struct Variable {
  std::string_view name;
  Space space = Space::reg;
  Type type;
  int64_t bytes = 0, alignment = 1;
  /// `%r<5>` declares `%r0` to `%r4`.
  bool is_numbered = false, is_extern = false;
  std::vector<Operand> initial;
};

struct Statement {
  enum class Form : uint8_t { instruction, label, declaration, open, close };
  Form form = Form::instruction;
  int line = 0;
  std::string_view text;
  /// The opcode and its modifiers, or the label.
  std::vector<std::string_view> words;
  /// Empty, or the predicate.
  std::vector<Operand> guard;
  std::vector<Operand> operands;
  std::vector<Variable> variables;
};

struct Function {
  bool is_entry = false;
  std::vector<Variable> results, parameters;
  /// Such as "maxntid", with their numbers.
  std::map<std::string_view, std::vector<int64_t>> directives;
  std::vector<Statement> body;
};

struct Ptx {
  /// Such as "sm_90a".
  std::string_view target;
  std::vector<Variable> variables;
  std::map<std::string_view, Function> functions;
};

/// Throws Fault.
Ptx parse_ptx(std::string_view source);

}  // namespace cudasim
