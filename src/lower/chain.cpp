#include "lower/chain.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/instruction.h"
#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill {
namespace {

using namespace ir;

Call call_from(Instruction instruction, const std::vector<Ref>& firsts) {
  Call call = call_of(std::move(instruction));
  for (size_t k = 0; k < firsts.size(); ++k)
    call.arguments.emplace_back(View{firsts[k], call.instruction->operands[k].strides});
  return call;
}

/// `to` may overlap `from`, if it comes first.
Call move_elements(const Ref& to, const Ref& from, int64_t count) {
  const DType dtype = to.buffer->dtype;
  const Operand target = operand(Role::out, "to", dtype, {count}), source = operand(Role::in, "from", dtype, {count});
  return call_from({.name = fmt::format("move_x{}", count),
                    .operands = {target, source},
                    .meaning = copying(target, source),
                    .text = fmt::format("memmove($to, $from, {});", count * size_of(dtype))},
                   {to, from});
}

Stmt fill_elements(const Ref& first, int64_t count, double value) {
  const DType dtype = first.buffer->dtype;
  const Var i{"i"};
  if (size_of(dtype) > 1 && value != 0)
    return For{i, count, {Store{{first.buffer, {first.indices[0] + i}}, constant(dtype, value)}}};
  const Operand target = operand(Role::out, "to", dtype, {count});
  return call_from({.name = fmt::format("fill_x{}", count),
                    .operands = {target},
                    .meaning = {For{i, count, {Store{target.at(i), constant(dtype, value)}}}},
                    .text = fmt::format("memset($to, {}, {});", std::lround(value), count * size_of(dtype))},
                   {first});
}

class TurnWriter {
 public:
  TurnWriter(const graph::Graph& graph, const graph::Layering& layering, const graph::Chain& chain)
      : graph_{graph}, layering_{layering}, chain_{chain} {
    for (const graph::Ring& ring : chain.rings) {
      parameters().push_back(make_buffer(fmt::format("ring{}", parameters().size()), graph.type(ring.value).dtype,
                                         {ring.rows() * row_elements(ring.value)}));
    }
  }

  Lowered finish(std::span<const Lowered> bands) {
    Block start, turn;
    for (const graph::Ring& ring : chain_.rings) {
      if (ring.fill)
        start.push_back(fill_elements(in_ring(ring, 0), ring.rows() * row_elements(ring.value), *ring.fill));
      if (!ring.is_copy) continue;
      const Ref row = in_whole(ring.value, band_of(ring.pace));
      turn.push_back(advance(ring, move_elements(newest(ring), row, row_elements(ring.value))));
    }
    for (size_t k = 0; k < bands.size(); ++k) {
      const graph::Layer& layer = layering_.layers[chain_.first + k];
      const Call band = call_band(layer, chain_.paces[k], bands[k]);
      const graph::Ring* ring = chain_.ring_of(layer.output());
      turn.push_back(ring != nullptr ? advance(*ring, band) : If{is_turn_of(chain_.paces[k]), {band}});
    }
    start.emplace_back(For{turn_, chain_.turns(), std::move(turn)});
    result_.kernel.name = fmt::format("chain_{}", chain_.first);
    result_.kernel.body = simplify(std::move(start));
    return std::move(result_);
  }

 private:
  std::vector<Buffer>& parameters() { return result_.kernel.parameters; }
  int64_t row_elements(graph::ValueId id) const { return row_bytes(graph_.type(id)) / size_of(graph_.type(id).dtype); }

  Expr band_of(const graph::Pace& pace) const { return (turn_ - pace.first_turn) / pace.period; }
  Expr is_turn_of(const graph::Pace& pace) const {
    return both(both(less_equal(pace.first_turn, turn_), less_equal(turn_, pace.turn_of(pace.count - 1))),
                less((turn_ - pace.first_turn) % pace.period, 1));
  }

  Ref in_whole(graph::ValueId value, const Expr& row, bool is_planar = false) {
    const graph::ValueId home = layering_.homes[value];
    const std::string name = fmt::format("tensor{}", home);
    const auto view = layering_.views.find(home);
    const auto with_gaps = [&](int64_t elements) {
      return view != layering_.views.end() ? elements / graph_.type(value).shape[3] * view->second.pitch : elements;
    };
    const graph::TensorType& type = graph_.type(home);
    if (result_.values.emplace(name, home).second)
      parameters().push_back(make_buffer(name, type.dtype, {with_gaps(element_count(type.shape))}));
    return {*std::ranges::find(parameters(), name, &BufferInfo::name),
            {row * (is_planar ? graph_.type(value).shape[3] : with_gaps(row_elements(value)))}};
  }

  Ref in_ring(const graph::Ring& ring, const Expr& row) {
    return {parameters()[&ring - chain_.rings.data()], {row * row_elements(ring.value)}};
  }
  Expr slot_of(const graph::Ring& ring) const { return (band_of(ring.pace) + ring.phase) % ring.slots; }
  Ref newest(const graph::Ring& ring) { return in_ring(ring, ring.kept + slot_of(ring) * ring.pace.rows); }

  /// Where a tensor's row is at present, for a layer that has this turn.
  Ref place_of(graph::ValueId value, const graph::Pace& pace, const Expr& row, bool is_planar) {
    const graph::Ring* ring = chain_.ring_of(value);
    if (ring == nullptr) return in_whole(value, row, is_planar);
    const Expr at = ring->kept + row - (band_of(ring->pace) - slot_of(*ring)) * ring->pace.rows;
    // In terms of the layer's own band, most of that cancels.
    const Var band{"band"};
    const Expr by_band = simplify(substitute(at, turn_, pace.first_turn + band * pace.period));
    return in_ring(*ring, substitute(by_band, band, band_of(pace)));
  }

  /// Makes room in a ring, and adds a band to it: what `make` writes or, past the tensor's end, padding.
  Stmt advance(const graph::Ring& ring, Stmt make) {
    const int64_t row = row_elements(ring.value);
    Block steps, padding;
    if (ring.kept > 0) {
      const Ref last_rows = in_ring(ring, ring.rows() - ring.kept);
      steps.emplace_back(If{less(slot_of(ring), 1), {move_elements(in_ring(ring, 0), last_rows, ring.kept * row)}});
    }
    if (ring.fill) padding.push_back(fill_elements(newest(ring), ring.pace.rows * row, *ring.fill));
    const int64_t bands = graph::row_count(graph_.type(ring.value)) / ring.pace.rows;
    if (ring.pace.count > bands)
      steps.emplace_back(If{less(turn_, ring.pace.turn_of(bands)), {std::move(make)}, padding});
    else
      steps.push_back(std::move(make));
    return If{is_turn_of(ring.pace), steps};
  }

  Call call_band(const graph::Layer& layer, const graph::Pace& pace, const Lowered& band) {
    const std::vector<graph::Read> reads = reads_of(graph_, layer).value();
    const Expr first_row = band_of(pace) * pace.rows;
    Instruction instruction{.name = band.kernel.name, .meaning = band.kernel.body};
    std::vector<Ref> firsts;
    for (const Buffer& parameter : band.kernel.parameters) {
      if (parameter->data) continue;
      const auto k = static_cast<size_t>(band.values.at(parameter->name));
      instruction.operands.push_back(
          {k < reads.size() ? Role::in : Role::out, parameter, strides_of(parameter->shape)});
      if (k >= reads.size())
        firsts.push_back(place_of(layer.output(), pace, first_row, makes_planes(layer)));
      else if (const std::optional<graph::RowWindow>& window = reads[k].window)
        firsts.push_back(
            place_of(reads[k].value, pace, first_row * window->stride - window->pad_before, reads[k].is_planar));
      else
        firsts.push_back(in_whole(reads[k].value, 0));
    }
    return call_from(std::move(instruction), firsts);
  }

  const graph::Graph& graph_;
  const graph::Layering& layering_;
  const graph::Chain& chain_;
  const Var turn_{"turn"};
  Lowered result_;
};

}  // namespace

Lowered lower_turns(const graph::Graph& graph, const graph::Layering& layering, const graph::Chain& chain,
                    std::span<const Lowered> bands) {
  return TurnWriter{graph, layering, chain}.finish(bands);
}

}  // namespace convmill
