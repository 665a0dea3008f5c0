#include "emit/control.h"

#include <ranges>
#include <sstream>
#include <string_view>
#include <vector>

#include "emit/source.h"
#include "emit/weights.h"

namespace convmill {

std::string within_loops(const Program& program, size_t step, const std::string& statements) {
  std::string text, closing, indent;
  for (const graph::LayerLoop& loop : std::views::reverse(program.loops)) {
    if (step < loop.first || step > loop.last) continue;
    if (step == loop.first)
      text += fmt::format("{0}  for (int step{1} = 0; step{1} < {2}; ++step{1}) {{\n", indent, indent.size() / 2,
                          loop.steps);
    if (step == loop.last) closing.insert(0, indent + "  }\n");
    indent += "  ";
  }
  std::istringstream lines{statements};
  for (std::string line; std::getline(lines, line);) text += indent + line + '\n';
  return text + closing;
}

std::string guarded(const Program& program, const Step& step, const std::string& call) {
  std::vector<std::string> tests;
  tests.reserve(step.guards.size());
  for (const auto& [place, value] : step.guards)
    tests.push_back((value ? "*" : "!*") + c_pointer(program, place, DType::boolean));
  return tests.empty() ? call : fmt::format("if ({}) {}", fmt::join(tests, " && "), call);
}

std::string reset_function(const Program& program, Prelude& prelude) {
  if (program.state_bytes == 0) return "";
  const bool is_cuda = program.dialect.is_cuda;
  std::ostringstream text;
  text << "\nvoid @reset(void *state) {\n";
  for (const auto& [offset, initial] : program.initial_state) {
    const std::string_view bytes = initial.bytes();
    const std::string place = c_address(program, InState{offset});
    if (bytes.find_first_not_of(bytes[0]) == std::string_view::npos) {
      text << fmt::format("  {}({}, {}, {});\n", is_cuda ? "cudaMemset" : "memset", place,
                          static_cast<unsigned char>(bytes[0]), bytes.size());
      continue;
    }
    text << fmt::format("  static const {} at{}[] = {{\n", c_type(initial.dtype()), offset);
    write_numbers(text, initial, prelude);
    text << fmt::format("  }};\n  {}({}, at{}, {}{});\n", is_cuda ? "cudaMemcpy" : "memcpy", place, offset,
                        bytes.size(), is_cuda ? ", cudaMemcpyHostToDevice" : "");
  }
  text << (is_cuda ? "  cudaDeviceSynchronize();\n}\n" : "}\n");
  return text.str();
}

std::string last_run_function(const Program& program) {
  std::string runs;
  for (const Step& step : program.steps) runs += fmt::format("{}, ", step.runs);
  return fmt::format(R"(static inline int is_last_run(int layer, long long *seen) {{
  static const long long runs[] = {{{}1}};
  return ++seen[layer] % runs[layer] == 0;
}}
)",
                     runs);
}

}  // namespace convmill
