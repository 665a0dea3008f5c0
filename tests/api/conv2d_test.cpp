#include "convmill/conv2d.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "api/convolution.h"
#include "api/nvrtc.h"
#include "cuda/emulator.h"
#include "support/array.h"
#include "support/files.h"
#include "support/process.h"

namespace convmill::gpu {
namespace {

using testing::HasSubstr;

DType dtype_for(Type type) {
  return std::array{DType::float16, DType::bfloat16, DType::float32, DType::int8, DType::int32}.at(
      static_cast<size_t>(type));
}

/// Small whole numbers, which every type holds and sums exactly, here and on the GPU.
struct Tensor {
  Tensor(const Layout& layout, unsigned seed)
      : layout{layout},
        host{dtype_for(layout.type), {layout.shape.begin(), layout.shape.end()}},
        memory{host.bytes().size()} {
    std::minstd_rand random{seed};
    for (int64_t at = 0; at < host.size(); ++at) host.set_real(at, static_cast<double>(random() % 7) - 3);
    memory.write(host.bytes().data());
  }

  double operator()(int64_t a, int64_t b, int64_t c, int64_t d) const {
    return host.real(((a * layout.shape[1] + b) * layout.shape[2] + c) * layout.shape[3] + d);
  }
  std::vector<double> fetched() const {
    Array now{host.dtype(), host.shape()};
    memory.read(now.elements<char>().data());
    std::vector<double> values;
    for (int64_t at = 0; at < now.size(); ++at) values.push_back(now.real(at));
    return values;
  }
  Input input() const { return {memory.data(), layout}; }
  Output output() const { return {memory.data(), layout}; }

  Layout layout;
  Array host;
  Memory memory;
};

/// A convolution with H != W and unequal padding, and the same in plain loops.
struct Case {
  Case(Type type, Type result, FilterOrder order, int64_t channels = 32, int64_t filters = 40, int64_t groups = 1)
      : conv{.filter_order = order,
             .padding = {1, 0, 2, 1},
             .stride = {1, 2},
             .dilation = {2, 1},
             .groups = groups,
             .bias_type = result,
             .activation = Activation::relu},
        input{{type, {2, 11, 17, channels}}, 1},
        filter{{type, order == FilterOrder::fcrs ? std::array<int64_t, 4>{filters, channels / groups, 2, 3}
                                                 : std::array<int64_t, 4>{2, 3, channels / groups, filters}},
               2},
        bias{{result, {1, 1, 1, filters}}, 3},
        output{{result, {2, 10, 9, filters}}, 4} {}

  double sum(int64_t n, int64_t y, int64_t x, int64_t f) const {
    const int64_t width = input.layout.shape[3] / conv.groups,
                  first = f / (output.layout.shape[3] / conv.groups) * width;
    double total = bias(0, 0, 0, f);
    for (int64_t tap = 0; tap < 6; ++tap) {
      const int64_t r = tap / 3, s = tap % 3, row = y + 2 * r - 1, column = 2 * x + s - 2;
      for (int64_t c = 0; row >= 0 && row < 11 && column >= 0 && column < 17 && c < width; ++c)
        total += input(n, row, column, first + c) *
                 (conv.filter_order == FilterOrder::fcrs ? filter(f, c, r, s) : filter(r, s, c, f));
    }
    return total;
  }

  /// The residual is what the output held at first.
  std::vector<double> expected(double beta) const {
    const int64_t filters = output.layout.shape[3];
    std::vector<double> values;
    for (int64_t at = 0; at < output.host.size(); ++at) {
      const int64_t pixel = at / filters;
      const double value =
          std::max(0.0, sum(pixel / 90, pixel / 9 % 10, pixel % 9, at % filters) + beta * output.host.real(at));
      values.push_back(is_float(output.host.dtype()) ? round_to(output.host.dtype(), value) : value);
    }
    return values;
  }

  Choice run(Extras extras = {}) const {
    extras.bias = bias.memory.data();
    return conv2d(input.input(), filter.input(), output.output(), conv, extras);
  }

  Conv2d conv;
  Tensor input, filter, bias, output;
};

/// Adds each value, and its place, to a buffer of 40 channels: a second visit, or none, would show.
constexpr const char* recorder = R"(// Nothing is made of an @ here.
template <int count, class Value>
__device__ void epilogue(int pixel, int channel, const Value (&values)[count], void* record) {
  for (int k = 0; k < count; ++k) static_cast<float*>(record)[pixel * 40 + channel + k] += values[k] + 1000;
})";

class Api : public testing::Test {
 protected:
  void SetUp() override {
    if (dlopen("libnvrtc.so", RTLD_LAZY) == nullptr) GTEST_SKIP() << "there is no NVRTC";
    setenv("CONVMILL_CACHE", cache.path().c_str(), 1);
  }

  static Error::Kind failure(const std::function<void()>& action, const std::string& words) {
    try {
      action();
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr(words));
      return error.kind();
    }
    throw std::logic_error{"no error about " + words};
  }
  std::vector<std::filesystem::path> cached() const { return {std::filesystem::directory_iterator{cache.path()}, {}}; }

  TemporaryFolder cache;
};

/// Each architecture meets each type, and between them they meet each order, residual and epilogue twice.
TEST_F(Api, EveryArchitectureAndTypeAgreesWithPlainLoops) {
  const std::map<int, std::string> instructions{
      {75, "wmma::mma_sync"}, {80, "mma.sync"}, {90, "wgmma.mma_async"}, {100, "tcgen05.mma"}};
  int turn = 0;
  for (const auto& [architecture, instruction] : instructions) {
    const Emulator emulator{architecture};
    ++turn;
    for (Type type : {Type::float16, Type::bfloat16, Type::float32, Type::int8}) {
      if (architecture == 75 && type != Type::int8) type = Type::float16;
      ++turn;
      const bool has_residual = type != Type::int8 && turn % 3 != 0, has_epilogue = turn / 2 % 2 == 0;
      SCOPED_TRACE(fmt::format("sm_{} {}, turn {}", architecture, name_of(dtype_for(type)), turn));
      Case c{type,
             type == Type::int8 ? Type::int32
             : turn % 5 < 2     ? Type::float32
                                : type,
             turn % 2 == 0 ? FilterOrder::fcrs : FilterOrder::rscf};
      const Tensor record{{Type::float32, c.output.layout.shape}, 5};
      if (has_epilogue) c.conv.epilogue = recorder;
      const float beta = has_residual ? -1.5 : 0;
      EXPECT_EQ(c.run({.residual = has_residual ? c.output.memory.data() : nullptr,
                       .beta = beta,
                       .epilogue_argument = record.memory.data()})
                    .instruction,
                instruction);
      std::vector<double> expected = c.expected(beta);
      EXPECT_EQ(c.output.fetched(), expected);
      for (size_t at = 0; at < expected.size(); ++at)
        expected[at] = record.host.real(at) + (has_epilogue ? expected[at] + 1000 : 0);
      EXPECT_EQ(record.fetched(), expected);
    }
  }
}

TEST_F(Api, APlanKeepsItsFilterAndServesAnyBeta) {
  const Emulator emulator{90};
  Case c{Type::float16, Type::float16, FilterOrder::fcrs};
  const Conv2dPlan plan{c.input.layout, c.filter.input(), c.output.layout, c.conv};
  c.filter.memory.write(std::string(c.filter.host.bytes().size(), '\xff').data());
  const Tensor result{c.output.layout, 9};
  for (const float beta : {0.0F, 1.0F, 0.25F}) {
    plan.run(c.input.memory.data(), result.memory.data(), {c.bias.memory.data(), c.output.memory.data(), beta});
    EXPECT_EQ(result.fetched(), c.expected(beta));
  }
  EXPECT_EQ(cached().size(), 2);
}

/// An emulator whose counters a test can read.
struct Counting {
  explicit Counting(int architecture) : device{{.architecture = architecture}} {}
  cudasim::Device device;
  StandIn stand_in{cudasim::get_proc_address};
};

TEST_F(Api, ARunWithAnEpilogueIsOneLaunchAndPreparesNothingTwice) {
  for (const int architecture : {75, 80, 90, 100}) {
    SCOPED_TRACE(architecture);
    Counting gpu{architecture};
    Case c{Type::float16, Type::float16, FilterOrder::fcrs};
    c.conv.epilogue = recorder;
    const Tensor record{{Type::float32, c.output.layout.shape}, 5};
    const Conv2dPlan plan{c.input.layout, c.filter.input(), c.output.layout, c.conv};
    for (int turn = 0; turn < 2; ++turn) {
      gpu.device.take_counters();
      plan.run(c.input.memory.data(), c.output.memory.data(),
               {.bias = c.bias.memory.data(), .epilogue_argument = record.memory.data()});
    }
    const cudasim::Counters counters = gpu.device.take_counters();
    EXPECT_EQ(counters.launches, 1);
    EXPECT_EQ(counters.encodings, 0);
    EXPECT_EQ(counters.allocations, 0);
  }
  for (const std::filesystem::path& file : cached()) EXPECT_THAT(read_file(file), testing::Not(HasSubstr("include")));
}

/// A second kernel adds the parts on sm_80, and the cluster itself on sm_90.
TEST_F(Api, SplitSumsReachTheEpilogueAndAllocateOnce) {
  for (const auto& [architecture, launches] : {std::pair{80, 3}, {90, 2}}) {
    SCOPED_TRACE(architecture);
    Counting gpu{architecture};
    Case c{Type::float16, Type::float32, FilterOrder::fcrs, 1024};
    c.conv.epilogue = recorder;
    const Tensor record{{Type::float32, c.output.layout.shape}, 5};
    for (int turn = 0; turn < 2; ++turn) {
      gpu.device.take_counters();
      c.run({.epilogue_argument = record.memory.data()});
    }
    const cudasim::Counters counters = gpu.device.take_counters();
    EXPECT_EQ(counters.launches, launches);
    EXPECT_EQ(counters.allocations, 0);
    std::vector<double> expected = c.expected(0);
    for (size_t at = 0; at < expected.size(); ++at) expected[at] = record.host.real(at) + 2 * (expected[at] + 1000);
    EXPECT_EQ(record.fetched(), expected);
  }
}

TEST_F(Api, APlanKeepsToItsGpuAndAStreamNeedNotWaitForACopy) {
  const Emulator first{90};
  Case c{Type::float16, Type::float16, FilterOrder::fcrs};
  Stream non_blocking = nullptr;
  call_driver("cuStreamCreate", &non_blocking, 1U);
  const Conv2dPlan plan{c.input.layout, c.filter.input(), c.output.layout, c.conv, non_blocking};
  const Emulator second{80};
  plan.run(c.input.memory.data(), c.output.memory.data(), {c.bias.memory.data(), c.output.memory.data(), 1},
           non_blocking);
  EXPECT_EQ(c.output.fetched(), c.expected(1));
  EXPECT_EQ(current_device().capability, 80);
}

/// A low limit stands in for 1 GiB: first each image is a piece, and then each is cut into bands of rows.
TEST_F(Api, LargeTensorsRunInPieces) {
  const Emulator emulator{90};
  for (const auto& [most_bytes, count] : {std::pair{20000, 2}, {8000, 6}}) {
    Case c{Type::float16, Type::float16, FilterOrder::fcrs};
    c.conv.epilogue = recorder;
    const Problem problem{c.input.layout, c.filter.layout, c.output.layout, c.conv, true};
    EXPECT_EQ(pieces_of(problem, most_bytes).size(), count);
    const Convolution convolution{problem, most_bytes};
    const Tensor record{{Type::float32, c.output.layout.shape}, 5};
    const Memory packed{convolution.packed_bytes()};
    convolution.pack(c.filter.memory.data(), static_cast<std::byte*>(packed.data()), nullptr);
    convolution.run(c.input.memory.data(), c.output.memory.data(),
                    {c.bias.memory.data(), c.output.memory.data(), 1, record.memory.data()},
                    static_cast<std::byte*>(packed.data()), nullptr, nullptr);
    std::vector<double> expected = c.expected(1);
    EXPECT_EQ(c.output.fetched(), expected);
    for (size_t at = 0; at < expected.size(); ++at) expected[at] += record.host.real(at) + 1000;
    EXPECT_EQ(record.fetched(), expected);
  }
}

TEST_F(Api, PlansTakeManyGibibytes) {
  const Emulator emulator{90};
  const Tensor filter{{Type::float16, {64, 64, 1, 1}}, 1};
  for (const Layout& image : {Layout{Type::float16, {512, 256, 256, 64}}, {Type::float16, {1, 8192, 4096, 64}}})
    EXPECT_EQ((Conv2dPlan{image, filter.input(), image}.choice().instruction), "wgmma.mma_async");
  EXPECT_EQ(failure(
                [&] {
                  Conv2dPlan{
                      {Type::float16, {1, 8192, 4096, 64}}, filter.input(), {Type::float16, {1, 8191, 4096, 64}}};
                },
                "gives 1 of 8192"),
            Error::Kind::mismatch);
}

TEST_F(Api, AnEpilogueMayOverwriteTheOutput) {
  const Emulator emulator{80};
  Case c{Type::int8, Type::int32, FilterOrder::rscf};
  c.conv.epilogue =
      R"(template <int count> __device__ void epilogue(int pixel, int channel, const int (&values)[count], void* out) {
    for (int k = 0; k < count; ++k) static_cast<int*>(out)[pixel * 40 + channel + k] = -values[k];
  })";
  c.run({.epilogue_argument = c.output.memory.data()});
  std::vector<double> expected = c.expected(0);
  for (double& value : expected) value = -value;
  EXPECT_EQ(c.output.fetched(), expected);
}

TEST_F(Api, SaysWhyALayerGetsAnotherKernel) {
  const Emulator emulator{90};
  const Case narrow{Type::float16, Type::float16, FilterOrder::fcrs, 6, 10, 2},
      depthwise{Type::bfloat16, Type::bfloat16, FilterOrder::rscf, 8, 16, 8};
  const Choice first = narrow.run(), second = depthwise.run();
  EXPECT_EQ(first.target, "cuda-sm90a");
  EXPECT_EQ(first.instruction, "mma.sync");
  EXPECT_THAT(first.reason, HasSubstr("TMA needs"));
  EXPECT_EQ(second.instruction, "");
  EXPECT_THAT(second.reason, HasSubstr("depthwise"));
  EXPECT_EQ(narrow.output.fetched(), narrow.expected(0));
  EXPECT_EQ(depthwise.output.fetched(), depthwise.expected(0));
}

TEST_F(Api, ThreadsShareOneCompilation) {
  const Emulator emulator{80};
  std::vector<Case> cases;
  for (int k = 0; k < 4; ++k) cases.emplace_back(Type::float16, Type::float16, FilterOrder::fcrs);
  {
    std::vector<std::jthread> threads;
    for (const Case& c : cases) threads.emplace_back([&c] { c.run(); });
  }
  for (const Case& c : cases) EXPECT_EQ(c.output.fetched(), c.expected(0));
  EXPECT_EQ(cached().size(), 1);
}

TEST_F(Api, TheDiskKeepsCodeAndSurvivesDamage) {
  const std::string source = "extern \"C\" __global__ void nothing() {}", code = compile_at_run_time(source, "sm_90a");
  EXPECT_EQ(code.substr(1, 3), "ELF");
  const std::filesystem::path file = cached().at(0);
  std::filesystem::create_hard_link(file, file.parent_path() / "link");
  EXPECT_EQ(compile_at_run_time(source, "sm_90a"), code);
  EXPECT_EQ(std::filesystem::hard_link_count(file), 2) << "it was written again";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 100);
  EXPECT_EQ(compile_at_run_time(source, "sm_90a"), code);
  setenv("CONVMILL_CACHE", (file / "not a folder").c_str(), 1);
  EXPECT_EQ(compile_at_run_time(source, "sm_90a"), code);
}

TEST_F(Api, RefusalsSayWhatIsWrongAndBuildNothing) {
  using enum Error::Kind;
  const Emulator emulator{75};
  const auto changed = [](const std::function<void(Case&)>& change, Extras extras = {}) {
    return [=] {
      Case c{Type::float16, Type::float16, FilterOrder::fcrs};
      change(c);
      c.run(extras);
    };
  };
  EXPECT_EQ(
      failure(changed([](Case& c) { c.filter.layout.type = Type::int8; }), "a filter of int8 does not go with float16"),
      unsupported);
  EXPECT_EQ(failure(changed([](Case& c) { c.output.layout.type = Type::bfloat16; }), "an output of bfloat16"),
            unsupported);
  EXPECT_EQ(failure([] { Case{Type::bfloat16, Type::float32, FilterOrder::fcrs}.run(); }, "only float16 and int8"),
            unsupported);
  const Case whole{Type::int8, Type::int32, FilterOrder::fcrs};
  EXPECT_EQ(failure([&] { whole.run({.residual = whole.output.memory.data(), .beta = 1}); }, "residual"), unsupported);
  EXPECT_EQ(failure(changed([](Case& c) { c.output.layout.shape[1] = 11; }), "gives (2, 10, 9, 40)"), mismatch);
  EXPECT_EQ(failure(changed([](Case& c) { c.filter.layout.shape[1] = 16; }), "channels"), mismatch);
  EXPECT_EQ(failure(changed([](Case& c) { c.conv.stride[0] = 0; }), "stride"), mismatch);
  EXPECT_EQ(failure(changed([](Case&) {}, {.beta = 1}), "the residual is null"), mismatch);
  EXPECT_THAT(cached(), testing::IsEmpty());
  EXPECT_EQ(failure(changed([](Case& c) { c.conv.epilogue = "\nnonsense"; }), "epilogue(2)"), compilation);
}

TEST_F(Api, AFailedLaunchIsReported) {
  const Emulator emulator{80};
  Case c{Type::float16, Type::float16, FilterOrder::fcrs};
  c.output.memory = Memory{16};
  EXPECT_EQ(failure([&] { c.run(); }, "cuLaunchKernelEx failed"), Error::Kind::device);
}

TEST_F(Api, AMissingDriverIsNamed) {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_EQ(failure([] { const Memory memory{16}; }, "no NVIDIA driver"), Error::Kind::missing);
}

TEST_F(Api, TheExampleRuns) {
  // 4, 6 or 9 taps of 32 ones, less 150.
  const std::optional<ProcessResult> result = run_process({CONVMILL_EXAMPLE, "100"}, cache.path());
  EXPECT_THAT(result->output, HasSubstr("tcgen05.mma, since the GPU has compute capability 10.0\n   0  42  42"));
  EXPECT_THAT(result->output, HasSubstr("\n  42 138 138"));
}

}  // namespace
}  // namespace convmill::gpu
