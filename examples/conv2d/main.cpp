// A 3x3 convolution with a residual, a ReLU and an epilogue that keeps each pixel's first channel.
// It runs on the GPU or, given a compute capability such as 90, on the emulator.
#include <convmill/conv2d.h>

#include <cstdio>
#include <optional>
#include <vector>

namespace gpu = convmill::gpu;

namespace {

constexpr int64_t rows = 6, columns = 10, channels = 32;

gpu::Memory filled(int64_t count, float value) {
  gpu::Memory memory{count * sizeof(float)};
  memory.write(std::vector<float>(count, value).data());
  return memory;
}

void convolve() {
  const gpu::Layout image{gpu::Type::float32, {1, rows, columns, channels}};
  const gpu::Memory input = filled(rows * columns * channels, 1), output = filled(rows * columns * channels, -200),
                    filter = filled(channels * channels * 3 * 3, 1), firsts = filled(rows * columns, 0);
  const gpu::Conv2d conv{.padding = {1, 1}, .activation = gpu::Activation::relu, .epilogue = R"(
    template <int count>
    __device__ void epilogue(int pixel, int channel, const float (&values)[count], void* firsts) {
      if (channel == 0) static_cast<float*>(firsts)[pixel] = values[0];
    })"};

  const gpu::Conv2dPlan plan{image, {filter.data(), {gpu::Type::float32, {channels, channels, 3, 3}}}, image, conv};
  plan.run(input.data(), output.data(), {.residual = output.data(), .beta = 0.75F, .epilogue_argument = firsts.data()});

  std::vector<float> seen(rows * columns);
  firsts.read(seen.data());
  std::printf("%s, since %s\n", plan.choice().instruction.c_str(), plan.choice().reason.c_str());
  for (int64_t at = 0; at < rows * columns; ++at) std::printf("%4.0f%s", seen[at], (at + 1) % columns == 0 ? "\n" : "");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::optional<gpu::Emulator> emulator;
    if (argc > 1) emulator.emplace(std::stoi(argv[1]));
    convolve();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
