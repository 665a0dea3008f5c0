#include "graph/chain_search.h"

#include <algorithm>
#include <cmath>

namespace convmill::graph {
namespace {

/// Keeps the search linear in the number of layers. Rings add up, so longer chains are seldom smaller.
constexpr size_t longest_chain = 16;

/// What a chain adds to the tensors that are live when it starts.
int64_t added_bytes(const Graph& graph, const Chain& chain, ValueId result, const std::map<ValueId, Lifetime>& homes,
                    int64_t alignment) {
  std::vector<int64_t> rings(chain.paces.size());
  for (const Ring& ring : chain.rings) {
    for (size_t k = ring.first_user; k <= ring.last_user; ++k)
      rings[k] += round_up(ring.rows() * row_bytes(graph.type(ring.value)), alignment);
  }
  int64_t bytes = homes.contains(result) ? homes.at(result).bytes : 0, shared = 0;
  for (const Trail& trail : chain.trails) {
    if (homes.contains(trail.home))
      shared = std::max(shared, shared_bytes(bytes, homes.at(trail.home).bytes, round_up(trail.lead, alignment)));
  }
  return bytes - shared + std::ranges::max(rings);
}

double ring_costs(const Graph& graph, const Chain& chain, const ChainCosts& costs) {
  double cost = 0;
  for (const Ring& ring : chain.rings) {
    const TensorType& type = graph.type(ring.value);
    const int64_t moved = ring.pace.count / ring.slots * ring.kept + (ring.is_copy ? row_count(type) : 0);
    cost += costs.moved_byte * static_cast<double>(moved * row_bytes(type));
    // Rings that outgrow the cache save nothing.
    if (costs.saving)
      cost += costs.saving(ring.rows() * row_bytes(type)) * static_cast<double>(row_count(type)) /
              static_cast<double>(ring.rows());
    if (costs.saving && !ring.is_copy) cost -= costs.saving(type.bytes());
  }
  return cost;
}

}  // namespace

ChainSearch::ChainSearch(const Graph& graph, const Layering& layering, const ArenaRequest& request,
                         const ChainCosts& costs, bool for_size)
    : graph_{graph}, layering_{layering}, maker_{graph, layering} {
  const std::vector<Layer>& layers = layering.layers;
  const std::map<ValueId, Lifetime> homes = lifetimes(graph, layering, request);
  std::vector<int64_t> change(layers.size() + 2);  // in the bytes that are live as each layer starts
  for (const auto& [home, life] : homes) {
    const bool is_input = std::ranges::count(graph.inputs(), home, &Port::value) > 0;
    change[is_input ? 0 : life.first + 1] += life.bytes;
    change[life.last + 1] -= life.bytes;
  }
  std::map<std::pair<size_t, int64_t>, double> band_costs;
  const auto cost_of = [&](const Chain& chain) {
    double cost = ring_costs(graph, chain, costs);
    for (size_t k = chain.first; k <= chain.last(); ++k) {
      const auto [entry, is_new] = band_costs.try_emplace({k, chain.paces[k - chain.first].rows});
      if (is_new) entry->second = costs.of_bands(graph, layers[k], entry->first.second);
      cost += entry->second;
    }
    return cost;
  };

  int64_t live = 0;
  for (size_t first = 0; first < layers.size(); ++first) {
    live += change[first];
    const auto whole = homes.find(layers[first].output());
    pieces_.push_back({{first, 1, 0}, live + (whole != homes.end() ? whole->second.bytes : 0), 0});
    const bool is_flat = lies_flat(graph, layers[first]);
    for (size_t last = first; last < std::min(first + longest_chain, layers.size()) && maker_.runs_in_bands(last);
         ++last) {
      for (const auto& [rows, slack] : {std::pair{1, 1}, {2, 1}, {4, 1}, {8, 1}, {1, 4}, {2, 2}, {32, 1}}) {
        // A pixel is a very short row, and no cache gains by so few.
        if (is_flat ? !for_size : rows > 8) break;
        const ChainChoice choice{first, last - first + 1, rows, slack};
        const std::optional<Chain> chain = maker_.make(choice);
        if (!chain) break;
        const double cost = cost_of(*chain);
        if (for_size || cost < 0)
          pieces_.push_back(
              {choice, live + added_bytes(graph, *chain, layers[last].output(), homes, request.alignment), cost});
      }
      if (!for_size && costs.saving(graph.type(layers[last].output()).bytes()) == 0 && last == first) break;
    }
  }
}

int64_t ChainSearch::bytes_with_scratch(const Piece& piece, const Scratch& scratch) const {
  const auto& [first, length, rows, slack] = piece.choice;
  int64_t most = 0;
  for (size_t k = first; k < first + length; ++k)
    most = std::max(most, scratch(k, rows == 0 ? 0 : rows_per_band(graph_, layering_.layers[k], rows)));
  return piece.bytes + most;
}

int64_t ChainSearch::least_bytes(const Scratch& scratch) const {
  std::vector<int64_t> least(layering_.layers.size() + 1, INT64_MAX);
  least[0] = 0;
  for (const Piece& piece : pieces_) {
    int64_t& after = least[piece.choice.first + piece.choice.length];
    after = std::min(after, std::max(least[piece.choice.first], bytes_with_scratch(piece, scratch)));
  }
  return least.back();
}

ChainSearch::Cut ChainSearch::cheapest_cut(int64_t bytes, const Scratch& scratch) const {
  std::vector<double> least(layering_.layers.size() + 1, INFINITY);
  std::vector<const ChainChoice*> last_piece(least.size());
  least[0] = 0;
  for (const Piece& piece : pieces_) {
    const size_t end = piece.choice.first + piece.choice.length;
    if (least[piece.choice.first] + piece.cost >= least[end] || bytes_with_scratch(piece, scratch) > bytes) continue;
    least[end] = least[piece.choice.first] + piece.cost;
    last_piece[end] = &piece.choice;
  }
  return {least.back(), last_piece};
}

std::optional<std::vector<Chain>> ChainSearch::quickest(int64_t bytes, const Scratch& scratch) const {
  const auto [cost, last_piece] = cheapest_cut(bytes, scratch);
  if (std::isinf(cost)) return {};
  std::vector<Chain> chains;
  for (size_t end = layering_.layers.size(); end > 0; end = last_piece[end]->first)
    if (last_piece[end]->band_rows > 0) chains.push_back(maker_.make(*last_piece[end]).value());
  std::ranges::reverse(chains);
  return chains;
}

}  // namespace convmill::graph
