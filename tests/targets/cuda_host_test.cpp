#include <fmt/core.h>

#include "targets/cuda_layers.h"

/// The generated host code, as a user's program calls it.
namespace convmill::cuda_test {
namespace {

/// `run` is in a stream that does not wait for the default one, in which `model_load` copies.
constexpr const char* user_source = R"(#include "model.cuh"
static float *input, *outputs[2];
static void *arena;
static cudaStream_t stream;
extern "C" int prepare(const float *given) {
  cudaMalloc(&input, MODEL_INPUT0_BYTES);
  cudaMalloc(&arena, MODEL_ARENA_SIZE + 1);
  for (float *&output : outputs) cudaMalloc(&output, MODEL_OUTPUT0_BYTES);
  cudaMemcpy(input, given, MODEL_INPUT0_BYTES, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || model_load();
}
extern "C" int run(int which, bool has_epilogue, float *result) {
  float *output = outputs[which];
  const auto epilogue = [=] __device__(int pixel, int channel, const float (&values)[4]) {
    for (int k = 0; k < 4; ++k) output[pixel * CHANNELS + channel + k] += values[k] + 100 * pixel + channel + k;
  };
  return (has_epilogue ? model_run_with(input, output, arena, stream, epilogue) : model_run(input, output, arena, stream)) ||
         cudaStreamSynchronize(stream) || cudaMemcpy(result, output, MODEL_OUTPUT0_BYTES, cudaMemcpyDeviceToHost);
})";

struct HostCase {
  std::string name, architecture;
  /// Of each group.
  int64_t groups, inputs, outputs;
  /// With the epilogue.
  int64_t more_launches;
};

class CudaHost : public testing::TestWithParam<HostCase> {};

TEST_P(CudaHost, ShowsEachElementOnceAndPreparesOnce) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  const auto& [name, architecture, groups, inputs, outputs, more_launches] = GetParam();
  const int64_t pixels = 9 * 15, channels = groups * outputs;
  Graph graph;
  const ValueId data = graph.add_input("data", {{}, {1, 9, 15, groups * inputs}});
  const Array ones = Array::of(DType::float32, {channels, 1, 1, inputs}, std::vector<double>(channels * inputs, 1));
  graph.add_output("sums", graph.add("conv", Conv2d{.groups = groups}, {data, graph.add_constant("ones", ones)}));
  const Precision precision = architecture == "75" ? Precision::float16 : Precision::tf32;
  const Compilation compilation =
      compile(graph, {.target = "cuda-sm" + architecture, .for_target = {.precision = precision}});
  Package package = make_package(compilation.program);
  package.files.emplace_back("user.cu", user_source);
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  cudasim::Device device{{.architecture = std::stoi(architecture)}};
  std::vector<std::string> arguments{"--extended-lambda", "--Werror=all-warnings",
                                     fmt::format("-DCHANNELS={}", channels), "user.cu"};
  arguments.insert(arguments.end(), package.sources.begin(), package.sources.end());
  const EmulatedLibrary library{folder.path(), architecture, arguments};
  auto* run = library.function<int(int, bool, float*)>("run");
  const std::vector<float> halves(pixels * groups * inputs, 0.5);
  ASSERT_EQ(library.function<int(const float*)>("prepare")(halves.data()), 0) << device.report();
  device.take_counters();

  const auto counted = [&, sum = inputs / 2](int which, bool has_epilogue) {
    std::vector<float> result(pixels * channels), expected;
    EXPECT_EQ(run(which, has_epilogue, result.data()), 0) << device.report();
    for (int64_t at = 0; at < pixels * channels; ++at)
      expected.push_back(static_cast<float>(has_epilogue ? 2 * sum + at / channels * 100 + at % channels : sum));
    EXPECT_EQ(result, expected);
    return device.take_counters();
  };
  const cudasim::Counters first = counted(0, false);
  EXPECT_EQ(counted(0, false).encodings, 0);
  EXPECT_LE(counted(1, false).encodings, 1);
  EXPECT_EQ(counted(0, true).launches, first.launches + more_launches);
  EXPECT_EQ(first.allocations, 0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaHost,
                         testing::Values(HostCase{"wmma", "75", 1, 8, 12, 0}, HostCase{"wgmma", "90a", 1, 32, 64, 0},
                                         HostCase{"tcgen05", "100a", 1, 32, 40, 0},
                                         HostCase{"groups_cut_the_runs", "80", 2, 8, 6, 1}),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace convmill::cuda_test
