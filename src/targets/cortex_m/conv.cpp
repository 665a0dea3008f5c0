#include "targets/cortex_m/conv_plan.h"
#include "targets/cortex_m/kernels/dsp_dot.h"
#include "targets/cortex_m/kernels/helium_dot.h"
#include "targets/cortex_m/kernels/spread.h"
#include "targets/cortex_m/kernels/thumb_dot.h"
#include "targets/cortex_m/layer_schedule.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Makes this nest, where `block` is outermost instead if its tables are preloaded once:
///
///     for n, line, phase, piece, group:
///       windows = what lies under the piece                       # spread
///       for block:
///         tables = the block's weights and scaling                # spread, if they are preloaded
///         for p, k: sum = windows . weights                       # dot
///         for p, k: kept = scaled(sum)                            # scale, unless the dot does that too
///         for p, k: out = the rest of the layer
class WindowsScheduler {
 public:
  WindowsScheduler(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer)
      : machine_{machine},
        shape_{ConvShape::of(graph, layer.head())},
        data_{graph.type(layer.head().inputs[0]).dtype},
        sums_{integer_sums(graph, layer)},
        engine_{Engine::of(machine.isa, data_, sums_.weights)},
        s_{machine, graph, layer, engine_.origin != 0 ? integer_sums(graph, layer, engine_.origin) : sums_,
           choose_finish()},
        plan_{ConvPlan::best(machine, engine_, graph, layer)} {}

  Scheduled run() {
    order_loops();
    if (plan_.is_in_place)
      s_.reshape("data", {element_count(s_.buffer("data")->shape)});
    else
      stage_windows();
    const Walk walk = parts_of_window();
    s_.linearize(loops_.ry, walk, "weights");
    s_.separate_steps({p_, loops_.k}, walk.loops[0], walk.loops[1]);
    s_.specialize(phase_).specialize(piece_).partition(block_);

    s_.peel(p_, plan_.tile_pixels).peel(loops_.k, plan_.tile_channels).distribute(p_);
    s_.encode(p_, std::bind_front(&WindowsScheduler::dot_for, this));
    if (!plan_.is_in_place) {
      s_.tensorize(column_, [&](const SiteNest& nest) {
        return Spread::of(machine_.isa, data_, engine_.origin, nest, channel_).kernel();
      });
    }
    s_.schedule_later_steps();
    if (plan_.preload != ConvPlan::Preload::never && walk.extents[0] == 1)
      s_.preload_tables(encoded_prefix, block_, sums_.weights);
    return s_.finish();
  }

 private:
  /// Paired weights raise every other sum, which may leave no exact scaling.
  std::optional<TabledScaling> choose_finish() {
    const auto is_raised = [&](int64_t k) { return engine_.is_paired && k % shape_.out_channels % 2 == 1; };
    auto chosen = engine_.isa == Isa::dsp ? DspFinish::of(sums_, is_raised) : std::nullopt;
    if (!chosen && std::exchange(engine_.is_paired, false)) chosen = DspFinish::of(sums_, is_raised);
    if (!chosen) {
      engine_.sum_bytes = 4;
      return {};
    }
    finish_ = chosen->first;
    return chosen->second;
  }

  void order_loops() {
    const auto [n, y, x, k, ry, rx, c] = loops_;
    const Var &along = plan_.goes_down ? y : x, &line = plan_.goes_down ? x : y;
    if (plan_.is_one_line) {
      s_.fuse(n, y, y).fuse(y, x, x).reshape("data",
                                             {1, 1, plan_.along.outputs, shape_.op.groups * shape_.in_channels});
      s_.split(x, n, x, plan_.along.outputs).split(x, y, x, plan_.along.outputs);
    }
    s_.reorder({line, along}).deal(along, phase_, p_, plan_.along.phases()).split(p_, piece_, p_, plan_.piece);
    s_.split(k, group_, k, shape_.out_channels).split(k, block_, k, plan_.block);
    if (plan_.preload == ConvPlan::Preload::once)
      s_.reorder({block_, n, line, phase_, piece_, group_, p_, k});
    else
      s_.reorder({piece_, group_, block_, p_, k});
  }

  void stage_windows() {
    const size_t along = plan_.goes_down ? 1 : 2, other = 3 - along;
    const Staged windows = s_.stage("data", group_, {.name = "windows", .dtype = engine_.dtype, .sparse_axes = {1, 2}});
    const std::vector<Var>& copy = windows.loops;
    column_ = copy[along];
    channel_ = copy[3];
    if (!plan_.has_whole_columns) s_.reorder({copy[other], column_});

    const bool widens = size_of(engine_.dtype) > size_of(data_);
    const int64_t columns = s_.buffer(windows.buffer)->shape[along], channels = shape_.in_channels;
    const int64_t size = std::max(columns * plan_.column, (columns - plan_.along.taps) * plan_.column + plan_.depth);
    s_.lay_out(windows.buffer, size, [&](const std::vector<Expr>& at) {
      return at[along] * plan_.column +
             (plan_.has_whole_columns
                  ? Spread::place_of(at[other] * channels + at[3], plan_.other.taps * channels, widens)
                  : at[other] * channels + Spread::place_of(at[3], channels, widens));
    });
    if (plan_.has_whole_columns)
      s_.fuse(copy[other], copy[3], copy[3]);
    else
      s_.guard(copy[other]);
  }

  /// One part, unless the sums have 64 bits and the products alone might need them.
  Walk parts_of_window() {
    const int64_t depth = plan_.depth, largest = std::max(-sums_.weights.low, sums_.weights.high);
    const bool is_safe = !sums_.is_wide || sums_.products_fit_int32() || engine_.sum_bytes == 0;
    const int64_t parts = is_safe ? 1 : ceil_div(depth, std::max<int64_t>(INT32_MAX / -INT16_MIN / largest / 2 * 2, 2));
    length_ = parts > 1 ? engine_.padded(ceil_div(depth, parts)) : depth;
    if (parts > 1) plan_.runs = 1;
    const Var part{"part"};
    Walk walk =
        engine_.isa == Isa::helium ? HeliumDot::walk(length_, engine_.lanes(depth)) : DspDot::walk(length_, plan_.runs);
    walk.loops.insert(walk.loops.begin(), part);
    walk.extents.insert(walk.extents.begin(), parts);
    walk.offset = min(part * length_, depth - length_) + walk.offset;
    return walk;
  }

  Encoding dot_for(const SiteNest& nest) const {
    const Var& k = loops_.k;
    const int64_t pixels = std::min(nest.extent(p_), plan_.tile_pixels),
                  channels = std::min(nest.extent(k), plan_.tile_channels);
    const Tiling tiling{.pixels = pixels,
                        .channels = channels,
                        .pixel_tiles = nest.extent(p_) / pixels,
                        .channel_tiles = nest.extent(k) / channels,
                        .pitch = nest.stride(nest.source(), p_),
                        .out_pitch = nest.stride(nest.target(), p_)};
    const auto with_weights = [&](const auto& dot) -> Encoding {
      return {dot.kernel(), [dot, k](const SiteNest& at) { return dot.table(at.weights(k)); }};
    };
    const int64_t offset = engine_.offset.value_or(0), code = machine_.loop_bytes();
    if (engine_.isa == Isa::thumb) return with_weights(ThumbDot{engine_.dtype, tiling, length_, offset - 128, code});
    if (engine_.isa == Isa::helium)
      return with_weights(HeliumDot{engine_.dtype, tiling, length_, engine_.lanes(plan_.depth), offset, code});
    const Packing packing = engine_.is_paired ? Packing::paired : engine_.offset ? Packing::bytes : Packing::halves;
    const DspDot dot{tiling, length_, packing, offset, finish_, code, plan_.runs};
    return {dot.kernel(), [dot, k](const SiteNest& at) { return dot.table(at.weights(k), at.constant("scaling")); }};
  }

  const Machine& machine_;
  ConvShape shape_;
  DType data_;
  SumScaling sums_;
  Engine engine_;
  DspFinish finish_;
  ConvSchedule s_;
  ConvPlan plan_;
  ConvLoops loops_;
  Var phase_{"phase"}, piece_{"piece"}, group_{"group"}, block_{"block"}, p_{"p"}, column_, channel_;
  /// Of one part of a window.
  int64_t length_ = 0;
};

}  // namespace

Scheduled schedule_windows(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  return WindowsScheduler{machine, graph, layer}.run();
}

}  // namespace convmill::cortex_m
