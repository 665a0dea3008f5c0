#include "driver/arm64_meter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "driver/c_compiler.h"
#include "driver/cross.h"
#include "driver/harness.h"
#include "support/lists.h"

namespace convmill {
namespace {

/// The marks are those that sim/meter/arm64/plugin.c describes.
constexpr std::string_view metered_main = R"(
long syscall(long number, ...);
static void mark(int layer) { syscall(173, (long)layer); }

int main(void) {
  in = fopen("in.bin", "rb");
  if (!in) { perror("in.bin"); return 1; }
  arena = junk(@ARENA_SIZE);
  start();
  hook = mark;
  mark(-1);
  run();
  mark(-2);
  return 0;
}
)";

/// So many instructions at the start of a window only fill the pipeline.
constexpr size_t warm_up = 150;

using Samples = std::vector<std::vector<uint32_t>>;

class PipelineModel {
 public:
  PipelineModel(const CrossTools& tools, std::filesystem::path folder) : tools_{tools}, folder_{std::move(folder)} {}

  /// The cycles that each sequence of instructions takes from an empty pipeline.
  std::vector<int64_t> cycles_of(const Samples& sequences) const {
    if (sequences.empty()) return {};
    const std::map<uint32_t, std::string> texts = disassemble(sequences);
    std::string source;
    for (const std::vector<uint32_t>& sequence : sequences) {
      source += "# LLVM-MCA-BEGIN\n";
      for (const uint32_t word : sequence) source += texts.at(word) + '\n';
      source += "# LLVM-MCA-END\n";
    }
    std::vector<int64_t> cycles;
    std::istringstream summary{llvm(
        "llvm-mca-19",
        {"-mtriple=aarch64", "-mcpu=" + tools_.modelled_core.value(), "-iterations=1", "-all-views=0", "-summary-view"},
        source)};
    for (std::string word; summary >> word;)
      if (word == "Cycles:") summary >> cycles.emplace_back();
    return cycles;
  }

 private:
  std::string llvm(const std::string& tool, const std::vector<std::string>& flags, const std::string& input) const {
    write_file(folder_ / "llvm.in", input);
    run_cross_tool(tools_, concatenated<std::string>({{tool, "llvm.in", "-o", "llvm.out"}, flags}), folder_);
    return read_file(folder_ / "llvm.out");
  }

  /// llvm-mca charges 100 cycles for a call, and knows nothing of the system's instructions.
  static std::string modelled(std::string text) {
    if (text.starts_with("bl\t") || text.starts_with("blr\t")) return text.erase(1, 1);
    for (const std::string_view stem :
         {"bti", "paci", "auti", "svc", "hint", "ldapr", "ldadd", "cas", "swp", "mrs", "dc\t"})
      if (text.starts_with(stem)) return "nop";
    return text;
  }

  std::map<uint32_t, std::string> disassemble(const Samples& sequences) const {
    std::map<uint32_t, std::string> texts;
    for (const std::vector<uint32_t>& sequence : sequences)
      for (const uint32_t word : sequence) texts[word];
    std::string bytes;
    for (const auto& [word, text] : texts)
      bytes += fmt::format("{} {} {} {}\n", word & 255, word >> 8 & 255, word >> 16 & 255, word >> 24);
    std::istringstream listing{
        llvm("llvm-mc-19", {"--disassemble", "-triple=aarch64", "-mattr=+v8.6a,+fp16fml"}, bytes)};
    auto next = texts.begin();
    for (std::string line; next != texts.end() && std::getline(listing >> std::ws, line);)
      if (!line.starts_with('.') && !line.starts_with("//")) next++->second = modelled(line.substr(0, line.find("//")));
    return texts;
  }

  const CrossTools& tools_;
  std::filesystem::path folder_;
};

std::vector<meter::Cost> costs_in(const std::string& counts, const PipelineModel& model) {
  std::vector<meter::Cost> costs;
  Samples sequences;
  // For each sequence: its layer, and 1 for a window or -1 for the start of one.
  std::vector<std::pair<size_t, int64_t>> owners;
  std::istringstream lines{counts};
  for (std::string line; std::getline(lines >> std::ws, line);) {
    std::istringstream fields{line.substr(1)};
    if (line[0] == 'L') {
      fields >> costs.emplace_back().instructions;
      continue;
    }
    std::vector<uint32_t> window;
    for (uint32_t word = 0; fields >> std::hex >> word;) window.push_back(word);
    if (window.size() > 2 * warm_up) {
      sequences.emplace_back(window.begin(), window.begin() + warm_up);
      owners.emplace_back(costs.size() - 1, -1);
    }
    sequences.push_back(std::move(window));
    owners.emplace_back(costs.size() - 1, 1);
  }
  std::vector<int64_t> sampled(costs.size());
  const std::vector<int64_t> cycles = model.cycles_of(sequences);
  for (size_t k = 0; k < sequences.size(); ++k) {
    const auto [layer, sign] = owners[k];
    sampled[layer] += sign * std::ssize(sequences[k]);
    costs[layer].cycles += sign * cycles.at(k);
  }
  for (size_t k = 0; k < costs.size(); ++k)
    costs[k].cycles = costs[k].cycles * costs[k].instructions / std::max<int64_t>(sampled[k], 1);
  return costs;
}

}  // namespace

std::vector<meter::Cost> meter_arm64(const Program& program, CrossTools tools, const std::vector<Array>& inputs) {
  static const std::vector<OutputFile> plugin{
#include "embedded/meter/arm64.inc"
  };
  tools.packages += " llvm-19";
  const TemporaryFolder folder;
  cross_compile(tools, program, harness_source(program, metered_main), folder.path());
  write_files(folder.path() / "meter", plugin);
  build_qemu_plugin(run_cross_tool(tools, {tools.launcher[0], "--version"}, folder.path()),
                    {fmt::format("-DLAYER_COUNT={}", program.steps.size()), "meter/plugin.c"}, folder.path());
  std::string bytes;
  for (const Array& input : inputs) bytes += input.bytes();
  write_file(folder.path() / "in.bin", bytes);
  run_cross_tool(
      tools,
      concatenated<std::string>({tools.launcher, {"-E", "OMP_THREAD_LIMIT=1", "-plugin", "./plugin.so", "harness"}}),
      folder.path());
  return costs_in(read_file(folder.path() / "counts"), {tools, folder.path()});
}

}  // namespace convmill
