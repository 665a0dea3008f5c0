#include "graph/arena.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "graph/sliding.h"
#include "graph/taken_space.h"
#include "support/lists.h"

namespace convmill::graph {
namespace {

using Block = Lifetime;
/// For two blocks that may overlap, how far before the second the first must then start.
using Leads = std::map<std::pair<size_t, size_t>, int64_t>;

struct Placement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places blocks so that no two that are live together overlap, aiming for the peak of live bytes.
class Packer {
 public:
  Packer(std::vector<Block> blocks, Leads leads) : blocks_{std::move(blocks)}, leads_{std::move(leads)} {
    for (const Block& block : blocks_) times_ = std::max(times_, block.last + 1);
    std::vector<int64_t> live(times_ + 1), shared(times_);  // bytes at each time
    for (const Block& block : blocks_) {
      live[block.first] += block.bytes;
      live[block.last + 1] -= block.bytes;
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    for (const auto& [pair, lead] : leads_) {
      const Block &result = blocks_[pair.first], &input = blocks_[pair.second];
      for (int64_t time = result.first; time <= input.last; ++time)
        shared[time] = std::max(shared[time], shared_bytes(result.bytes, input.bytes, lead));
      may_overlap_.insert({pair.first, pair.second});
    }
    for (const Block& block : blocks_) peak_ = std::max(peak_, live[block.first] - shared[block.first]);
  }

  int64_t peak() const { return peak_; }

  /// Largest first suits networks with branches, earliest first is exact for a straight line, and latest first suits
  /// results that trail. After a miss, the blocks that stuck out go first.
  Placement pack() const {
    constexpr int attempts = 8;
    Placement best{.bytes = INT64_MAX};
    for (std::vector<size_t> order : {sorted_by([](const Block& block) { return -block.bytes; }),
                                      sorted_by([](const Block& block) { return block.first; }),
                                      sorted_by([](const Block& block) { return -block.last; })}) {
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
  std::vector<size_t> sorted_by(int64_t (*key)(const Block&)) const {
    std::vector<size_t> order(blocks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t id) { return key(blocks_[id]); });
    return order;
  }

  /// How far before `upper` the block `lower` must start.
  int64_t clearance(size_t lower, size_t upper) const {
    const auto lead = leads_.find({lower, upper});
    return lead != leads_.end() ? lead->second : blocks_[lower].bytes;
  }

  Placement place(const std::vector<size_t>& order) const {
    Placement placement{std::vector<int64_t>(blocks_.size())};
    // Blocks that may overlap another must not merge with their neighbours, so their tree holds twice their numbers in
    // place of their addresses.
    TakenSpace space{times_}, overlappable{times_};
    for (const size_t id : order) {
      const auto& [bytes, first, last] = blocks_[id];
      std::vector<TakenSpace::Range> taken;
      for (const auto& [start, end] : space.during(first, last)) taken.emplace_back(start - bytes, end);
      for (const auto& [number, end] : overlappable.during(first, last)) {
        const size_t rival = number / 2;
        const int64_t start = placement.offsets[rival];
        taken.emplace_back(start - clearance(id, rival), start + clearance(rival, id));
      }
      const int64_t offset = placement.offsets[id] = find_room(bytes, std::move(taken));
      if (may_overlap_.contains(id))
        overlappable.take(first, last, {2 * id, 2 * id + 1});
      else if (bytes > 0)
        space.take(first, last, {offset, offset + bytes});
      placement.bytes = std::max(placement.bytes, offset + bytes);
    }
    return placement;
  }

  /// The bottom of the arena, or else its top, which keeps the free space in one piece; or else the lowest gap. The
  /// block may start at either end of each range in `taken`, but not between.
  int64_t find_room(int64_t bytes, std::vector<TakenSpace::Range> taken) const {
    std::ranges::sort(taken);
    const auto first_fit_from = [&](int64_t offset) {
      for (const auto& [begin, end] : taken) {
        if (begin >= offset) break;
        offset = std::max(offset, end);
      }
      return offset;
    };
    const int64_t lowest = first_fit_from(0), top = std::max<int64_t>(peak_ - bytes, 0);
    return lowest != 0 && first_fit_from(top) == top ? top : lowest;
  }

  std::vector<Block> blocks_;
  Leads leads_;
  /// The blocks that `leads_` names.
  std::set<size_t> may_overlap_;
  int64_t times_ = 0, peak_ = 0;
};

}  // namespace

int64_t shared_bytes(int64_t result_bytes, int64_t input_bytes, int64_t lead) {
  return std::clamp<int64_t>(result_bytes - std::max<int64_t>(lead, 0), 0, input_bytes);
}

std::map<ValueId, Lifetime> lifetimes(const Graph& graph, const Layering& layering, const ArenaRequest& request) {
  std::map<ValueId, Lifetime> blocks;
  const auto touch = [&](ValueId id, int64_t time) {
    const ValueId home = layering.place_of(id);
    if (graph.value(home).constant) return;
    const Lifetime born{round_up(graph.type(home).bytes(), request.alignment), time, time};
    Lifetime& life = blocks.try_emplace(home, born).first->second;
    life = {life.bytes, std::min(life.first, time), std::max(life.last, time)};
  };
  const auto touch_all = [&](const Layer& layer, size_t time) {
    for (const ValueId input : layer.inputs()) touch(input, static_cast<int64_t>(time));
    touch(layer.output(), static_cast<int64_t>(time));
  };
  for (const Port& input : graph.inputs()) touch(input.value, 0);
  for (size_t time = 0; time < layering.layers.size(); ++time) touch_all(layering.layers[time], time);
  for (const Port& output : graph.outputs()) touch(output.value, std::ssize(layering.layers));
  for (const Chain& chain : request.chains) {
    for (size_t k = chain.first; k <= chain.last(); ++k)
      for (const size_t time : {chain.first, chain.last()}) touch_all(layering.layers[k], time);
    for (size_t k = chain.first; k < chain.last(); ++k) blocks.erase(layering.layers[k].output());
  }
  // What enters or leaves a loop must last through all its steps, and so must a window that slides in it.
  std::set<ValueId> windows;
  for (const LayerLoop& loop : layering.loops) {
    const auto first = static_cast<int64_t>(loop.first), last = static_cast<int64_t>(loop.last);
    for (const Layer& layer : std::span{layering.layers}.subspan(loop.first, loop.last - loop.first + 1)) {
      const std::optional<Sliding> sliding = Sliding::of(graph, layer.output());
      if (sliding && windows.insert(layer.output()).second)
        blocks.at(layer.output()) = {round_up(sliding->bytes(), request.alignment), first, last};
      for (const ValueId id : convmill::concatenated<ValueId>({layer.inputs(), {layer.output()}})) {
        const auto block = blocks.find(layering.place_of(id));
        if (block == blocks.end() || (block->second.first >= first && block->second.last <= last)) continue;
        for (const int64_t time : {first, last}) touch(id, time);
      }
    }
  }
  // A dot product may read a little past a view's last channel, where its weights are zero.
  for (const auto& [id, view] : layering.views)
    blocks.at(view.whole).bytes = round_up(graph.type(view.whole).bytes(), request.alignment) + request.alignment;
  for (size_t k = 0; k < graph.roles.states.size(); ++k) blocks.erase(graph.state(k));
  if (!request.holds_ports) {
    for (const Port& input : graph.inputs()) blocks.erase(layering.homes[input.value]);
    for (const Port& output : graph.outputs()) blocks.erase(layering.homes[output.value]);
  }
  return blocks;
}

ArenaPlan plan_arena(const Graph& graph, const Layering& layering, const ArenaRequest& request) {
  std::vector<Block> blocks;
  std::map<ValueId, size_t> homes;
  for (const auto& [home, block] : lifetimes(graph, layering, request)) {
    homes[home] = blocks.size();
    blocks.push_back(block);
  }
  for (int64_t time = 0; time < std::ssize(request.scratch_bytes); ++time)
    blocks.push_back({round_up(request.scratch_bytes[time], request.alignment), time, time});
  Leads leads;
  for (const Chain& chain : request.chains) {
    for (const Ring& ring : chain.rings) {
      blocks.push_back({round_up(ring.rows() * row_bytes(graph.type(ring.value)), request.alignment),
                        static_cast<int64_t>(chain.first + ring.first_user),
                        static_cast<int64_t>(chain.first + ring.last_user)});
    }
    const ValueId result = layering.layers[chain.last()].output();
    for (const Trail& trail : chain.trails) {
      if (homes.contains(result) && homes.contains(trail.home))
        leads[{homes[result], homes[trail.home]}] = round_up(trail.lead, request.alignment);
    }
  }

  const Packer packer{std::move(blocks), std::move(leads)};
  const Placement placement = packer.pack();
  ArenaPlan plan{.bytes = placement.bytes, .live_bytes = packer.peak()};
  auto offset = placement.offsets.begin();
  for (const auto& [home, block] : homes) plan.offsets[home] = *offset++;
  plan.scratch_offsets.assign(offset, offset + std::ssize(request.scratch_bytes));
  offset += std::ssize(request.scratch_bytes);
  for (const Chain& chain : request.chains) {
    plan.ring_offsets.emplace_back(offset, offset + std::ssize(chain.rings));
    offset += std::ssize(chain.rings);
  }
  return plan;
}

std::vector<int64_t> state_offsets(const Graph& graph, int64_t alignment) {
  std::vector<int64_t> offsets{0};
  for (const Array& state : graph.roles.states)
    offsets.push_back(round_up(offsets.back() + std::ssize(state.bytes()), alignment));
  return offsets;
}

}  // namespace convmill::graph
