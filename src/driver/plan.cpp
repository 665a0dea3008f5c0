#include "driver/plan.h"

#include <algorithm>
#include <numeric>

#include "emit/c_kernel.h"
#include "emit/flash.h"
#include "graph/chain_search.h"
#include "lower/conv.h"
#include "support/error.h"

namespace convmill {
namespace {

/// A plan without its loops.
struct Draft {
  std::vector<graph::Chain> chains;
  /// For each layer: the rows of its bands, or 0 if it runs whole; and what its schedule favours.
  std::vector<int64_t> rows;
  std::vector<Optimize> aims;
  graph::ArenaPlan arena;
  int64_t stack_bytes = 0, port_bytes = 0;

  int64_t ram_bytes() const { return arena.bytes + stack_bytes + port_bytes; }
};

int64_t bytes_of_ports(const graph::Graph& graph) {
  int64_t bytes = 0;
  for (const auto& ports : {graph.caller_inputs(), graph.caller_outputs()})
    for (const graph::Port& port : ports) bytes += graph.type(port.value).bytes();
  return bytes;
}

class Planner {
 public:
  Planner(const graph::Graph& graph, const graph::Layering& layering, const Target& target,
          const CompileOptions& options)
      : graph_{graph},
        layering_{layering},
        options_{options},
        target_{target},
        request_{.alignment = target_.alignment, .holds_ports = options.ports_in_arena},
        port_bytes_{(options.ports_in_arena ? 0 : bytes_of_ports(graph)) +
                    graph::state_offsets(graph, target.alignment).back()} {}

  /// Tries the schedules that were asked for, and then those that are smaller.
  Plan plan() {
    const Optimize asked = options_.for_target.optimize;
    std::vector<Optimize> aims{asked};
    if (options_.max_ram && asked != Optimize::ram) aims.push_back(Optimize::ram);
    if (options_.max_flash && asked != Optimize::flash) aims.push_back(Optimize::flash);
    int64_t least_ram = INT64_MAX;
    std::optional<Draft> least_flash;
    for (const Optimize aim : aims) {
      std::optional<Draft> draft;
      if (asked != Optimize::ram) draft = quickest(aim, options_.max_ram);
      if (!draft) draft = smallest(aim);
      least_ram = std::min(least_ram, draft->ram_bytes());
      if (draft->ram_bytes() > options_.max_ram.value_or(INT64_MAX)) continue;
      if (!fits(*draft) && asked == Optimize::ram && !draft->chains.empty())  // chains take a little code
        draft = quickest(aim, options_.max_ram).value_or(*draft);
      if (fits(*draft)) return finish(aim != asked ? improved(*draft, asked) : *draft, aim);
      if (!least_flash || flash_bytes(*draft) < flash_bytes(*least_flash)) least_flash = draft;
    }
    if (least_flash) return finish(*least_flash, least_flash->aims.empty() ? asked : least_flash->aims.front());
    ModelError error{"--max-ram", "no plan fits in {} bytes of RAM; the smallest needs {}",
                     options_.max_ram.value_or(0), least_ram};
    if (options_.ports_in_arena) throw std::move(error);
    throw std::move(error).hint(
        "the inputs and outputs take {} of those; with --io arena their bytes can be used again",
        bytes_of_ports(graph_));
  }

 private:
  struct Variant {
    Scheduled scheduled;
    int64_t scratch_bytes, stack_bytes;
  };
  using Key = std::tuple<size_t, int64_t, Optimize>;

  const Target& configured(const TargetOptions& options) {
    const auto key = [](const TargetOptions& each) { return std::tuple{each.optimize, each.threads, each.tile}; };
    if (target_.configured == nullptr || key(options) == key(options_.for_target)) return target_;
    if (!others_.contains(key(options))) others_.emplace(key(options), target_.configured(options));
    return others_.at(key(options));
  }

  /// Bands are too short to share among threads.
  const Variant& variant(size_t layer, int64_t rows, Optimize aim) {
    if (const auto known = variants_.find({layer, rows, aim}); known != variants_.end()) return known->second;
    if (options_.on_layer) options_.on_layer(layer, layering_.layers.size());
    TargetOptions options = options_.for_target;
    options.optimize = aim;
    const auto chosen = options_.choices.find(tuning_name(graph_, layering_.layers[layer]));
    if (chosen != options_.choices.end()) options.tile = chosen->second;
    std::optional<graph::Band> band;
    if (rows > 0) {
      band = band_of(graph_, layering_.layers[layer], rows);
      options.threads = 1;
    }
    Scheduled scheduled =
        schedule_layer(configured(options), band ? band->graph : graph_, band ? band->layer : layering_.layers[layer]);
    const ir::Kernel& kernel = scheduled.kernel;
    const int64_t scratch = scratch_bytes(kernel.body, target_.alignment) * (is_threaded(kernel) ? options.threads : 1);
    const int64_t stack = target_.stack_bytes != nullptr ? target_.stack_bytes(kernel) : 0;
    return variants_
        .emplace(Key{layer, rows, aim}, Variant{std::move(scheduled), round_up(scratch, target_.alignment), stack})
        .first->second;
  }
  const Variant& variant(const Draft& draft, size_t layer) {
    return variant(layer, draft.rows[layer], draft.aims[layer]);
  }

  void place(Draft& draft) {
    graph::ArenaRequest request = request_;
    request.chains = draft.chains;
    draft.stack_bytes = 0;
    for (size_t k = 0; k < layering_.layers.size(); ++k) {
      request.scratch_bytes.push_back(variant(draft, k).scratch_bytes);
      draft.stack_bytes = std::max(draft.stack_bytes, variant(draft, k).stack_bytes);
    }
    draft.arena = graph::plan_arena(graph_, layering_, request);
  }

  Draft drafted(std::vector<graph::Chain> chains, Optimize aim) {
    const size_t count = layering_.layers.size();
    Draft draft{std::move(chains), std::vector<int64_t>(count), std::vector(count, aim)};
    for (const graph::Chain& chain : draft.chains)
      for (size_t k = 0; k < chain.paces.size(); ++k) draft.rows[chain.first + k] = chain.paces[k].rows;
    draft.port_bytes = port_bytes_;
    place(draft);
    return draft;
  }

  bool has_chains() const { return target_.runs<Simulator>() == nullptr && target_.runs<OnGpu>() == nullptr; }
  /// Many plans have the fewest live bytes. Those that the simplest costs prefer have short chains, which pack best.
  const graph::ChainSearch& search(bool for_least = false) {
    const bool is_simple = for_least && target_.chain_costs.of_layer;
    return searches_
        .try_emplace(is_simple, graph_, layering_, request_,
                     is_simple ? graph::ChainCosts{cost_of_bands} : target_.chain_costs, true)
        .first->second;
  }

  /// Scheduling is slow, so a band counts as needing no scratch until a draft has used it.
  graph::ChainSearch::Scratch known_scratch(Optimize aim) const {
    return [this, aim](size_t layer, int64_t rows) {
      const auto known = variants_.find({layer, rows, aim});
      return known != variants_.end() ? known->second.scratch_bytes : 0;
    };
  }

  /// The quickest draft in which no more than so many bytes of the arena are live at once.
  std::optional<Draft> with_live_bytes(Optimize aim, int64_t bytes, bool for_least = false) {
    for (;;) {
      const size_t known = variants_.size();
      std::optional<std::vector<graph::Chain>> chains = search(for_least).quickest(bytes, known_scratch(aim));
      if (!chains) return {};
      Draft draft = drafted(*std::move(chains), aim);
      if (variants_.size() == known) return draft;
    }
  }

  /// The same draft, unless chains save a quarter of its RAM for under 2% of its time. Each 1% must save a tenth.
  Draft thrifty(Draft whole) {
    constexpr double most_cost = 0.02, least_saving = 0.25, saving_for_cost = 10;
    constexpr int64_t steps = 32, band_scratch = 4096;
    double time = 0;
    for (const graph::Layer& layer : layering_.layers) time += target_.chain_costs.of_layer(graph_, layer);
    // Bands are not scheduled yet. They keep to a few KiB of scratch.
    const auto scratch = [&](size_t layer, int64_t rows) {
      return std::min(variant(layer, 0, Optimize::speed).scratch_bytes, rows > 0 ? band_scratch : INT64_MAX);
    };
    const auto share = [&](int64_t bytes) {
      return static_cast<double>(bytes) / static_cast<double>(whole.ram_bytes());
    };
    // Scratch beyond that was spent on speed, and is no saving to take back.
    const int64_t start =
        std::min(whole.arena.live_bytes, graph::plan_arena(graph_, layering_, request_).live_bytes + band_scratch);
    std::optional<int64_t> best;
    double best_gain = 0;
    for (int step = 1; step < steps; ++step) {
      const int64_t bytes = start * (steps - step) / steps;
      const double saving = share(start - bytes);
      if (saving < least_saving) continue;
      const double cost = search().cost_of_quickest(bytes, scratch) / time;
      if (!(cost < most_cost)) break;
      if (saving - saving_for_cost * cost > best_gain)
        std::tie(best, best_gain) = std::pair{bytes, saving - saving_for_cost * cost};
    }
    if (!best) return whole;
    Draft chained = drafted(search().quickest(*best, scratch).value(), Optimize::speed);
    return share(chained.ram_bytes()) <= 1 - least_saving ? chained : whole;
  }

  std::optional<Draft> quickest(Optimize aim, std::optional<int64_t> limit) {
    std::vector<graph::Chain> chains;
    if (aim == Optimize::speed && target_.chain_costs.saving) {
      const graph::ChainSearch quick{graph_, layering_, request_, target_.chain_costs, false};
      chains = quick.quickest(INT64_MAX, known_scratch(aim)).value();
    }
    std::optional<Draft> draft = drafted(chains, aim);
    if (aim == Optimize::speed && target_.chain_costs.of_layer) draft = thrifty(*std::move(draft));
    // The stack and the gaps in the arena come on top of the live bytes, so each miss lowers the allowance for those.
    constexpr int most_attempts = 24;
    int64_t allowance = limit.value_or(0) - port_bytes_ - draft->stack_bytes / 2;
    for (int attempt = 0; draft && draft->ram_bytes() > limit.value_or(INT64_MAX); ++attempt) {
      if (!has_chains() || attempt == most_attempts) return {};
      if (attempt > 0) allowance = std::min(allowance, draft->arena.live_bytes) - 1;
      if (attempt > most_attempts / 2) allowance -= draft->ram_bytes() - limit.value_or(0);
      draft = with_live_bytes(aim, allowance);
    }
    return draft;
  }

  /// The fewest live bytes may pack badly, so it also tries a little more.
  Draft smallest(Optimize aim) {
    if (!has_chains()) return drafted({}, aim);
    std::optional<Draft> best;
    while (!best) best = with_live_bytes(aim, search(true).least_bytes(known_scratch(aim)), true);
    constexpr int steps = 4;
    const int64_t least = best->arena.live_bytes, gaps = best->arena.bytes - least;
    for (int step = 1; step <= steps && gaps > 0; ++step) {
      const std::optional<Draft> draft = with_live_bytes(aim, least + gaps * step / steps, true);
      if (draft && draft->ram_bytes() <= best->ram_bytes()) best = draft;
    }
    return *best;
  }

  int64_t flash_bytes(const Draft& draft) {
    std::vector<const ir::Kernel*> kernels;
    for (size_t k = 0; k < layering_.layers.size(); ++k) kernels.push_back(&variant(draft, k).scheduled.kernel);
    return flash_.of(kernels, std::ranges::count_if(draft.rows, [](int64_t rows) { return rows > 0; }));
  }

  bool fits(const Draft& draft) {
    return draft.ram_bytes() <= options_.max_ram.value_or(INT64_MAX) &&
           (!options_.max_flash || flash_bytes(draft) <= *options_.max_flash);
  }

  /// Spends what room is left on the schedules that were asked for, from the layer with the most work.
  Draft improved(Draft draft, Optimize asked) {
    constexpr size_t most_layers = 100;
    std::vector<size_t> order(layering_.layers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t k) {
      const graph::Layer& layer = layering_.layers[k];
      return is_conv(graph_, layer) ? ConvShape::of(graph_, layer.head()).macs() : graph_.type(layer.output()).bytes();
    });
    order.resize(std::min(order.size(), most_layers));
    for (const size_t layer : order) {
      Draft changed = draft;
      changed.aims[layer] = asked;
      place(changed);
      if (fits(changed)) draft = std::move(changed);
    }
    return draft;
  }

  Plan finish(const Draft& draft, Optimize aim) {
    TargetOptions options = options_.for_target;
    options.optimize = aim;
    Plan plan{configured(options).dialect, draft.chains, {}, draft.arena};
    for (size_t k = 0; k < layering_.layers.size(); ++k) plan.layers.push_back(variant(draft, k).scheduled);
    if (target_.stack_bytes != nullptr) plan.stack_bytes = draft.stack_bytes;
    return plan;
  }

  const graph::Graph& graph_;
  const graph::Layering& layering_;
  const CompileOptions& options_;
  const Target& target_;
  const graph::ArenaRequest request_;
  /// Of the state, and of the inputs and outputs if they lie outside the arena.
  const int64_t port_bytes_;
  std::map<bool, graph::ChainSearch> searches_;
  std::map<std::tuple<Optimize, int, int>, Target> others_;
  std::map<Key, Variant> variants_;
  FlashBound flash_{target_.dialect, target_.code_sizes};
};

}  // namespace

Plan make_plan(const graph::Graph& graph, const graph::Layering& layering, const Target& target,
               const CompileOptions& options) {
  return Planner{graph, layering, target, options}.plan();
}

}  // namespace convmill
