#pragma once

#include "lower/tabled_scaling.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {

/// A layer's loops, with the steps that its schedule shares with the others. Its arithmetic starts in the shortest
/// exact forms that the core has, and with tables where they pay.
class LayerSchedule : public ir::Schedule {
 public:
  LayerSchedule(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer,
                const LowerOptions& options = {})
      : LayerSchedule{machine, lower(graph, layer, options), element_count(graph.type(layer.output()).shape),
                      layer.bands} {}

  /// A loop of one iteration, around all the others. It must stay there.
  const ir::Var all{"all"};

  /// Gives the last statement of a nest around `buffer` loops of its own, which it returns, and the buffer to the
  /// arena.
  std::vector<ir::Var> separate(const std::string& buffer, const std::vector<ir::Var>& loops);
  /// Schedules a nest around one store, whose extents are constant: in Helium's vectors if it can, and else unrolled.
  void each_element(const std::vector<ir::Var>& loops);
  /// Has each iteration start by copying its tables to RAM. `weights` that fit 4 bits take only those in flash.
  void preload_tables(std::string_view prefix, const ir::Var& loop, std::optional<ir::Interval> weights = {});
  Scheduled finish();

 protected:
  const Machine& machine_;

 private:
  LayerSchedule(const Machine& machine, Lowered lowered, int64_t elements, int64_t bands);

  std::map<std::string, graph::ValueId> values_;
  int64_t elements_;
  std::optional<std::string> scalar_;
};

/// The same for an integer convolution with constant weights.
class ConvSchedule : public LayerSchedule {
 public:
  /// Where the sums become results: in the micro-kernel that makes them, in another, or in loops of C.
  enum class Scaler : uint8_t { same_kernel, own_kernel, loops };

  /// `scaling` is what the DSP micro-kernel that makes the sums can do with them, if anything.
  ConvSchedule(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer, const SumScaling& sums,
               const std::optional<TabledScaling>& scaling);

  /// Parts the sums from their scaling, and that from the rest of the layer, in a nest whose last loops are over pixels
  /// and filters. Those of each sum must be `part`, which cuts it so that nothing overflows, and then `first`.
  void separate_steps(const std::vector<ir::Var>& loops, const ir::Var& part, const ir::Var& first);
  /// Schedules those later steps, once all extents are constant.
  void schedule_later_steps();

 private:
  ConvSchedule(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer, const SumScaling& sums,
               const std::optional<TabledScaling>& scaling, bool is_same_kernel);

  Scaler scaler_;
  ScalingForm form_;
  int32_t zero_point_;
  std::vector<ir::Var> scale_loops_, rest_loops_;
};

/// What the weights prove about the sums, with `origin` taken from the data. Declines any other kind of convolution.
SumScaling integer_sums(const graph::Graph& graph, const graph::Layer& layer, int32_t origin = 0);
/// The scratch for each result that waits for the rest of its layer.
int64_t kept_bytes(const graph::Graph& graph, const graph::Layer& layer);

}  // namespace convmill::cortex_m
