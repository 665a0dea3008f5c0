#include "emit/program.h"

#include <fmt/core.h>

#include <set>

#include "ir/instruction.h"
#include "ir/walk.h"

namespace convmill {

std::string Program::port_name(size_t index) const {
  return index < input_count ? fmt::format("input{}", index) : fmt::format("output{}", index - input_count);
}

int64_t Program::weight_bytes() const {
  int64_t bytes = 0;
  for (const Step& step : steps)
    for (const ir::Buffer& parameter : step.kernel.parameters) bytes += parameter->data ? parameter->bytes() : 0;
  return bytes;
}

std::vector<std::string> mnemonics(const ir::Kernel& kernel) {
  std::set<std::string> found;
  ir::visit_stmts(kernel.body, [&](const ir::Stmt& stmt) {
    const auto* call = stmt.as<ir::Call>();
    if (call != nullptr && !call->instruction->mnemonic.empty()) found.insert(call->instruction->mnemonic);
  });
  return {found.begin(), found.end()};
}

}  // namespace convmill
