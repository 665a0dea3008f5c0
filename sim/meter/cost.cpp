#include "meter/cost.h"

#include <algorithm>
#include <array>
#include <sstream>

namespace meter {

Cost& Cost::operator+=(const Cost& more) {
  instructions += more.instructions;
  cycles += more.cycles;
  cycles_from_flash += more.cycles_from_flash;
  return *this;
}

Listing::Listing(const std::string& text) {
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);) {
    if (const size_t colon = line.find(":\t"); colon != std::string::npos) {
      lines_[std::stoul(line, nullptr, 16)] = line.substr(colon + 2);
    } else if (line.ends_with(">:")) {
      const size_t name = line.find('<') + 1;
      functions_[line.substr(name, line.size() - 2 - name)] = std::stoul(line, nullptr, 16);
    }
  }
}

Run Listing::run_at(uint32_t pc, int64_t length) const {
  Run run;
  for (; std::ssize(run) < length; pc += run.back().size) {
    std::istringstream line{lines_.at(pc)};
    std::string encoding, mnemonic, operands;
    std::getline(std::getline(line, encoding, '\t') >> mnemonic >> std::ws, operands);
    run.emplace_back(pc, (std::ssize(encoding) - std::ranges::count(encoding, ' ')) / 2, mnemonic, operands);
  }
  return run;
}

std::vector<Cost> Listing::costs(const std::string& counts, const Model* model) const {
  const uint32_t on = address_of("meter_on"), off = address_of("meter_end");
  using Edge = std::array<uint32_t, 4>;
  std::map<Edge, Cost> known;
  const auto cost_of = [&](const Edge& edge) -> Cost {
    const auto [from, from_length, to, length] = edge;
    if (to == off) return {-1, model != nullptr ? -1 : 0};  // takes back the call that ended the region
    if (model == nullptr) return {length};
    const Run before = from == on ? Run{{to - 4, 4, "nop", ""}} : run_at(from, from_length);
    return {length, model->cycles(before, run_at(to, length))};
  };

  std::vector<Cost> regions;
  Cost region;
  std::istringstream words{counts};
  for (char tag = 0; words >> tag;) {
    if (tag == 'E') {
      Edge edge{};
      int64_t times = 0;
      words >> edge[0] >> edge[1] >> edge[2] >> edge[3] >> times;
      if (!known.contains(edge)) known[edge] = cost_of(edge);
      region += {known[edge].instructions * times, known[edge].cycles * times};
      continue;
    }
    int64_t extra_transfers = 0, misses = 0;
    words >> extra_transfers >> misses;
    if (model != nullptr) {
      region.cycles += extra_transfers * model->transfer_cycles;
      region.cycles_from_flash = region.cycles + misses * wait_states;
    }
    regions.push_back(region);
    region = {};
  }
  return regions;
}

}  // namespace meter
