#include "graph/chain.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace convmill::graph {
namespace {

int64_t first_row(const RowWindow& window, const Pace& reader, int64_t band) {
  return band * reader.rows * window.stride - window.pad_before;
}

/// The first turn from which a reader always finds its rows made. Which band of the writer it waits for repeats.
int64_t earliest_turn(const Pace& writer, const RowWindow& window, const Pace& reader) {
  int64_t turn = 0;
  for (int64_t band = 0; band < std::min(reader.count, writer.rows); ++band) {
    const int64_t last_row = first_row(window, reader, band) + window.rows_for(reader.rows) - 1;
    turn = std::max(turn, writer.turn_of(last_row / writer.rows) - band * reader.period);
  }
  return turn;
}

/// Drops the turns in which nothing happens, where they are regular.
void shorten_turns(Chain& chain) {
  std::vector<Pace*> paces;
  for (Pace& pace : chain.paces) paces.push_back(&pace);
  for (Ring& ring : chain.rings) paces.push_back(&ring.pace);
  int64_t unit = 0;
  for (const Pace* pace : paces) unit = std::gcd(unit, std::gcd(pace->first_turn, pace->period));
  for (Pace* pace : paces) *pace = {pace->rows, pace->count, pace->first_turn / unit, pace->period / unit};
}

}  // namespace

int64_t Chain::turns() const {
  int64_t last_turn = 0;
  for (const Pace& pace : paces) last_turn = std::max(last_turn, pace.turn_of(pace.count - 1));
  return last_turn + 1;
}

const Ring* Chain::ring_of(ValueId value) const {
  const auto found = std::ranges::find(rings, value, &Ring::value);
  return found != rings.end() ? &*found : nullptr;
}

int64_t rows_per_band(const Graph& graph, const Layer& layer, int64_t most) {
  while (result_rows(graph, layer) % most != 0) --most;
  return most;
}

ChainMaker::ChainMaker(const Graph& graph, const Layering& layering)
    : graph_{graph}, layering_{layering}, last_reader_(graph.values().size()) {
  for (const Layer& layer : layering.layers) {
    for (const ValueId input : layer.inputs()) last_reader_[layering.homes[input]] = reads_.size();
    reads_.push_back(layer.stands_alone ? std::nullopt : reads_of(graph, layer));
  }
  for (const Port& output : graph.outputs()) last_reader_[layering.homes[output.value]] = reads_.size();
  for (const auto& [id, view] : layering.views) last_reader_[id] = last_reader_[view.whole] = reads_.size();
}

bool ChainMaker::is_closed(size_t first, size_t last) const {
  for (size_t k = first; k <= last; ++k) {
    if (!runs_in_bands(k) || (k < last && last_reader_[layering_.layers[k].output()] > last)) return false;
    if (k < last && makes_planes(layering_.layers[k])) return false;
    // Under another shape, a tensor has other rows.
    for (const Read& read : reads_[k].value()) {
      const ValueId home = layering_.homes[read.value];
      const auto made_here = std::span{layering_.layers}.subspan(first, k - first);
      if ((home != read.value || !read.window) && std::ranges::count(made_here, home, &Layer::output) > 0) return false;
    }
  }
  return true;
}

bool ChainMaker::set_paces(Chain& chain, const ChainChoice& choice) const {
  std::map<ValueId, int64_t> turns_per_row;
  for (size_t k = 0; k < choice.length; ++k) {
    const std::vector<Read>& reads = reads_[choice.first + k].value();
    const Layer& layer = layering_.layers[choice.first + k];
    const ValueId output = layer.output();
    int64_t turns = 0;
    for (const Read& read : reads) {
      if (k == 0 && read.window) turns = std::max(turns, read.window->stride);
      if (read.window && turns_per_row.contains(read.value)) turns = turns_per_row[read.value] * read.window->stride;
    }
    const int64_t rows = rows_per_band(graph_, layer, choice.band_rows);
    Pace pace{rows, result_rows(graph_, layer) / rows, 0, rows * turns};
    for (const Read& read : reads) {
      if (!read.window) continue;
      const int64_t input_turns = turns_per_row.try_emplace(read.value, turns / read.window->stride).first->second;
      if (turns == 0 || input_turns * read.window->stride != turns) return false;
      if (read.window->fill && layer.lies_within.contains(read.value)) return false;  // rows are copied in one piece
      if (read.window->fill && chain.ring_of(read.value) == nullptr)
        chain.rings.push_back({read.value, {.period = input_turns}, true, k});
    }
    turns_per_row[output] = turns;
    chain.paces.push_back(pace);
    if (k + 1 < choice.length) chain.rings.push_back({output, pace, false, k});
  }
  for (size_t k = 0; k < choice.length; ++k) {
    Pace& pace = chain.paces[k];
    for (const Read& read : reads_[choice.first + k].value()) {
      const auto ring = std::ranges::find(chain.rings, read.value, &Ring::value);
      if (ring == chain.rings.end()) continue;
      if (read.is_planar) return false;
      ring->first_user = std::min(ring->first_user, k);
      if (!ring->is_copy) ring->pace = chain.paces[ring->first_user];
      pace.first_turn = std::max(pace.first_turn, earliest_turn(ring->pace, read.window.value(), pace));
    }
  }
  shorten_turns(chain);
  return true;
}

bool ChainMaker::size_ring(Ring& ring, const Chain& chain, int64_t slack) const {
  const Pace& writer = ring.pace;
  std::vector<std::pair<RowWindow, Pace>> readers;
  for (size_t k = 0; k < chain.paces.size(); ++k) {
    for (const Read& read : reads_[chain.first + k].value()) {
      if (read.value != ring.value) continue;
      const RowWindow& window = read.window.value();
      if (window.fill && ring.fill && window.fill != ring.fill) return false;
      if (window.fill) ring.fill = window.fill;
      readers.emplace_back(window, chain.paces[k]);
      ring.last_user = k;
    }
  }
  if (readers.empty()) return false;
  const auto find_kept = [&] {
    ring.kept = 0;
    for (const auto& [window, reader] : readers) {
      ring.pace.count = std::max(writer.count, writer.band_at(reader.turn_of(reader.count - 1)) + 1);
      for (int64_t band = 0; band < std::min(reader.count, ring.slots * writer.period); ++band) {
        const int64_t latest = writer.band_at(reader.turn_of(band));
        ring.kept = std::max(
            ring.kept, (latest - (latest + ring.phase) % ring.slots) * writer.rows - first_row(window, reader, band));
      }
    }
  };
  // The places fill up just as the slowest reader's turn comes, so rows move no more often than it reads.
  const auto [widest, slowest] = std::ranges::max(readers, {}, [](const auto& each) { return each.second.period; });
  const auto set_slots = [&, turn = slowest.first_turn](int64_t slots) {
    ring.slots = slots;
    ring.phase = slots - 1 - writer.band_at(turn) % slots;
    find_kept();
  };
  set_slots(
      std::max<int64_t>(std::min(slowest.period / writer.period, widest.rows_for(slowest.rows) / writer.rows), 1));
  if (ring.kept > 0 && slack > 1) set_slots(ring.slots * slack);

  const auto reads_at_once = [&](const auto& each) {
    return (each.second.first_turn - writer.first_turn) % writer.period == 0 && each.second.period % writer.period == 0;
  };
  if (ring.fill || ring.rows() > writer.rows || !std::ranges::all_of(readers, reads_at_once)) {
    ring.first_user = 0;
    ring.last_user = chain.paces.size() - 1;
  }
  return true;
}

std::optional<Trail> ChainMaker::trail_behind(ValueId input, const Chain& chain) const {
  const ValueId home = layering_.homes[input];
  if (last_reader_[home] > chain.last() || makes_planes(layering_.layers[chain.last()])) return {};
  const TensorType &type = graph_.type(input), &result = graph_.type(layering_.layers[chain.last()].output());
  const Pace& writer = chain.paces.back();
  const Ring* copy = chain.ring_of(input);
  Trail trail{home, -type.bytes()};
  for (size_t k = 0; k < chain.paces.size(); ++k) {
    for (const Read& read : reads_[chain.first + k].value()) {
      if (layering_.homes[read.value] != home) continue;
      if (read.value != input || !read.window || read.is_planar) return {};
      const Pace& reader = copy != nullptr ? copy->pace : chain.paces[k];
      for (int64_t band = 0; band < writer.count; ++band) {
        // What the same call reads is still needed, so that no kernel's parameters overlap.
        const int64_t next = &reader == &writer ? band : std::max<int64_t>(reader.band_at(writer.turn_of(band)) + 1, 0);
        const int64_t needed = copy != nullptr ? next : first_row(*read.window, reader, next);
        if (next < reader.count && needed < row_count(type))
          trail.lead = std::max(trail.lead, (band + 1) * writer.rows * row_bytes(result) - needed * row_bytes(type));
      }
    }
  }
  return trail.lead < result.bytes() ? std::optional{trail} : std::nullopt;
}

std::optional<Chain> ChainMaker::make(const ChainChoice& choice) const {
  Chain chain{choice.first};
  if (!is_closed(choice.first, choice.first + choice.length - 1) || !set_paces(chain, choice)) return {};
  for (Ring& ring : chain.rings)
    if (!size_ring(ring, chain, choice.slack)) return {};
  for (size_t k = chain.first; k <= chain.last(); ++k) {
    for (const Read& read : reads_[k].value()) {
      const Ring* ring = chain.ring_of(read.value);
      if ((ring != nullptr && !ring->is_copy) ||
          std::ranges::count(chain.trails, layering_.homes[read.value], &Trail::home) > 0)
        continue;
      if (const auto trail = trail_behind(read.value, chain)) chain.trails.push_back(*trail);
    }
  }
  return chain;
}

}  // namespace convmill::graph
