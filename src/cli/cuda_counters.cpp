#include "cli/cuda_counters.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <numeric>

#include "cli/table.h"

namespace convmill {
namespace {

cudasim::Counters sum_of(const std::vector<cudasim::Counters>& layers) {
  return std::accumulate(layers.begin(), layers.end(), cudasim::Counters{},
                         [](cudasim::Counters sum, const cudasim::Counters& layer) { return sum += layer; });
}

void add_counters(std::vector<std::string>& row, const cudasim::Counters& counters) {
  const auto& [launches, all, loops] = counters;
  for (const int64_t count : {launches, all.instructions, all.mmas}) row.push_back(with_commas(count));
  row.push_back(loops.mmas > 0
                    ? fmt::format("{:.1f}", static_cast<double>(loops.instructions) / static_cast<double>(loops.mmas))
                    : "");
  for (const int64_t count :
       {all.global_transactions, all.shared_transactions, all.bank_conflicts, loops.bank_conflicts})
    row.push_back(with_commas(count));
}

nlohmann::ordered_json describe_tally(const cudasim::Tally& tally) {
  return {{"executed_instructions", tally.instructions},
          {"mmas", tally.mmas},
          {"mma_macs", tally.macs},
          {"global_transactions", tally.global_transactions},
          {"shared_transactions", tally.shared_transactions},
          {"bank_conflicts", tally.bank_conflicts}};
}

nlohmann::ordered_json describe_counters(const cudasim::Counters& counters) {
  nlohmann::ordered_json entry = describe_tally(counters.all);
  entry["launches"] = counters.launches;
  entry["main_loops"] = describe_tally(counters.main_loops);
  return entry;
}

}  // namespace

void print_counters(std::vector<std::vector<std::string>> rows, const CudaBuild& build) {
  constexpr size_t kept_columns = 3;
  for (std::vector<std::string>& row : rows) row.resize(kept_columns);
  rows[0].insert(rows[0].end(),
                 {"launches", "executed", "MMAs", "per MMA*", "global", "shared", "conflicts", "conflicts*"});
  for (size_t k = 0; k < build.counters().size(); ++k) add_counters(rows.at(k + 1), build.counters()[k]);
  add_counters(rows.emplace_back(std::vector<std::string>{"", "in all", ""}), sum_of(build.counters()));
  fmt::print(
      "{}\nran {}, which counts and does not model time\n"
      "executed: PTX instructions of whole warps; global: 32-byte sectors; shared: passes through the banks\n"
      "* in the innermost loops that hold an MMA\n",
      format_table(rows, "><<>>>>>>>>"), build.description());
}

void print_counters_json(const Program& program, const CudaBuild& build) {
  nlohmann::ordered_json report{{"target", program.target}, {"emulated", true}};
  report.update(describe_counters(sum_of(build.counters())));
  for (size_t k = 0; k < program.steps.size(); ++k) {
    report["layers"].push_back({{"name", program.steps[k].name}, {"macs", program.steps[k].macs}});
    report["layers"].back().update(describe_counters(build.counters().at(k)));
  }
  fmt::print("{}\n", report.dump(1, ' ', true, nlohmann::json::error_handler_t::replace));
}

std::string cuda_status(const std::string& architecture) {
  const std::optional<Gpu> gpu = gpu_for(architecture);
  return fmt::format("{}; assembled and emulated, {} run on hardware",
                     !has_nvcc() ? "source only: no nvcc"
                     : gpu       ? "builds and runs on " + gpu->name
                                 : "only emulated",
                     architecture == "100a" ? "never" : "not yet");
}

}  // namespace convmill
