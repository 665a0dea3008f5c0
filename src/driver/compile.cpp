#include "driver/compile.h"

#include "driver/plan.h"
#include "driver/precision.h"
#include "emit/package.h"
#include "graph/checks.h"
#include "graph/optimize.h"
#include "graph/print.h"
#include "graph/views.h"
#include "lower/chain.h"
#include "lower/conv.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

/// A step with everything but the places of its tensors.
Step make_step(const graph::Graph& graph, const graph::Layer& layer, const Scheduled& scheduled) {
  Step step{.name = layer.head().name,
            .result = graph.type(layer.output()),
            .strategy = scheduled.strategy,
            .declined = scheduled.declined,
            .fallback = scheduled.fallback,
            .remarks = scheduled.remarks,
            .kernel = scheduled.kernel,
            .values = scheduled.values,
            .launches = scheduled.launches};
  for (const graph::Node& node : layer.nodes)
    step.operators += fmt::format("{}{}", step.operators.empty() ? "" : "+", graph::name_of(node.op));
  if (layer.lies_within.contains(layer.output())) step.pitch = layer.lies_within.at(layer.output()).back();
  if (is_conv(graph, layer)) step.macs = ConvShape::of(graph, layer.head()).macs();
  if (const auto* check = std::get_if<graph::Check>(&layer.head().op)) step.check = *check;
  return step;
}

/// If the last output is a convolution's, on a GPU. An epilogue may overwrite that, so it is fused only where no layer
/// follows.
void add_epilogue(Program& program, const graph::Graph& graph, const graph::Layering& layering, const Plan& plan) {
  for (size_t k = 0; k < layering.layers.size(); ++k) {
    const graph::Layer& layer = layering.layers[k];
    if (!plan.layers[k].epilogue ||
        layering.homes[layer.output()] != layering.homes[graph.caller_outputs().back().value])
      continue;
    const Epilogue kernels = plan.layers[k].epilogue(graph, layer);
    program.fuses_epilogue = kernels.has_whole_runs && k + 1 == layering.layers.size() && program.steps[k].runs == 1;
    program.epilogue = program.fuses_epilogue ? kernels.fused : kernels.apart;
    return;
  }
}

InArena place_in_arena(const graph::Graph& graph, const graph::Layering& layering, const graph::ArenaPlan& arena,
                       graph::ValueId home) {
  InArena place{.offset = arena.offsets.at(home), .sliding = graph::Sliding::of(graph, home)};
  if (place.sliding) place.step_offset = arena.offsets.at(layering.place_of(graph.producer(home)->inputs[1]));
  return place;
}

Program make_program(const graph::Graph& graph, const graph::Layering& layering, const Target& target,
                     const CompileOptions& options) {
  Plan plan = make_plan(graph, layering, target, options);
  Program program{.name = options.name,
                  .target = target.name,
                  .dialect = plan.dialect,
                  .input_count = graph.caller_inputs().size(),
                  .loops = layering.loops,
                  .row_counts = graph.roles.row_counts,
                  .arena_bytes = plan.arena.bytes,
                  .arena_align = target.alignment,
                  .threads = options.for_target.threads,
                  .stack_bytes = plan.stack_bytes};
  std::map<graph::ValueId, Location> homes;
  for (const auto& [home, offset] : plan.arena.offsets) homes[home] = place_in_arena(graph, layering, plan.arena, home);
  for (const auto& ports : {graph.caller_inputs(), graph.caller_outputs()}) {
    for (const graph::Port& port : ports) {
      const graph::ValueId home = layering.homes[port.value];
      homes[home] = InPort{program.ports.size()};
      program.ports.push_back({port.name, graph.type(port.value)});
      if (options.ports_in_arena) program.ports.back().offset = plan.arena.offsets.at(home);
    }
  }
  if (!options.batched_inputs.empty() && !options.ports_in_arena && !program.dialect.is_cuda)
    for (size_t k = 0; k < program.ports.size(); ++k)
      program.ports[k].is_batched = k >= program.input_count || options.batched_inputs.contains(program.ports[k].name);
  const std::vector<int64_t> state_offsets = graph::state_offsets(graph, target.alignment);
  program.state_bytes = state_offsets.back();
  for (size_t k = 0; k < graph.roles.states.size(); ++k) {
    homes[graph.state(k)] = InState{state_offsets[k]};
    program.initial_state.emplace(state_offsets[k], graph.roles.states[k]);
  }
  for (const auto& [home, place] : layering.places) homes[home] = homes.at(place);
  for (const auto& [id, view] : layering.views)
    homes[id] = InArena{plan.arena.offsets.at(view.whole) + view.first * size_of(graph.type(id).dtype)};

  for (size_t k = 0; k < plan.layers.size(); ++k) {
    plan.layers[k].kernel.name += fmt::format("_{}", k);
    program.steps.push_back(make_step(graph, layering.layers[k], plan.layers[k]));
    program.steps[k].scratch_offset = plan.arena.scratch_offsets[k];
    // A GPU's launches cannot wait for a condition, so both branches run there.
    for (const auto& [condition, value] : layering.layers[k].guards)
      if (!program.dialect.is_cuda) program.steps[k].guards.emplace_back(homes.at(condition), value);
  }
  for (const graph::LayerLoop& loop : layering.loops) {
    for (size_t k = loop.first; k <= loop.last; ++k) {
      program.steps[k].runs *= loop.steps;
      program.steps[k].macs *= loop.steps;
    }
  }
  const auto add_places = [&](const Lowered& lowered, std::vector<Location>& places) {
    for (const ir::Buffer& parameter : std::span{lowered.kernel.parameters}.subspan(places.size()))
      places.push_back(parameter->data ? InWeights{} : homes.at(layering.homes[lowered.values.at(parameter->name)]));
  };
  for (const graph::Chain& chain : plan.chains) {
    std::vector<Lowered> bands;
    for (size_t k = chain.first; k <= chain.last(); ++k) {
      program.steps[k].pace = chain.paces[k - chain.first];
      bands.push_back({plan.layers[k].kernel, plan.layers[k].values});
    }
    if (const graph::Layer& last = layering.layers[chain.last()];
        makes_planes(last) || layering.views.contains(last.output()))
      program.steps[chain.last()].scattered = homes.at(last.output());
    const Lowered loop = lower_turns(graph, layering, chain, bands);
    Turns turns{chain.first, bands.size(), loop.kernel};
    for (const int64_t offset : plan.arena.ring_offsets[program.chains.size()])
      turns.arguments.emplace_back(InArena{offset});
    add_places(loop, turns.arguments);
    program.chains.push_back(std::move(turns));
  }
  for (size_t k = 0; k < program.steps.size(); ++k)
    if (!program.steps[k].pace) add_places(plan.layers[k], program.steps[k].arguments);
  add_epilogue(program, graph, layering, plan);
  return program;
}

}  // namespace

Compilation compile(graph::Graph model, const CompileOptions& options) {
  return compile(std::move(model), target_with(options.target, options.for_target), options);
}

Compilation compile(graph::Graph model, Target target, const CompileOptions& options) {
  if (options.name != identifier(options.name))
    throw UsageError{"--name", "'{}' cannot start a C identifier", printable(options.name)}.hint(
        "try {}", identifier(options.name));
  if (is_system_header(options.name))
    throw UsageError{"--name", "{0}.h would hide the system's header of that name, so try model_{0}", options.name};
  Compilation result{std::make_shared<Target>(std::move(target)), std::move(model)};
  result.optimized = graph::optimize(result.imported);
  result.precision = set_precision(result.optimized, *result.target, options.for_target.precision);
  const int64_t cache_bytes = result.target->cache_bytes;
  result.optimized = graph::place_in_memory(result.optimized, result.target->dialect.is_cuda, cache_bytes);
  if (result.target->dialect.is_cuda) graph::join_checks(result.optimized);
  result.layering = graph::group_layers(result.optimized);
  // A whole lasts from the first of its parts on, which can take more RAM than chains do.
  if (cache_bytes > 0 && options.for_target.optimize != Optimize::ram && !options.max_ram)
    graph::make_views(result.optimized, result.layering, cache_bytes);
  result.program = make_program(result.optimized, result.layering, *result.target, options);
  if (options.max_flash) result.flash = flash_within(*options.max_flash, result.program, *result.target);
  return result;
}

std::string tuning_name(const graph::Graph& graph, const graph::Layer& layer) {
  return fmt::format("{} {}", identifier(layer.head().name), to_string(graph.type(layer.output()).shape));
}

}  // namespace convmill
