#include "cli/commands.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/accelerator.h"
#include "cli/cuda_counters.h"
#include "cli/labels.h"
#include "cli/load.h"
#include "cli/metering.h"
#include "cli/report.h"
#include "cli/table.h"
#include "driver/host.h"
#include "driver/verify.h"
#include "emit/package.h"
#include "import/npy.h"
#include "import/operators.h"
#include "support/text.h"

namespace convmill {
namespace {

using Row = std::vector<std::string>;

/// Models name layers by long paths, whose ends say the most.
std::string short_name(const std::string& name) {
  constexpr size_t most = 36;
  std::string text = printable(name);
  if (text.size() <= most) return text;
  size_t start = text.size() - (most - 3);
  while (start < text.size() && (text[start] & 0xc0) == 0x80) ++start;  // not inside a UTF-8 character
  return "..." + text.substr(start);
}

/// A row for each layer, under a row of titles.
std::vector<Row> layer_rows(const Program& program) {
  std::vector<Row> rows{{"#", "layer", "operators", "result", "MACs", "instructions"}};
  for (const Step& step : program.steps) {
    rows.push_back({std::to_string(rows.size() - 1), short_name(step.name), step.operators,
                    fmt::format("{} {}", fmt::join(step.result.shape, "x"), name_of(step.result.dtype)),
                    step.macs > 0 ? with_commas(step.macs) : "",
                    step.fallback ? "plain loops" : fmt::format("{}", fmt::join(mnemonics(step.kernel), " "))});
  }
  return rows;
}

std::string summary_of(const Array& output) {
  constexpr int64_t most_shown = 12;
  const int64_t size = output.size();
  int64_t largest = 0;
  std::string values;
  for (int64_t at = 0; at < size; ++at) {
    if (output.real(at) > output.real(largest)) largest = at;
    if (at < most_shown) values += fmt::format(" {:.5g}", output.real(at));
  }
  return fmt::format("{}{}  largest at {}:{}{}", name_of(output.dtype()), to_string(output.shape()), largest, values,
                     size > most_shown ? " ..." : "");
}

std::vector<Array> given_or_random(const Loaded& loaded, uint64_t seed) {
  return loaded.inputs.empty() ? random_inputs(loaded.compilation.optimized, seed) : loaded.inputs;
}

void print_timing(const Program& program, const Timing& timing, const std::string& ran, bool is_emulated,
                  bool as_json) {
  std::vector<Row> rows = layer_rows(program);
  rows[0].insert(rows[0].end(), {"us", "GMAC/s"});
  nlohmann::ordered_json report{{"target", program.target}, {"emulated", is_emulated}, {"seconds", timing.total}};
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    const double seconds = timing.layers[k];
    rows[k + 1].insert(rows[k + 1].end(),
                       {fmt::format("{:.1f}", seconds * 1e6),
                        step.macs > 0 ? fmt::format("{:.1f}", static_cast<double>(step.macs) / seconds / 1e9) : ""});
    report["layers"].push_back({{"name", step.name}, {"macs", step.macs}, {"seconds", seconds}});
  }
  if (as_json)
    fmt::print("{}\n", report.dump(1, ' ', true, nlohmann::json::error_handler_t::replace));
  else
    fmt::print("{}\nran {}\nin all {:.1f} us, the least of many runs\n", format_table(rows, "><<<><>>"), ran,
               timing.total * 1e6);
}

void bench_cuda(const Loaded& loaded, const Request& request) {
  const Program& program = loaded.compilation.program;
  const CudaBuild build{loaded.compilation, {.seed = request.seed}};
  const std::vector<Array> inputs = given_or_random(loaded, request.seed);
  if (!build.is_emulated()) {
    print_timing(program, build.time(inputs, request.seconds), build.description(), false, request.json);
    return;
  }
  build.run(inputs);
  if (request.json)
    print_counters_json(program, build);
  else
    print_counters(layer_rows(program), build);
}

}  // namespace

int compile_command(const Request& request) {
  const Compilation compilation = load(request).compilation;
  const Program& program = compilation.program;
  const Package package = make_package(program);
  // A report that cannot be written then leaves the earlier sources as they were.
  if (const std::filesystem::path report = request.report; !report.empty())
    write_files(std::filesystem::absolute(report).parent_path(),
                {{report.filename().string(), html_report(compilation)}});
  write_files(request.folder, package.files);
  fmt::print("{}\n", format_table(layer_rows(program), "><<<><"));
  for (size_t k = 0; k < program.steps.size() && program.target != "c"; ++k)
    if (const auto& reason = program.steps[k].fallback) fmt::print("layer {} has plain loops: {}\n", k, *reason);
  for (size_t k = 0; k < program.steps.size(); ++k)
    if (const auto& warning = program.steps[k].remarks.warning)
      fmt::print(stderr, "layer {}: warning: {}\n", k, *warning);
  fmt::print("target   {}\narena    {} bytes\n", program.target, with_commas(program.arena_bytes));
  if (program.stack_bytes) fmt::print("stack    at most {} bytes\n", with_commas(*program.stack_bytes));
  fmt::print("weights  {} bytes\nwrote   ", with_commas(program.weight_bytes()));
  for (const OutputFile& file : package.files) fmt::print(" {}", file.name);
  fmt::print(" in {}\n", printable(request.folder));
  return 0;
}

int run_command(const Request& request) {
  const Loaded loaded = load(request);
  const graph::Graph& model = loaded.compilation.imported;
  const auto labels = request.labels.empty() ? std::vector<std::string>{} : read_labels(request.labels, model);
  const auto built = build(loaded.compilation);
  const std::vector<Array> outputs = built->run(loaded.inputs);
  std::vector<OutputFile> files;
  for (const Array& output : outputs) files.emplace_back(fmt::format("output{}.npy", files.size()), to_npy(output));
  write_files(request.folder, files);
  fmt::print("ran {}\n", built->description());
  for (size_t k = 0; k < outputs.size(); ++k) {
    fmt::print("{}  {}\n", files[k].name, summary_of(outputs[k]));
    if (outputs[k].size() == std::ssize(labels))
      fmt::print("{}", top_classes(outputs[k], model.type(model.outputs()[k].value), labels));
  }
  return 0;
}

int verify_command(const Request& request) {
  const Loaded loaded = load(request);
  const auto built = build(loaded.compilation);
  const std::vector<Array> inputs = given_or_random(loaded, request.seed);
  const std::vector<Array> trace = built->trace(inputs);
  const std::optional<std::string> found = first_difference(loaded.compilation, inputs, trace);
  fmt::print("ran {}\n", built->description());
  if (request.options.for_target.requantizes) {
    const Program& program = loaded.compilation.program;
    print_movement(program, layer_rows(program), trace, expected_layers(loaded.compilation, inputs, trace));
  }
  if (found)
    fmt::print("differs from the reference in {}\n", *found);
  else
    fmt::print("every layer ({}) agrees with the reference\n", loaded.compilation.program.steps.size());
  return found ? 1 : 0;
}

int bench_command(const Request& request) {
  const Loaded loaded = load(request);
  const Program& program = loaded.compilation.program;
  if (const Board* board = Board::of(program.target)) {
    const QemuBuild build{program, *board};
    const Metering metering = build.measure(given_or_random(loaded, request.seed));
    if (request.json)
      print_metering_json(program, metering);
    else
      print_metering(program, layer_rows(program), metering, build.description());
    return 0;
  }
  if (!loaded.compilation.target->cuda_architecture.empty()) {
    bench_cuda(loaded, request);
    return 0;
  }
  const HostBuild build{loaded.compilation};
  if (loaded.compilation.target->simulator) {
    const std::vector<AcceleratorCounts> counts = build.count(given_or_random(loaded, request.seed));
    if (request.json)
      print_counts_json(program, counts);
    else
      print_counts(program, layer_rows(program), counts, build.description());
    return 0;
  }
  print_timing(program, build.time(given_or_random(loaded, request.seed), request.seconds), build.description(),
               build.is_emulated(), request.json);
  return 0;
}

int show_command(const Request& request) {
  fmt::print("{}", show(load(request).compilation, request.stage));
  return 0;
}

int operators_command(const Request&) {
  fmt::print("{}", list_operators());
  return 0;
}

int targets_command(const Request&) {
  const bool builds = has_c_compiler();
  const char* on_board = has_board_tools() ? "only emulated, on QEMU" : "source only: no arm-none-eabi-gcc or no QEMU";
  std::vector<Row> rows{{"target", "code for", "on this machine"}};
  for (const Target& target : all_targets())
    rows.push_back({target.name, target.summary,
                    !target.cuda_architecture.empty()   ? cuda_status(target.cuda_architecture)
                    : Board::of(target.name) != nullptr ? on_board
                    : !builds                           ? "source only: no C compiler"
                    : target.runs_here                  ? "builds and runs"
                    : target.simulator                  ? "only simulated"
                                                        : "only emulated"});
  rows.push_back({"native", "this CPU", "means " + target_named("native").name});
  fmt::print("{}", format_table(rows, "<<<"));
  return 0;
}

}  // namespace convmill
