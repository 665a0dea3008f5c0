#include "driver/compile.h"

#include "driver/precision.h"
#include "emit/c_kernel.h"
#include "emit/source.h"
#include "graph/arena.h"
#include "graph/optimize.h"
#include "graph/print.h"
#include "ir/print.h"
#include "lower/conv.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

/// A step with everything but the places of its tensors.
Step make_step(const graph::Graph& graph, const graph::Layer& layer, size_t index, const Scheduled& scheduled) {
  Step step{.name = layer.head().name,
            .result = graph.type(layer.output()),
            .fallback = scheduled.fallback,
            .remarks = scheduled.remarks,
            .kernel = scheduled.kernel,
            .launches = scheduled.launches};
  for (const graph::Node& node : layer.nodes)
    step.operators += fmt::format("{}{}", step.operators.empty() ? "" : "+", graph::name_of(node.op));
  if (is_conv(graph, layer)) step.macs = ConvShape::of(graph, layer.head()).macs();
  step.kernel.name += fmt::format("_{}", index);
  return step;
}

Program make_program(const graph::Graph& graph, const graph::Layering& layering, const Target& target,
                     const CompileOptions& options) {
  Program program{.name = options.name,
                  .target = target.name,
                  .dialect = target.dialect,
                  .input_count = graph.inputs().size(),
                  .arena_align = target.alignment,
                  .threads = options.for_target.threads};
  graph::ArenaRequest request{.alignment = target.alignment, .holds_ports = options.ports_in_arena};
  std::vector<std::map<std::string, graph::ValueId>> values;
  for (const graph::Layer& layer : layering.layers) {
    const Scheduled scheduled = schedule_layer(target, graph, layer);
    program.steps.push_back(make_step(graph, layer, program.steps.size(), scheduled));
    request.scratch_bytes.push_back(scratch_bytes(scheduled.kernel.body, target.alignment) *
                                    (is_threaded(scheduled.kernel) ? program.threads : 1));
    values.push_back(scheduled.values);
    if (target.stack_bytes != nullptr)
      program.stack_bytes = std::max(program.stack_bytes.value_or(0), target.stack_bytes(scheduled.kernel));
  }

  const graph::ArenaPlan plan = graph::plan_arena(graph, layering, request);
  program.arena_bytes = plan.bytes;
  std::map<graph::ValueId, Location> homes;
  for (const auto& [home, offset] : plan.offsets) homes[home] = InArena{offset};
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const graph::Port& port : *ports) {
      const graph::ValueId home = layering.homes[port.value];
      homes[home] = InPort{program.ports.size()};
      program.ports.push_back({port.name, graph.type(port.value)});
      if (options.ports_in_arena) program.ports.back().offset = plan.offsets.at(home);
    }
  }
  for (size_t k = 0; k < program.steps.size(); ++k) {
    Step& step = program.steps[k];
    step.scratch_offset = plan.scratch_offsets[k];
    for (const ir::Buffer& parameter : step.kernel.parameters)
      step.arguments.push_back(parameter->data ? InWeights{} : homes.at(layering.homes[values[k].at(parameter->name)]));
  }
  return program;
}

}  // namespace

Compilation compile(graph::Graph model, const CompileOptions& options) {
  if (options.name != identifier(options.name))
    throw UsageError{"--name", "'{}' cannot start a C identifier", printable(options.name)}.hint(
        "try {}", identifier(options.name));
  Compilation result{std::make_shared<Target>(target_with(options.target, options.for_target)), std::move(model)};
  result.optimized = graph::optimize(result.imported);
  result.precision = set_precision(result.optimized, *result.target, options.for_target.precision);
  result.layering = graph::group_layers(result.optimized);
  result.program = make_program(result.optimized, result.layering, *result.target, options);
  return result;
}

std::string show(const Compilation& compilation, Stage stage) {
  if (stage == Stage::graph) return to_string(compilation.optimized);
  if (stage == Stage::source) return c_source(compilation.program).text;
  std::string text;
  for (size_t k = 0; k < compilation.program.steps.size(); ++k) {
    const Step& step = compilation.program.steps[k];
    ir::Kernel kernel =
        stage == Stage::scheduled ? step.kernel : lower(compilation.optimized, compilation.layering.layers[k]).kernel;
    kernel.name = step.kernel.name;
    text += fmt::format("{}# {}\n{}", k > 0 ? "\n" : "", printable(step.name), to_string(kernel));
  }
  return text;
}

}  // namespace convmill
