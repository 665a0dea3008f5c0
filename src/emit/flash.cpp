#include "emit/flash.h"

#include <algorithm>
#include <sstream>

#include "emit/c_kernel.h"

namespace convmill {
namespace {

/// Each operator, access and statement of C, and each line of assembly, is about one instruction.
int64_t code_bytes(const std::string& text) {
  constexpr int64_t per_function = 32, per_mark = 4;
  constexpr std::string_view marks = "+-*/%<>?&[;";
  int64_t instructions = 0;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const auto is_mark = [&](char c) { return marks.find(c) != std::string_view::npos; };
    instructions += line.starts_with('"') ? 1 : std::ranges::count_if(line, is_mark);
  }
  return per_function + per_mark * instructions;
}

}  // namespace

int64_t FlashModel::estimate(std::span<const ir::Kernel* const> kernels, int64_t in_bands) {
  constexpr int64_t per_call = 16, per_argument = 8, per_band = 128;
  int64_t bytes = in_bands * per_band;
  std::map<std::string_view, int64_t> distinct;
  for (const ir::Kernel* kernel : kernels) {
    bytes += per_call;
    for (const ir::Buffer& parameter : kernel->parameters)
      bytes += per_argument + (parameter->data ? round_up(parameter->bytes(), 4) : 0);
    const auto [entry, is_new] = functions_.try_emplace(kernel);
    if (is_new && !is_cuda_) {
      Prelude prelude;
      prelude.add(c_kernel(*kernel, 1, prelude));
      for (const std::string& text : prelude.helpers) entry->second[text] = code_bytes(text);
    }
    distinct.insert(entry->second.begin(), entry->second.end());
  }
  for (const auto& [text, size] : distinct) bytes += size;
  return bytes;
}

}  // namespace convmill
