#include "emit/turns.h"

#include <fmt/core.h>

#include "emit/c_kernel.h"
#include "emit/source.h"
#include "ir/instruction.h"
#include "ir/walk.h"

namespace convmill {
namespace {

void give_texts(ir::Block& block, const std::map<std::string, std::string>& texts) {
  for (ir::Stmt& stmt : block) {
    for (ir::Block* inner : blocks_of(stmt)) give_texts(*inner, texts);
    auto* call = stmt.as<ir::Call>();
    if (call == nullptr || !texts.contains(call->instruction->name)) continue;
    *call = ir::call_of({.operands = call->instruction->operands, .text = texts.at(call->instruction->name)},
                        call->arguments);
  }
}

}  // namespace

std::string c_turns(const Program& program, const Turns& turns, std::span<const std::string> calls, Prelude& prelude) {
  std::map<std::string, std::string> texts;
  for (size_t k = 0; k < calls.size(); ++k) {
    const Step& step = program.steps[turns.first + k];
    texts[step.kernel.name] = fmt::format("{} @AFTER_BAND({}, $out, {});", calls[k], turns.first + k,
                                          step.scattered ? 0 : step.result.bytes() / step.pace.value().count);
  }
  ir::Block body = turns.loop.body;
  give_texts(body, texts);

  const std::set<std::string> written = written_buffers(body);
  std::string pointers;
  for (size_t k = 0; k < turns.arguments.size(); ++k) {
    const ir::BufferInfo& buffer = *turns.loop.parameters[k];
    const bool is_const = !written.contains(buffer.name) && std::holds_alternative<InPort>(turns.arguments[k]);
    if (touches(body, buffer.name))
      pointers += fmt::format("    {}{} *const {} = {};\n", is_const ? "const " : "", c_type(buffer.dtype), buffer.name,
                              c_pointer(program, turns.arguments[k], buffer.dtype));
  }
  std::string text = c_block(body, prelude);
  return text.insert(text.find('\n') + 1, pointers);
}

}  // namespace convmill
