#include "cudasim/bench.h"
#include "driver/cuda.h"
#include "driver/verify.h"
#include "import/import.h"

namespace convmill {
namespace {

using CudaBuilds = WithNvcc;

TEST_F(CudaBuilds, TraceCountAndReplayGraphs) {
  const Compilation compilation = compile(import_model(CONVMILL_ROOT "/examples/shapes/shapes.onnx", {}),
                                          {.target = "cuda-sm80", .ports_in_arena = true});
  const std::vector<Array> inputs = random_inputs(compilation.optimized, 0);
  const CudaBuild build{compilation};
  EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)), std::nullopt);
  const Timing timing = build.time(inputs, 0);
  EXPECT_EQ(timing.layers.size(), compilation.program.steps.size());
  EXPECT_GT(timing.total, 0);
  if (!build.is_emulated()) return;
  ASSERT_EQ(build.counters().size(), compilation.program.steps.size());
  for (const cudasim::Counters& layer : build.counters()) EXPECT_GT(layer.launches, 0);
}

TEST_F(CudaBuilds, AssemblingTellsOfSpills) {
  const std::string source = R"(
    template <int count> __global__ void __launch_bounds__(1024, 2) hold(volatile int* x) {
      int held[count];
      #pragma unroll
      for (int k = 0; k < count; ++k) held[k] = x[k];
      #pragma unroll
      for (int k = 0; k < count; ++k) x[k] = held[k];
    }
    template __global__ void hold<2>(volatile int*);
    template __global__ void hold<60>(volatile int*);)";
  const Assembly assembly = assemble({{{"hold.cu", source}}, {"hold.cu"}, {"-gencode=arch=compute_80,code=sm_80"}});
  EXPECT_THAT(assembly.ptx, testing::HasSubstr("ld.volatile"));
  EXPECT_THAT(assembly.complaints, testing::ElementsAre(testing::ContainsRegex("hold.*60.*bytes spill stores")));
}

}  // namespace
}  // namespace convmill
