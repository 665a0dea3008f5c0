#include "targets/cpu/isa.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "support/error.h"
#include "targets/cpu/meanings.h"

namespace convmill::cpu {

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
  for (const VectorOp& op : operations_of(isa)) {
    std::optional<Text> text = spell(isa, op);
    if (!text) continue;
    ir::Instruction& instruction = isa.instructions.emplace_back(meaning_of(isa, op));
    instruction.text = std::move(text->code);
    instruction.helpers = std::move(text->helpers);
    instruction.mnemonic = std::move(text->mnemonic);
  }
  return isa;
}

}  // namespace convmill::cpu
