#include "cli/accelerator.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "cli/table.h"
#include "ir/work.h"

namespace convmill {
namespace {

constexpr size_t naming_columns = 3;

/// The figures of one layer, or of several added up.
struct Work {
  AcceleratorCounts counts{};
  int64_t array_macs = 0, host_steps = 0;

  Work& add(const Step& step, const AcceleratorCounts& more) {
    for (const auto member : {&AcceleratorCounts::commands, &AcceleratorCounts::runs, &AcceleratorCounts::input_bytes,
                              &AcceleratorCounts::weight_bytes, &AcceleratorCounts::bytes_in,
                              &AcceleratorCounts::bytes_out, &AcceleratorCounts::array_slots})
      counts.*member += more.*member;
    array_macs += more.array_slots > 0 ? step.macs : 0;
    host_steps += ir::plain_steps(step.kernel.body);
    return *this;
  }

  double utilisation() const {
    return static_cast<double>(array_macs) / static_cast<double>(std::max<int64_t>(counts.array_slots, 1));
  }
};

std::string percentage(double share) { return fmt::format("{:.1f}%", 100 * share); }

void add_cells(std::vector<std::string>& row, const Work& work) {
  row.resize(naming_columns);
  for (const int64_t count : {work.counts.commands, work.counts.runs, work.counts.bytes_in, work.counts.bytes_out})
    row.push_back(with_commas(count));
  row.insert(row.end(), {work.array_macs > 0 ? percentage(work.utilisation()) : "", with_commas(work.host_steps)});
}

nlohmann::ordered_json describe(const Work& work) {
  return {{"commands", work.counts.commands},       {"runs", work.counts.runs},
          {"input_bytes", work.counts.input_bytes}, {"weight_bytes", work.counts.weight_bytes},
          {"bytes_in", work.counts.bytes_in},       {"bytes_out", work.counts.bytes_out},
          {"utilisation", work.utilisation()},      {"host_steps", work.host_steps}};
}

}  // namespace

void print_counts(const Program& program, std::vector<std::vector<std::string>> rows,
                  const std::vector<AcceleratorCounts>& counts, const std::string& ran) {
  rows[0].resize(naming_columns);
  rows[0].insert(rows[0].end(), {"commands", "runs", "bytes in", "bytes out", "array use", "host steps"});
  Work all;
  for (size_t k = 0; k < counts.size(); ++k) {
    add_cells(rows[k + 1], Work{}.add(program.steps[k], counts[k]));
    all.add(program.steps[k], counts[k]);
  }
  add_cells(rows.emplace_back(std::vector<std::string>{"", "in all"}), all);
  fmt::print("{}\nran {}, which counts and does not model time\n", format_table(rows, "><<>>>>>>"), ran);
}

void print_counts_json(const Program& program, const std::vector<AcceleratorCounts>& counts) {
  nlohmann::ordered_json report{{"target", program.target}, {"simulated", true}};
  Work all;
  for (size_t k = 0; k < counts.size(); ++k) {
    const Step& step = program.steps[k];
    report["layers"].push_back({{"name", step.name}, {"macs", step.macs}});
    report["layers"].back().update(describe(Work{}.add(step, counts[k])));
    all.add(step, counts[k]);
  }
  report.update(describe(all));
  fmt::print("{}\n", report.dump(1, ' ', true, nlohmann::json::error_handler_t::replace));
}

void print_movement(const Program& program, std::vector<std::vector<std::string>> rows, const std::vector<Array>& got,
                    const std::vector<Array>& expected) {
  for (std::vector<std::string>& row : rows) row.resize(naming_columns);
  rows[0].insert(rows[0].end(), {"meant to be", "values moved", "by over 1", "at most"});
  for (size_t k = 0; k < expected.size(); ++k) {
    const int64_t size = expected[k].size();
    double moved = 0, far = 0, most = 0;
    for (int64_t at = 0; at < size; ++at) {
      const double distance = std::abs(got[k].real(at) - expected[k].real(at));
      moved += distance > 0 ? 1 : 0;
      far += distance > 1 ? 1 : 0;
      most = std::max(most, distance);
    }
    rows[k + 1].insert(rows[k + 1].end(),
                       {program.steps[k].remarks.is_approximate ? "approximate" : "exact", percentage(moved / size),
                        percentage(far / size), fmt::format("{:.3g}", most)});
  }
  fmt::print("{}\n", format_table(rows, "><<<>>>"));
}

}  // namespace convmill
