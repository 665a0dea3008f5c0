#include "targets/target.h"

#include <array>

#include "ir/walk.h"
#include "lower/conv.h"
#include "schedule/schedule.h"
#include "targets/c/portable.h"

namespace convmill {

std::string_view name_of(Precision precision) {
  constexpr std::array names{"float32", "tf32", "float16", "bfloat16"};
  return names.at(static_cast<size_t>(precision));
}

Scheduled schedule_layer(const Target& target, const graph::Graph& graph, const graph::Layer& layer) {
  std::vector<std::pair<std::string, std::string>> declined;
  for (const Strategy& strategy : target.strategies) {
    if (!strategy.suits(graph, layer)) continue;
    try {
      Scheduled scheduled = strategy.build(graph, layer);
      scheduled.strategy = strategy.name;
      scheduled.declined = std::move(declined);
      return scheduled;
    } catch (const ir::ScheduleError& refusal) {
      declined.emplace_back(strategy.name, refusal.message());
    }
  }
  Scheduled portable =
      target.last_resort ? target.last_resort(graph, layer) : Scheduled{schedule_portable(graph, layer)};
  std::string reasons;
  for (const auto& [name, reason] : declined)
    reasons += fmt::format("{}{}: {}", reasons.empty() ? "" : "; ", name, reason);
  portable.strategy = "plain loops";
  portable.declined = std::move(declined);
  if (is_conv(graph, layer)) portable.fallback = reasons.empty() ? "the target has no instruction for it" : reasons;
  if (target.runs<Simulator>() != nullptr)
    portable.remarks.on_host = reasons.empty() ? "the accelerator has no instruction that means the same" : reasons;
  if (target.runs<OnBoard>() != nullptr)
    portable.remarks.scalar = reasons.empty() ? "the target has no instruction for it" : reasons;
  return portable;
}

double cost_of_bands(const graph::Graph& graph, const graph::Layer& layer, int64_t rows) {
  constexpr int64_t per_call = 100, per_byte_read_again = 3;
  const graph::Read first = reads_of(graph, layer).value().at(0);
  int64_t cycles = per_call + (is_conv(graph, layer) ? graph.type(layer.head().inputs[1]).bytes() : 0);
  if (first.window && first.window->span > first.window->stride)
    cycles += per_byte_read_again * (first.window->span - first.window->stride) * row_bytes(graph.type(first.value));
  const int64_t bands = result_rows(graph, layer) / rows;
  return static_cast<double>(cycles * bands);
}

bool is_conv(const graph::Graph&, const graph::Layer& layer) {
  return std::holds_alternative<graph::Conv2d>(layer.head().op);
}

bool is_channelwise(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && ConvShape::of(graph, layer.head()).is_channelwise();
}

bool has_sum(const ir::Kernel& conv) { return touches(conv.body, "kernel"); }

void require_sum(const ir::Kernel& conv) {
  if (!has_sum(conv)) throw ir::ScheduleError{conv.name, "every tap falls on padding"};
}

}  // namespace convmill
