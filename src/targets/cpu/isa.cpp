#include "targets/cpu/isa.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include "emit/c_expr.h"
#include "support/error.h"
#include "targets/cpu/meanings.h"

namespace convmill::cpu {
namespace {

/// The C declaration of a parameter that stands for `$word` in the instruction's text.
std::string parameter_for(const ir::Instruction& instruction, const std::string& word, const std::string& name) {
  if (word.find('.') != std::string::npos) return "ptrdiff_t " + name;
  const auto operand = std::ranges::find(instruction.operands, word.substr(0, word.find(':')),
                                         [](const ir::Operand& each) { return each.buffer->name; });
  const ir::BufferInfo& buffer = *operand->buffer;
  const std::string_view type = !buffer.memory.is_register() ? c_type(buffer.dtype)
                                : is_float(buffer.dtype)     ? buffer.memory.float_register
                                                             : buffer.memory.integer_register;
  return fmt::format("{}{} {}{}", operand->role == ir::Role::in ? "const " : "", type,
                     buffer.memory.is_register() || operand->is_scalar() ? "" : "*", name);
}

/// Moves a text that goes over several registers into a function, so that a kernel has one short line for it.
void outline(ir::Instruction& instruction) {
  std::vector<std::string> arguments, parameters;
  std::string body = instruction.text.substr(0, instruction.text.find_last_not_of('\n') + 1);
  for (size_t at = 0; (at = body.find('$', at)) != std::string::npos;) {
    const std::string word =
        body.substr(at + 1, body.find_first_not_of("abcdefghijklmnopqrstuvwxyz.:01", at + 1) - at - 1);
    std::string name = word;
    std::ranges::replace_if(name, [](char c) { return c == '.' || c == ':'; }, '_');
    body.replace(at, word.size() + 1, name);
    if (std::ranges::count(arguments, "$" + word) > 0) continue;
    arguments.push_back("$" + word);
    parameters.push_back(parameter_for(instruction, word, name));
  }
  for (size_t at = 0; (at = body.find('\n', at)) != std::string::npos;) body.insert(++at, "  ");
  const std::string function = "@" + instruction.name.substr(instruction.name.find('.') + 1);
  instruction.helpers.push_back(
      fmt::format("@INLINE void {}({}) {{\n  {}\n}}", function, fmt::join(parameters, ", "), body));
  instruction.text = fmt::format("{}({});", function, fmt::join(arguments, ", "));
}

}  // namespace

int64_t Isa::lanes_for(int64_t values) const {
  return std::clamp(lanes * static_cast<int64_t>(std::bit_floor<uint64_t>(registers / values)), lanes, widest);
}

const Dot& Isa::dot_of(DType data) const {
  for (const Dot& dot : std::views::reverse(dots))
    if (dot.data == data) return dot;
  throw InternalError{"{} has no dot product of {}", name, name_of(data)};
}

const ir::Instruction& Isa::prefetch(DType dtype) const {
  const std::string wanted = meaning_of(*this, {VectorOp::Kind::prefetch, 1, dtype}).name;
  return *std::ranges::find(instructions, wanted, &ir::Instruction::name);
}

Isa with_instructions(Isa isa, const Speller& spell) {
  // The schedules count on every dot in the table. Without its text, their layers would get plain loops.
  std::vector<Dot> unspelt = isa.dots;
  for (const VectorOp& op : operations_of(isa)) {
    std::optional<Text> text = spell(isa, op);
    if (!text) continue;
    std::erase_if(unspelt, [&](const Dot& dot) {
      return op.kind == VectorOp::Kind::dot && dot.data == op.dot.data && dot.span() == op.dot.span();
    });
    ir::Instruction& instruction = isa.instructions.emplace_back(meaning_of(isa, op));
    instruction.text = std::move(text->code);
    instruction.helpers = std::move(text->helpers);
    instruction.mnemonic = std::move(text->mnemonic);
    if (isa.widest > isa.lanes && instruction.text.find('[') != std::string::npos) outline(instruction);
  }
  if (!unspelt.empty())
    throw InternalError{"{} lists a dot of {} {} values, but has no text for it", isa.name, unspelt[0].span(),
                        name_of(unspelt[0].data)};
  return isa;
}

}  // namespace convmill::cpu
