#include "targets/x86/x86.h"

#include "lower/winograd.h"
#include "targets/x86/schedules.h"

#ifdef __x86_64__
#define CONVMILL_CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#else
#define CONVMILL_CPU_HAS(feature) false
#endif

namespace convmill::x86 {
namespace {

bool is_reduction(const graph::Graph&, const graph::Layer& layer) {
  return graph::is_any<graph::Pool2d, graph::Mean, graph::Reduction>(layer.head().op);
}

/// Whether the floats that make one result lie side by side, and fill a vector.
bool works_along_rows(const graph::Graph& graph, const graph::Layer& layer) {
  const graph::Node& node = layer.head();
  const graph::TensorType& data = graph.type(node.inputs[0]);
  if (data.dtype != DType::float32 || data.shape.empty() || data.shape.back() < 8) return false;
  if (const auto* softmax = std::get_if<graph::Softmax>(&node.op)) return softmax->axis + 1 == std::ssize(data.shape);
  const graph::TensorType& result = graph.type(node.output);
  return graph::is_any<graph::Mean, graph::Reduction>(node.op) && result.dtype == data.dtype &&
         result.shape.back() == 1;
}

bool is_elementwise(const graph::Graph&, const graph::Layer& layer) { return graph::is_elementwise(layer.head().op); }

bool is_transpose(const graph::Graph&, const graph::Layer& layer) {
  return std::holds_alternative<graph::Transpose>(layer.head().op);
}

/// Depthwise, with a multiplier that is too small to fill a vector and that an instruction can repeat lanes by.
bool has_channels_apart(const graph::Graph& graph, const graph::Layer& layer) {
  return is_channelwise(graph, layer) && 4 % ConvShape::of(graph, layer.head()).out_channels == 0;
}

/// Several groups of floats fill a vector, each with as many inputs as outputs.
template <int64_t lanes>
bool has_narrow_groups(const graph::Graph& graph, const graph::Layer& layer) {
  if (!is_conv(graph, layer) || graph.type(layer.head().inputs[0]).dtype != DType::float32) return false;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  return shape.op.groups > 1 && shape.in_channels > 1 && shape.in_channels == shape.out_channels &&
         lanes / 2 % shape.in_channels == 0;
}

bool has_columns_of_bytes(const graph::Graph& graph, const graph::Layer& layer) {
  if (!is_channelwise(graph, layer)) return false;
  const ConvShape shape = ConvShape::of(graph, layer.head());
  return shape.is_depthwise() && shape.taps_down > 1 && shape.taps_across <= most_unrolled_taps &&
         suits_vnni(graph, layer.head());
}

bool is_3x3(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && suits_winograd(graph, layer.head(), 2);
}

std::vector<Strategy> strategies(const Isa& isa, const TargetOptions& options) {
  const auto on = [&](auto schedule, bool by_lane = false) {
    return std::bind_front(schedule, Machine{isa, options.threads, Choice::numbered(options.tile), by_lane});
  };
  std::vector<Strategy> all{
      {"depthwise", has_channels_apart, on(schedule_depthwise)},
      {"depthwise sums", has_channels_apart, on(schedule_depthwise, true)},
      {"narrow groups", isa.is_avx512 ? has_narrow_groups<16> : has_narrow_groups<8>, on(schedule_depthwise)},
      {"tiles", is_conv, on(schedule_conv)},
      {"tiles of sums", is_conv, on(schedule_conv, true)},
      {"rows", works_along_rows, on(schedule_rows)},
      {"reduction", is_reduction, on(schedule_reduction)},
      {"elementwise", is_elementwise, on(schedule_elementwise)},
      {"transpose", is_transpose, on(schedule_transpose)}};
  if (isa.is_avx512) all.insert(all.begin(), {"depthwise bytes", has_columns_of_bytes, on(schedule_depthwise_bytes)});
  // Its weights are up to four times as large, and it needs more scratch.
  if (options.optimize == Optimize::speed) all.insert(all.begin(), {"winograd", is_3x3, on(schedule_winograd)});
  return all;
}

Target make_target(const Isa& isa, const TargetOptions& options, std::string summary, std::vector<std::string> cflags,
                   bool runs_here) {
  // gcc 12 takes the deliberately undefined vectors in its own AVX-512 header for mistakes.
  const Dialect dialect{.prologue = R"(#include <string.h>

#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
)",
                        .epilogue = "#pragma GCC diagnostic pop\n",
                        .kernel_attributes = "__attribute__((noinline)) ",
                        .constant_attributes = "__attribute__((aligned(64))) ",
                        .cflags = std::move(cflags)};
  return {.name = "x86-" + isa.name,
          .summary = std::move(summary),
          .dialect = dialect,
          .alignment = 64,
          .runs_here = runs_here,
          .instructions = isa.instructions,
          .strategies = strategies(isa, options),
          .configured = isa.is_avx512 ? avx512_target : avx2_target,
          .has_threads = true,
          .choices = Choice::count,
          .chain_costs = chain_costs(options.threads)};
}

}  // namespace

Target avx2_target(const TargetOptions& options) {
  return make_target(avx2(), options, "x86-64 with AVX2 and FMA", {"-O2", "-ftree-vectorize", "-mavx2", "-mfma"},
                     CONVMILL_CPU_HAS("avx2") && CONVMILL_CPU_HAS("fma"));
}

Target avx512_target(const TargetOptions& options) {
  const bool in_bfloat16 = options.precision == Precision::bfloat16;
  Target target = make_target(
      in_bfloat16 ? avx512_bf16() : avx512(), options, "x86-64 with AVX-512 F, BW, DQ, VL and VNNI",
      {"-O2", "-ftree-vectorize", "-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"},
      CONVMILL_CPU_HAS("avx512bw") && CONVMILL_CPU_HAS("avx512dq") && CONVMILL_CPU_HAS("avx512vl") &&
          CONVMILL_CPU_HAS("avx512vnni") && (!in_bfloat16 || CONVMILL_CPU_HAS("avx512bf16")));
  // Not every such processor has bfloat16, so a model of that type gets it only on request.
  if (in_bfloat16) {
    target.precisions.push_back(Precision::bfloat16);
    target.dialect.cflags.emplace_back("-mavx512bf16");
  }
  return target;
}

}  // namespace convmill::x86
