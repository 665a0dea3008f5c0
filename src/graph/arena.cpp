#include "graph/arena.h"

#include <algorithm>
#include <numeric>

namespace convmill::graph {
namespace {

/// Memory that is live from the layer `first` to the layer `last`, both included.
struct Block {
  int64_t bytes, first, last;
};

struct Placement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places blocks so that no two that are live together overlap, aiming for the peak of live bytes.
class Packer {
 public:
  explicit Packer(std::vector<Block> blocks) : blocks_{std::move(blocks)}, rivals_(blocks_.size()) {
    std::vector<size_t> live;
    for (const size_t id : sorted_by([](const Block& block) { return block.first; })) {
      std::erase_if(live, [&](size_t other) { return blocks_[other].last < blocks_[id].first; });
      int64_t bytes = blocks_[id].bytes;
      for (const size_t other : live) {
        rivals_[id].push_back(other);
        rivals_[other].push_back(id);
        bytes += blocks_[other].bytes;
      }
      peak_ = std::max(peak_, bytes);
      live.push_back(id);
    }
  }

  /// Largest first suits networks with branches, and earliest first is exact for a chain. After a miss, the blocks
  /// that stuck out go first.
  Placement pack() const {
    constexpr int attempts = 8;
    Placement best{.bytes = INT64_MAX};
    for (std::vector<size_t> order : {sorted_by([](const Block& block) { return -block.bytes; }),
                                      sorted_by([](const Block& block) { return block.first; })}) {
      for (int attempt = 0; attempt < attempts && best.bytes > peak_; ++attempt) {
        const Placement placement = place(order);
        if (placement.bytes < best.bytes) best = placement;
        std::ranges::stable_partition(order,
                                      [&](size_t id) { return placement.offsets[id] + blocks_[id].bytes > peak_; });
      }
    }
    return best;
  }

 private:
  static constexpr int64_t unplaced = -1;

  std::vector<size_t> sorted_by(int64_t (*key)(const Block&)) const {
    std::vector<size_t> order(blocks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t id) { return key(blocks_[id]); });
    return order;
  }

  Placement place(const std::vector<size_t>& order) const {
    Placement placement{std::vector<int64_t>(blocks_.size(), unplaced)};
    for (const size_t id : order) {
      placement.offsets[id] = find_room(id, placement.offsets);
      placement.bytes = std::max(placement.bytes, placement.offsets[id] + blocks_[id].bytes);
    }
    return placement;
  }

  /// The bottom of the arena, or else its top, which keeps the free space in one piece; or else the lowest gap.
  int64_t find_room(size_t id, const std::vector<int64_t>& offsets) const {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const size_t rival : rivals_[id]) {
      if (offsets[rival] != unplaced) taken.emplace_back(offsets[rival], offsets[rival] + blocks_[rival].bytes);
    }
    std::ranges::sort(taken);
    const auto first_fit_from = [&](int64_t offset) {
      for (const auto& [begin, end] : taken) {
        if (begin >= offset + blocks_[id].bytes) break;
        offset = std::max(offset, end);
      }
      return offset;
    };
    const int64_t lowest = first_fit_from(0), top = peak_ - blocks_[id].bytes;
    return lowest != 0 && first_fit_from(top) == top ? top : lowest;
  }

  std::vector<Block> blocks_;
  /// For each block, those that are live at some time when it is.
  std::vector<std::vector<size_t>> rivals_;
  int64_t peak_ = 0;
};

/// The block of each home that lies in the arena.
std::map<ValueId, Block> lifetimes(const Graph& graph, const Layering& layering, const ArenaRequest& request) {
  std::map<ValueId, Block> blocks;
  const auto touch = [&](ValueId id, int64_t time) {
    const ValueId home = layering.homes[id];
    if (graph.value(home).constant) return;
    const Block born{round_up(graph.type(home).bytes(), request.alignment), time, time};
    blocks.try_emplace(home, born).first->second.last = time;
  };
  for (const Port& input : graph.inputs()) touch(input.value, 0);
  for (int64_t time = 0; time < std::ssize(layering.layers); ++time) {
    for (const ValueId input : layering.layers[time].inputs()) touch(input, time);
    touch(layering.layers[time].output(), time);
  }
  for (const Port& output : graph.outputs()) touch(output.value, std::ssize(layering.layers));
  if (!request.holds_ports) {
    for (const Port& input : graph.inputs()) blocks.erase(layering.homes[input.value]);
    for (const Port& output : graph.outputs()) blocks.erase(layering.homes[output.value]);
  }
  return blocks;
}

}  // namespace

ArenaPlan plan_arena(const Graph& graph, const Layering& layering, const ArenaRequest& request) {
  const std::map<ValueId, Block> homes = lifetimes(graph, layering, request);
  std::vector<Block> blocks;
  blocks.reserve(homes.size() + request.scratch_bytes.size());
  for (const auto& [home, block] : homes) blocks.push_back(block);
  for (int64_t time = 0; time < std::ssize(request.scratch_bytes); ++time)
    blocks.push_back({round_up(request.scratch_bytes[time], request.alignment), time, time});

  const Placement placement = Packer{std::move(blocks)}.pack();
  ArenaPlan plan{placement.bytes};
  auto offset = placement.offsets.begin();
  for (const auto& [home, block] : homes) plan.offsets[home] = *offset++;
  plan.scratch_offsets.assign(offset, placement.offsets.end());
  return plan;
}

}  // namespace convmill::graph
