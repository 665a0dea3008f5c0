#include "driver/occupancy.h"

#include <algorithm>

#include "emit/c_kernel.h"
#include "ir/walk.h"

namespace convmill {

std::vector<Occupant> arena_occupants(const Program& program) {
  std::vector<Occupant> occupants;
  std::map<int64_t, size_t> latest;  // by offset
  const auto use = [&](int64_t offset, int64_t bytes, size_t first, size_t last, bool is_new) {
    if (is_new || !latest.contains(offset)) {
      latest[offset] = occupants.size();
      occupants.push_back({offset, bytes, is_new ? first : 0, last});
    }
    occupants[latest[offset]].last = last;
  };
  const auto add = [&](const ir::Kernel& kernel, const std::vector<Location>& places, size_t first, size_t last) {
    const std::set<std::string> written = ir::written_buffers(kernel.body);
    for (const bool writes : {false, true}) {
      for (size_t k = 0; k < places.size(); ++k) {
        const auto* place = std::get_if<InArena>(&places[k]);
        if (place != nullptr && written.contains(kernel.parameters[k]->name) == writes)
          use(place->offset, place->sliding ? place->sliding->bytes() : kernel.parameters[k]->bytes(), first, last,
              writes);
      }
    }
  };
  auto chain = program.chains.begin();
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    if (chain != program.chains.end() && chain->first == k) {
      add(chain->loop, chain->arguments, k, k + chain->count - 1);
      ++chain;
    }
    add(step.kernel, step.arguments, k, k);
    const int64_t scratch =
        scratch_bytes(step.kernel.body, program.arena_align) * (is_threaded(step.kernel) ? program.threads : 1);
    if (scratch > 0) occupants.push_back({step.scratch_offset, scratch, k, k, true});
  }
  for (const ProgramPort& port : std::span{program.ports}.subspan(program.input_count))
    if (port.offset) use(*port.offset, port.type.bytes(), 0, program.steps.size() - 1, false);
  return occupants;
}

int64_t bytes_in_use(const std::vector<Occupant>& occupants, size_t layer) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const Occupant& each : occupants)
    if (each.first <= layer && layer <= each.last) ranges.emplace_back(each.offset, each.offset + each.bytes);
  std::ranges::sort(ranges);
  int64_t bytes = 0, reached = 0;
  for (const auto& [start, end] : ranges) {
    bytes += std::max(end, reached) - std::max(start, reached);
    reached = std::max(end, reached);
  }
  return bytes;
}

}  // namespace convmill
