#include "targets/cortex_m/layer_schedule.h"

#include <algorithm>

#include "ir/simplify.h"
#include "lower/short_scaling.h"
#include "support/lists.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/kernels/spread.h"
#include "targets/cortex_m/kernels/unpack.h"

namespace convmill::cortex_m {

using namespace ir;

LayerSchedule::LayerSchedule(const Machine& machine, Lowered lowered, int64_t elements, int64_t bands)
    : Schedule{with_short_scalings(std::move(lowered.kernel), machine.isa == Isa::helium ? Multiplies::rounded_halves
                                                              : machine.isa == Isa::dsp  ? Multiplies::upper_halves
                                                                                         : Multiplies::lower_halves)},
      machine_{machine},
      values_{std::move(lowered.values)},
      elements_{elements} {
  // A table takes flash, so each of its bytes must be read a few times over.
  const int64_t largest = machine.aim == Optimize::flash ? 256 : 8 << 10, reads = machine.isa == Isa::helium ? 4 : 2;
  tabulate({.least_operations = 4,
            .most_bytes = std::min(largest, elements * bands / reads),
            .loads_starts = machine.isa == Isa::helium});
  const For* outermost = kernel().body.size() == 1 ? kernel().body[0].as<For>() : nullptr;
  if (outermost == nullptr) throw ScheduleError{kernel().name, "it is not one nest of loops"};
  const Var loop = outermost->var;
  split(loop, all, loop, as_integer(outermost->extent).value());
}

std::vector<Var> LayerSchedule::separate(const std::string& buffer, const std::vector<Var>& loops) {
  const std::vector<Var> own = numbered(buffer + "_at", loops.size());
  defer(loops[0], own[0]).place(buffer, arena_memory);
  for (size_t k = 1; k < loops.size(); ++k) rename({loops[k], own[0]}, own[k]);
  return own;
}

void LayerSchedule::each_element(const std::vector<Var>& loops) {
  constexpr int64_t least_unrolled = 256;
  const int64_t unrolled = elements_ >= 16 * least_unrolled ? 8 : 4;
  const Var &inner = loops.back(), lane{"each"};
  coalesce(loops[0]);
  scalar_ = "the core has no vectors for its arithmetic";
  if (machine_.isa == Isa::helium) {
    try {
      Schedule vectors = *this;
      vectors.split(inner, inner, lane, helium().widest).partition(inner).vectorize(lane, helium().instructions);
      Schedule::operator=(std::move(vectors));
      scalar_.reset();
      return;
    } catch (const ScheduleError& refusal) {
      scalar_ = refusal.message();
    }
  }
  const bool has_floats = std::ranges::any_of(kernel().parameters, [](const Buffer& b) { return is_float(b->dtype); });
  if (machine_.aim == Optimize::speed && machine_.isa != Isa::thumb && elements_ >= least_unrolled && !has_floats)
    split(inner, inner, lane, unrolled).partition(inner).unroll({lane});
}

void LayerSchedule::preload_tables(std::string_view prefix, const Var& loop, std::optional<Interval> weights) {
  const PreloadLoops copy = preload(prefix, loop);
  if (!weights || !fit_nibbles(*weights)) {
    tensorize(copy.once, [&](const SiteNest& nest) {
      return Spread::of(machine_.isa, nest.target()->dtype, 0, nest, copy.element).kernel();
    });
    return;
  }
  encode(copy.once, [&](const SiteNest& nest) -> Encoding {
    const Buffer table = nest.source();
    const auto form = NibbleTable::of(table->data.value(), weights->low, machine_.isa == Isa::helium ? 4 : 1);
    return {unpack_kernel(machine_.isa, form),
            [=](const SiteNest& at) { return form.packed(std::bind_front(at.constant(table->name), 0)); }};
  });
}

Scheduled LayerSchedule::finish() {
  // Each look-up is likely to miss the cache of flash.
  for (const Buffer& table : std::vector{kernel().parameters}) {
    const bool is_looked_up = table->data && (table->name.starts_with(tabulated_prefix) || table->name == "table");
    if (is_looked_up && machine_.should_preload(table->bytes(), 8 * elements_ / table->bytes()))
      preload_tables(table->name, all);
  }
  Scheduled result{Lowered{kernel(), values_}};
  result.kernel.body = expand_unrolled(std::move(result.kernel.body));
  result.remarks.scalar = scalar_;
  return result;
}

ConvSchedule::ConvSchedule(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer,
                           const SumScaling& sums, const std::optional<TabledScaling>& scaling)
    : ConvSchedule{
          machine, graph, layer, sums, scaling ? scaling : Scale::numbers_for(machine.isa, sums), scaling.has_value()} {
}

ConvSchedule::ConvSchedule(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer,
                           const SumScaling& sums, const std::optional<TabledScaling>& scaling, bool is_same_kernel)
    : LayerSchedule{machine,
                    graph,
                    layer,
                    {.data_origin = sums.origin,
                     .tabled_scaling = scaling ? &*scaling : nullptr,
                     .keeps_result = scaling.has_value()}},
      scaler_{is_same_kernel ? Scaler::same_kernel
              : scaling      ? Scaler::own_kernel
                             : Scaler::loops},
      form_{scaling ? scaling->form : ScalingForm{}},
      zero_point_{sums.zero_point} {
  if (!touches(kernel().body, "data")) throw ScheduleError{"conv", "every tap falls on padding"};
  const ConvLoops loops;
  prove_parallel({all, loops.n, loops.y, loops.x, loops.k});
}

void ConvSchedule::separate_steps(const std::vector<Var>& loops, const Var& part, const Var& first) {
  if (touches(kernel().body, "kept")) rest_loops_ = separate("kept", loops);
  if (scaler_ == Scaler::same_kernel) {
    fuse(part, first, first);
    return;
  }
  narrow_sum("sum");
  scale_loops_ = separate("sum", loops);
  reorder(concatenated<Var>({{part}, loops}));
  const size_t filters = loops.size() - 1;
  std::vector<AxisPart> axes{{filters + 1, 1, 0}};
  for (size_t axis = 0; axis < filters; ++axis) axes.push_back({axis, 1, 0});
  const int64_t count = buffer("sum")->shape[filters];
  axes.push_back({filters, 1, scaler_ == Scaler::own_kernel ? Scale::room_for(machine_.isa, count) : count});
  lay_out("sum", axes);
}

void ConvSchedule::schedule_later_steps() {
  if (scaler_ == Scaler::own_kernel) {
    const Var &p = scale_loops_[scale_loops_.size() - 2], &k = scale_loops_.back();
    encode(p, [&](const SiteNest& nest) -> Encoding {
      const Scale scale{.isa = machine_.isa,
                        .form = form_,
                        .zero_point = zero_point_,
                        .pixels = nest.extent(p),
                        .channels = nest.extent(k),
                        .pitch = nest.stride(nest.source(), p),
                        .out_pitch = nest.stride(nest.target(), p),
                        .loop_bytes = machine_.loop_bytes()};
      return {scale.kernel(), [scale](const SiteNest& at) { return scale.table(at.constant("scaling")); }};
    });
  }
  if (scaler_ == Scaler::loops) each_element(scale_loops_);
  if (!rest_loops_.empty()) each_element(rest_loops_);
}

SumScaling integer_sums(const graph::Graph& graph, const graph::Layer& layer, int32_t origin) {
  const graph::Node& node = layer.head();
  for (const graph::ValueId value : {node.inputs[0], node.inputs[1]}) {
    const DType dtype = graph.type(value).dtype;
    if (is_float(dtype) || size_of(dtype) > 2) throw ScheduleError{"conv", "it multiplies {}", name_of(dtype)};
  }
  if (!has_constant_weights(graph, node)) throw ScheduleError{"conv", "its weights are not constant"};
  SumScaling sums = SumScaling::of(graph, layer, origin);
  if (!Interval::of(DType::int16).contains(sums.weights)) throw ScheduleError{"conv", "its weights do not fit int16"};
  return sums;
}

int64_t kept_bytes(const graph::Graph& graph, const graph::Layer& layer) {
  const bool has_rest =
      layer.nodes.size() > 2 || (layer.nodes.size() == 2 && !graph::is_any<graph::Clamp>(layer.nodes[1].op));
  return has_rest ? size_of(graph.type(layer.head().output).dtype) : 0;
}

}  // namespace convmill::cortex_m
