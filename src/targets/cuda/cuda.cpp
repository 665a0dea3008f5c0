#include "targets/cuda/cuda.h"

#include "targets/cuda/epilogue.h"
#include "targets/cuda/launches.h"
#include "targets/cuda/matrix.h"
#include "targets/cuda/schedules.h"

namespace convmill::cuda {
namespace {

/// Where no sum runs over channels, tensor cores would be all but idle.
bool is_product(const graph::Graph& graph, const graph::Layer& layer) {
  return is_conv(graph, layer) && !is_channelwise(graph, layer);
}

Scheduled schedule_plainly(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer) {
  Lowered lowered = lower(graph, layer);
  if (is_conv(graph, layer) && has_sum(lowered.kernel)) return schedule_direct(gpu, graph, layer);
  lowered.kernel = ir::Schedule{std::move(lowered.kernel)}.block_sums(ir::plain_sums).kernel();
  return launched(gpu, std::move(lowered));
}

/// The kernel with the user's epilogue comes from the same schedule, and so reads the same packed weights.
Scheduled offering_epilogue(Scheduled (*schedule)(const Gpu&, const graph::Graph&, const graph::Layer&), Gpu gpu,
                            const graph::Graph& graph, const graph::Layer& layer) {
  Scheduled scheduled = schedule(gpu, graph, layer);
  gpu.runs_epilogue = true;
  if (is_conv(graph, layer))
    scheduled.epilogue = [=](const graph::Graph& whole, const graph::Layer& conv) {
      return make_epilogue(schedule(gpu, whole, conv), whole.type(conv.output()));
    };
  return scheduled;
}

Target make_target(const Gpu& gpu, const std::string& summary, Target (*configured)(const TargetOptions&)) {
  const std::string architecture = std::to_string(gpu.generation) + (gpu.generation >= 90 ? "a" : "");
  const auto on = [&](auto schedule) { return std::bind_front(offering_epilogue, schedule, gpu); };
  Target target{.name = "cuda-sm" + architecture,
                .summary = summary,
                .dialect = {.cflags = {"-O2", fmt::format("-gencode=arch=compute_{0},code=sm_{0}", architecture)},
                            .is_cuda = true},
                .alignment = arena_alignment,
                .runner = OnGpu{architecture},
                .strategies = {{"depthwise", is_channelwise, on(schedule_direct)},
                               {"rows", reduces_long_rows, on(schedule_rows)},
                               {"transpose", moves_last_axis, on(schedule_transpose)}},
                .last_resort = on(schedule_plainly),
                .configured = configured,
                .precisions = {Precision::float32, Precision::float16}};
  // Later GPUs can run this PTX, but not that of an architecture whose name ends in "a".
  if (gpu.generation < 90)
    target.dialect.cflags.push_back(fmt::format("-gencode=arch=compute_{0},code=compute_{0}", architecture));
  target.dialect.large_weights = WeightForm::binary;
  target.choices = 8;  // the fewest tiles that any of the kernels has
  if (gpu.generation == 100) target.strategies.push_back({"tcgen05", is_product, on(schedule_tcgen05)});
  if (gpu.generation == 90) target.strategies.push_back({"wgmma", is_product, on(schedule_wgmma)});

  if (gpu.generation >= 80) {
    target.strategies.push_back({"mma.sync", is_product, on(schedule_mma)});
    target.precisions.insert(target.precisions.end(), {Precision::tf32, Precision::bfloat16});
  } else {
    target.strategies.push_back({"wmma", is_product, on(schedule_wmma)});
    target.dialect.prologue = wmma_fragments;
  }
  return target;
}

// The figures are those of a T4, an A100, an H100 and a B200.
constexpr int64_t kib = 1024;
Target sm75(const TargetOptions& options) {
  return make_target({.generation = 75,
                      .multiprocessors = 40,
                      .shared_bytes = 64 * kib,
                      .products_per_clock = 512,
                      .options = options},
                     "NVIDIA Turing: wmma", sm75);
}
Target sm80(const TargetOptions& options) {
  return make_target({.generation = 80,
                      .multiprocessors = 108,
                      .shared_bytes = 164 * kib,
                      .products_per_clock = 1024,
                      .options = options},
                     "NVIDIA Ampere and later: mma.sync", sm80);
}
Target sm90(const TargetOptions& options) {
  return make_target({.generation = 90,
                      .multiprocessors = 132,
                      .shared_bytes = 228 * kib,
                      .products_per_clock = 2048,
                      .options = options},
                     "NVIDIA Hopper: TMA and wgmma", sm90);
}
Target sm100(const TargetOptions& options) {
  return make_target({.generation = 100,
                      .multiprocessors = 148,
                      .shared_bytes = 228 * kib,
                      .products_per_clock = 4096,
                      .options = options},
                     "NVIDIA Blackwell: TMA and tcgen05", sm100);
}

}  // namespace

std::vector<Target> cuda_targets() { return {sm75({}), sm80({}), sm90({}), sm100({})}; }

}  // namespace convmill::cuda
