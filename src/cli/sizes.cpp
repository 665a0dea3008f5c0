#include "cli/sizes.h"

#include <fmt/core.h>

#include <string_view>

#include "cli/table.h"

namespace convmill {
namespace {

std::string size_line(std::string_view name, int64_t bytes, bool is_bound = false, std::string_view remark = "") {
  return fmt::format("{:<11}{}{} bytes{}\n", name, is_bound ? "at most " : "", with_commas(bytes), remark);
}

std::string ram_lines(const Program& program) {
  int64_t inputs = 0, outputs = 0, total = program.arena_bytes + program.stack_bytes.value_or(0);
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const ProgramPort& port = program.ports[k];
    (k < program.input_count ? inputs : outputs) += port.type.bytes();
    if (!port.offset) total += port.type.bytes();
  }
  const std::string_view place = program.ports.back().offset ? ", in the arena" : "";
  return size_line("RAM", total, false, program.stack_bytes || program.dialect.is_cuda ? "" : ", and a small stack") +
         size_line("  arena", program.arena_bytes) +
         (program.stack_bytes ? size_line("  stack", *program.stack_bytes, true) : "") +
         size_line("  inputs", inputs, false, place) + size_line("  outputs", outputs, false, place);
}

std::string flash_lines(const Compilation& compilation) {
  const Program& program = compilation.program;
  const int64_t weights = program.weight_bytes();
  if (program.dialect.is_cuda) return size_line("weights", weights);
  const FlashSize flash = compilation.flash ? *compilation.flash : flash_bound(program, *compilation.target);
  return size_line("flash", flash.bytes, !flash.compiler, flash.compiler ? ", measured with " + *flash.compiler : "") +
         size_line("  weights", weights) + size_line("  code", flash.bytes - weights, !flash.compiler);
}

}  // namespace

std::string size_summary(const Compilation& compilation) {
  return ram_lines(compilation.program) + flash_lines(compilation);
}

}  // namespace convmill
