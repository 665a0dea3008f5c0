#include "cli/commands.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "cli/labels.h"
#include "cli/load.h"
#include "cli/report.h"
#include "cli/sizes.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "driver/build.h"
#include "driver/verify.h"
#include "driver/verify_stages.h"
#include "emit/package.h"
#include "import/npy.h"
#include "import/operators.h"
#include "support/cache.h"
#include "support/text.h"

namespace convmill {
namespace {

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

/// Whether `run` gives an output this name.
bool is_output_file(const std::filesystem::path& file) {
  const std::string name = file.filename().string();
  constexpr std::string_view stem = "output";
  return name.starts_with(stem) &&
         name == fmt::format("{}{}.npy", stem, std::strtoull(&name[stem.size()], nullptr, 10));
}

/// How far each layer's result lies from the expected one.
void print_movement(const Program& program, const std::vector<Array>& got, const std::vector<Array>& expected) {
  Table table = Table::of_names(program);
  table.add_columns({"meant to be"}, '<');
  table.add_columns({"values moved", "by over 1", "at most"});
  for (size_t k = 0; k < expected.size(); ++k) {
    const int64_t size = expected[k].size();
    double moved = 0, far = 0, most = 0;
    for (int64_t at = 0; at < size; ++at) {
      const double distance = std::abs(got[k].real(at) - expected[k].real(at));
      moved += distance > 0 ? 1 : 0;
      far += distance > 1 ? 1 : 0;
      most = std::max(most, distance);
    }
    table.add_cells(k, {program.steps[k].remarks.is_approximate ? "approximate" : "exact", percentage(moved / size),
                        percentage(far / size), fmt::format("{:.3g}", most)});
  }
  fmt::print("{}\n", table.text());
}

/// Makes a call for each index along the inputs' first axis, with the state that the call before left.
std::vector<Array> run_stream(const Build& built, const std::vector<Array>& inputs) {
  const int64_t calls = inputs.empty() ? 1 : inputs[0].shape()[0];
  std::string state;
  std::vector<Array> stacked;
  for (int64_t call = 0; call < calls; ++call) {
    std::vector<Array> frames;
    for (const Array& input : inputs) {
      const size_t bytes = input.bytes().size() / calls;
      frames.emplace_back(input.dtype(), Shape(input.shape().begin() + 1, input.shape().end()),
                          input.bytes().substr(call * bytes, bytes));
    }
    const std::vector<Array> outputs = built.run(frames, &state);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (call == 0) stacked.emplace_back(outputs[k].dtype(), concatenated<int64_t>({{calls}, outputs[k].shape()}));
      std::ranges::copy(outputs[k].bytes(),
                        stacked[k].elements<char>().begin() + call * std::ssize(outputs[k].bytes()));
    }
  }
  return stacked;
}

int verify_loops(const Loaded& loaded, uint64_t seed) {
  const std::optional<std::string> found = with_progress(
      "interpreting", [&] { return first_wrong_stage(loaded.compilation, loaded.inputs_or_random(seed)); });
  fmt::print("{}\n",
             found.value_or(fmt::format(
                 "the passes agree with the reference, and so do the plain and the scheduled loops of every layer ({})",
                 loaded.compilation.program.steps.size())));
  return found ? 1 : 0;
}

}  // namespace

int compile_command(const Request& request) {
  const Loaded loaded = load(request);
  const Compilation& compilation = loaded.compilation;
  const Program& program = compilation.program;
  Package package = make_package(program);
  if (request.package) make_library(package, program, *request.package);
  // A report that cannot be written then leaves the earlier sources as they were.
  if (!request.report.empty()) write_file(request.report, html_report(compilation));
  const auto is_stale = [&](const std::filesystem::path& file) { return is_generated_source(file, program.name); };
  with_progress("writing", [&] { write_files(request.folder, package.files, is_stale); });
  fmt::print("{}\n", Table::of_layers(program).text());
  for (size_t k = 0; k < program.steps.size() && program.target != "c"; ++k)
    if (const auto& reason = program.steps[k].fallback) fmt::print("layer {} has plain loops: {}\n", k, *reason);
  for (size_t k = 0; k < program.steps.size(); ++k)
    if (const auto& warning = program.steps[k].remarks.warning)
      fmt::print(stderr, "layer {}: {} {}\n", k, styled(stderr, Style::warning, "warning:"), *warning);
  fmt::print("target     {}\n", program.target);
  for (const auto& [name, batch] : loaded.open_batches)
    fmt::print("batch      dynamic in '{}', and fixed at {}; {}\n", printable(name), batch,
               program.runs_batches() ? program.name + "_run_batch takes any other" : "--input-shape sets another");
  fmt::print("{}wrote     ", size_summary(compilation));
  for (const OutputFile& file : package.files) fmt::print(" {}", file.name);
  fmt::print(" in {}\n", printable(request.folder));
  return 0;
}

int run_command(const Request& request) {
  const Loaded loaded = load(request);
  const graph::Graph& model = loaded.compilation.imported;
  const auto labels = request.labels.empty() ? std::vector<std::string>{} : read_labels(request.labels, model);
  const auto built = with_progress("building", [&] { return build(loaded.compilation); });
  const std::vector<Array> outputs = with_progress("running", [&] {
    return request.stream ? run_stream(*built, loaded.inputs)
                          : valid_rows(loaded.compilation.program, built->run(loaded.inputs));
  });
  std::vector<OutputFile> files;
  for (const Array& output : outputs) files.emplace_back(fmt::format("output{}.npy", files.size()), to_npy(output));
  write_files(request.folder, files, is_output_file);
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
  if (request.stage == Stage::scheduled) return verify_loops(loaded, request.seed);
  const auto built = with_progress("building", [&] { return build(loaded.compilation); });
  const std::vector<Array> inputs = loaded.inputs_or_random(request.seed);
  const std::vector<Array> trace = with_progress("running", [&] { return built->trace(inputs); });
  const std::optional<std::string> found =
      with_progress("running the reference", [&] { return first_difference(loaded.compilation, inputs, trace); });
  fmt::print("ran {}\n", built->description());
  if (request.options.for_target.requantizes)
    print_movement(loaded.compilation.program, trace, expected_layers(loaded.compilation, inputs, trace));
  if (found)
    fmt::print("differs from the reference in {}\n", *found);
  else
    fmt::print("every layer ({}) agrees with the reference\n", loaded.compilation.program.steps.size());
  return found ? 1 : 0;
}

int show_command(const Request& request) {
  fmt::print("{}", show(load(request).compilation, request.stage));
  return 0;
}

int cache_command(const Request& request) {
  const Cache cache;
  if (request.clears) cache.clear();
  const std::vector<Cache::Entry> entries = cache.entries();
  uintmax_t bytes = 0;
  for (const Cache::Entry& entry : entries) bytes += entry.bytes;
  fmt::print("folder   {}\nentries  {}\nsize     {:.1f} MB of at most {}\n", printable(cache.folder().string()),
             entries.size(), static_cast<double>(bytes) / 1e6, cache.limit() / 1'000'000);
  return 0;
}

int operators_command(const Request&) {
  fmt::print("{}", list_operators());
  return 0;
}

}  // namespace convmill
