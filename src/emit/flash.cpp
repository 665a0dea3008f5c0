#include "emit/flash.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string_view>
#include <vector>

#include "emit/c_kernel.h"

namespace convmill {
namespace {

/// What each inline function adds where it is called, by its name and opening parenthesis.
using InlineSizes = std::map<std::string, int64_t, std::less<>>;

int64_t operations_in_line(std::string_view line, const InlineSizes& inlined) {
  constexpr std::string_view marks = "+-*/%<>?&|^[;";
  int64_t count = std::ranges::count_if(line, [&](char c) { return marks.find(c) != std::string_view::npos; });
  for (size_t at = 0; (at = line.find('@', at)) != std::string_view::npos; ++at) {
    const auto callee = inlined.find(line.substr(at, line.find('(', at) + 1 - at));
    count += callee != inlined.end() ? callee->second : 0;
  }
  return count;
}

/// The statements between two braces.
struct BracedCode {
  /// Set for a loop: its number of passes, or 0 if that is no constant.
  std::optional<int64_t> passes;
  int64_t operations = 0;
  bool holds_loop = false;

  /// A short loop may be unrolled whole, and an innermost one in part.
  void add(const BracedCode& inner, const CodeSizes& sizes) {
    constexpr int64_t per_loop = 8;
    const int64_t body = inner.operations, whole = inner.passes.value_or(1) * body;
    const bool may_vanish = !inner.passes || (whole > 0 && whole <= sizes.loop_growth);
    const int64_t rolled = inner.holds_loop ? body : std::min(body * sizes.loop_copies, body + sizes.loop_growth);
    operations += inner.passes ? std::max(may_vanish ? whole : 0, rolled + per_loop) : body;
    holds_loop = holds_loop || inner.holds_loop || !may_vanish;
  }
};

/// Of the C in a function's text, once the compiler has inlined and unrolled what it may.
int64_t operations_in(const std::string& text, const InlineSizes& inlined, const CodeSizes& sizes) {
  std::vector<BracedCode> open(1);
  std::istringstream lines{text};
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (line.starts_with('"')) continue;
    if (line.starts_with('}') && open.size() > 1) {
      open[open.size() - 2].add(open.back(), sizes);
      open.pop_back();
    }
    if (line.starts_with("for (") && line.ends_with('{')) {
      const size_t limit = line.find(" < ");
      open.push_back({limit != std::string::npos ? std::strtoll(&line[limit + 3], nullptr, 10) : 0});
      continue;
    }
    open.back().operations += operations_in_line(line, inlined);
    if (line.ends_with('{')) open.emplace_back();
  }
  int64_t count = 0;
  for (const BracedCode& code : open) count += code.operations;
  return count;
}

int64_t assembly_bytes(const std::string& text, const CodeSizes& sizes) {
  int64_t bytes = 0;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines >> std::ws, line);) {
    const bool is_label = line.find(":\\n") != std::string::npos;
    if (line.starts_with('"') && !is_label) bytes += line.starts_with("\"bl ") ? 4 : sizes.assembly_line;
  }
  return bytes;
}

/// Routines that code may call if it has one of the words. The sizes cover newlib and libgcc for a core with no FPU.
struct Routines {
  std::string_view name;
  int64_t bytes;
  std::array<std::string_view, 3> words;
};
constexpr int64_t double_bytes = 8600;
constexpr std::array<Routines, 13> library_routines{{{"memory and int32", 1600, {";"}},
                                                     {"int64", 900, {"int64_t", "INT64_C"}},
                                                     {"float", 4200, {"float"}},
                                                     {"double", double_bytes, {"double"}},
                                                     {"rounding", 1000, {"rintf(", "roundf(", "floorf("}},
                                                     {"expf", 2600, {"expf(", "erff("}},
                                                     {"logf", 2600, {"logf(", "log1pf("}},
                                                     {"powf", 4600, {"powf("}},
                                                     {"sqrtf", 1800, {"sqrtf("}},
                                                     {"tanhf", 2800, {"tanhf(", "expm1f("}},
                                                     {"erff", 2600, {"erff("}},
                                                     {"atanf", 1600, {"atanf("}},
                                                     {"sinf", 5200, {"sinf(", "cosf("}}}};

}  // namespace

FlashBound::Parts FlashBound::parts_of(const ir::Kernel& kernel) const {
  constexpr int64_t per_function = 48;
  Prelude prelude;
  prelude.add(c_kernel(kernel, 1, prelude));
  Parts parts;
  InlineSizes inlined;
  for (const std::string& text : prelude.helpers) {
    const int64_t operations = operations_in(text, inlined, sizes_), assembly = assembly_bytes(text, sizes_);
    const size_t open = text.find('(', text.find('@')), name = text.rfind('@', open);
    if (name != std::string::npos && std::min(text.find("static inline"), text.find("@INLINE")) < name)
      inlined[text.substr(name, open + 1 - name)] = operations;
    parts[text] = assembly > 0 ? assembly : per_function + operations * sizes_.operation;
    const auto occurs = [&](std::string_view word) { return !word.empty() && text.find(word) != std::string::npos; };
    for (const Routines& routines : library_routines)
      if (sizes_.links_library && std::ranges::any_of(routines.words, occurs))
        parts.emplace(routines.name, routines.bytes);
  }
  const auto is_int64 = [](const ir::Buffer& buffer) { return buffer->dtype == DType::int64; };
  // libgcc converts between float and int64 by way of double.
  if (parts.contains("float") && std::ranges::any_of(kernel.parameters, is_int64))
    parts.emplace("double", double_bytes);
  return parts;
}

int64_t FlashBound::of(std::span<const ir::Kernel* const> kernels, int64_t in_bands) {
  constexpr int64_t per_program = 256, per_call = 16, per_argument = 12, per_band = 64;
  int64_t constants = 0, code = per_program + in_bands * per_band * sizes_.operation;
  std::map<std::string_view, int64_t> distinct;
  for (const ir::Kernel* kernel : kernels) {
    code += per_call + per_argument * std::ssize(kernel->parameters);
    for (const ir::Buffer& parameter : kernel->parameters)  // written as a string, a constant has one more byte
      if (parameter->data) constants += round_up(parameter->bytes() + 1, sizes_.constant_alignment);
    if (is_cuda_) continue;
    const auto [entry, is_new] = parts_.try_emplace(kernel);
    if (is_new) entry->second = parts_of(*kernel);
    distinct.insert(entry->second.begin(), entry->second.end());
  }
  for (const auto& [text, size] : distinct) code += size;
  return constants + (is_cuda_ ? 0 : code);
}

int64_t FlashBound::of(const Program& program) {
  std::vector<const ir::Kernel*> kernels;
  for (const Step& step : program.steps) kernels.push_back(&step.kernel);
  return of(kernels, std::ranges::count_if(program.steps, [](const Step& step) { return step.pace.has_value(); }));
}

}  // namespace convmill
