#include <bit>
#include <numeric>

#include "cudasim/bench.h"

namespace convmill {
namespace {

using cudasim::Completion;
using testing::AllOf;
using testing::AnyOf;
using testing::HasSubstr;
using Pipelines = WithNvcc;

enum class Machine : uint8_t { hopper, blackwell, blackwell_pair };
constexpr std::array all_machines{Machine::hopper, Machine::blackwell, Machine::blackwell_pair};

struct alignas(64) TensorMapBytes {
  std::array<uint64_t, 16> words;
};

/// The arguments of the im2col encoder, for an input of 5 by 21 by 13 pixels.
struct Im2col {
  int type = 6;
  uint32_t rank = 4;
  uint64_t base = 4096;
  std::array<uint64_t, 4> sizes{64, 13, 21, 5};
  std::array<uint64_t, 3> strides{128, 1664, 34944};
  std::array<int, 2> lower{-1, -2}, upper{-2, -1};
  uint32_t channels = 64, pixels = 64;
  std::array<uint32_t, 4> steps{1, 1, 2, 1};
  int swizzle = 3;

  int encode(TensorMapBytes& map) const {
    return Bench::call("cuTensorMapEncodeIm2col", &map, type, rank, base, &sizes, &strides, &lower, &upper, channels,
                       pixels, &steps, 0, swizzle, 0, 0);
  }
};

/// A 3 by 2 filter, with a stride of 2 down and a dilation of 2 across, and padding of 2, 1, 1 and 0.
constexpr int64_t out_height = 11, out_width = 12, out_pixels = 5 * out_height * out_width;

Array reference_conv(const Array& input, const Array& filter, DType dtype) {
  const int64_t channels = input.shape()[3];
  std::vector<double> x(input.size()), w(filter.size()), sums(out_pixels * 32);
  for (int64_t at = 0; at < input.size(); ++at) x[at] = input.real(at);
  for (int64_t at = 0; at < filter.size(); ++at) w[at] = filter.real(at);
  for (int64_t at = 0; at < std::ssize(sums); ++at) {
    const int64_t m = at / 32;
    for (int64_t tap = 0; tap < 6; ++tap) {
      const int64_t row = m / out_width % out_height * 2 + tap / 2 - 2, column = m % out_width + tap % 2 * 2 - 1;
      if (row < 0 || row >= 21 || column < 0 || column >= 13) continue;
      const double* pixel = &x[((m / out_width / out_height * 21 + row) * 13 + column) * channels];
      sums[at] += std::inner_product(pixel, pixel + channels, &w[(at % 32 * 6 + tap) * channels], 0.0);
    }
  }
  return Array::of(dtype, {out_pixels, 32}, sums);
}

/// Gives the emulator's report, or "wrong result", or nothing. It runs twice, the second time as a programmatic launch.
std::string conv_with(Machine machine, Plant plant, cudasim::Options options = {}, Element element = Element::f16,
                      int span = 128) {
  Bench bench{"conv.cu", machine == Machine::hopper ? "90a" : "100a", options};
  const uint32_t rows = machine == Machine::hopper ? 64 : 128, blocks = machine == Machine::blackwell_pair ? 2 : 1;
  const uint64_t size = element == Element::s8 ? 1 : element == Element::tf32 ? 4 : 2, pitch = 48;
  const auto channels = static_cast<int64_t>(pitch / size);
  const Array input = small_numbers(element, {5, 21, 13, channels}, 1),
              filter = small_numbers(element, {32, 3, 2, channels}, 2);
  const uint64_t out = Bench::upload({sum_type(element), {out_pixels, 32}});

  Im2col im2col{.type = std::array{6, 9, 11, 0}[static_cast<int>(element)], .base = Bench::upload(input)};
  im2col.sizes[0] = channels;
  im2col.strides = {pitch, pitch * 13, pitch * 13 * 21};
  im2col.channels = span / size;
  im2col.pixels = rows;
  im2col.swizzle = std::countr_zero(span / 16U);
  std::array<TensorMapBytes, 3> maps;
  const auto tiled = [](TensorMapBytes& map, int type, uint64_t base, std::vector<uint64_t> sizes,
                        std::vector<uint64_t> strides, std::vector<uint32_t> box, int swizzle) {
    const std::array<uint32_t, 3> steps{1, 1, 1};
    return Bench::call("cuTensorMapEncodeTiled", &map, type, static_cast<uint32_t>(sizes.size()), base, sizes.data(),
                       strides.data(), box.data(), &steps, 0, swizzle, 0, 0);
  };
  EXPECT_EQ(im2col.encode(maps[0]), 0) << bench.device.report();
  EXPECT_EQ(tiled(maps[1], im2col.type, Bench::upload(filter), {pitch / size, 6, 32}, {pitch, 6 * pitch},
                  {im2col.channels, 1, 32 / blocks}, im2col.swizzle),
            0);
  EXPECT_EQ(tiled(maps[2], 3, out, {32, out_pixels}, {128}, {32, rows}, 3), 0);

  const int tiles = (out_pixels + rows - 1) / rows;
  ConvProblem problem{out_height, out_width, 3, 2, 2, 1, 1, 2, 2, 1, span, span < 48 ? 2 : 1, tiles, element, plant};
  const char* kernel = blocks == 2 ? "conv_in_pairs" : "conv";
  EXPECT_EQ(Bench::call("cuFuncSetAttribute", bench.function(kernel), 8, 60000), 0);
  for (const bool is_programmatic : {false, true})
    if (std::string report =
            bench.launch(kernel, {2, 256, 60000, is_programmatic}, maps[0], maps[1], maps[2], problem, out);
        !report.empty())
      return report;
  return Bench::download(out, sum_type(element), {out_pixels, 32}) == reference_conv(input, filter, sum_type(element))
             ? ""
             : "wrong result";
}

TEST_F(Pipelines, ConvolveInEveryTypeAndSpan) {
  for (uint64_t turn = 0; const Machine machine : all_machines) {
    for (const Element element : all_elements) {
      ++turn;
      EXPECT_EQ(conv_with(machine, Plant::none, {.seed = turn}, element, 32 << turn % 3), "") << turn;
    }
    for (const Completion completion : {Completion::early, Completion::late})
      EXPECT_EQ(conv_with(machine, Plant::none, {.completion = completion}), "");
  }
}

void expect_caught(Machine machine, const std::vector<std::pair<Plant, testing::Matcher<std::string>>>& cases) {
  for (const auto& [plant, report] : cases)
    for (const Completion completion : {Completion::early, Completion::late})
      EXPECT_THAT(conv_with(machine, plant, {.completion = completion}), report) << "plant " << static_cast<int>(plant);
}

TEST_F(Pipelines, HangsAreReportedWithTheBarriersStates) {
  expect_caught(
      Machine::hopper,
      {{Plant::too_many_bytes, AllOf(HasSubstr("deadlock"), HasSubstr("0 of 1 arrivals and 128 bytes pending"))},
       {Plant::too_few_arrivals, AllOf(HasSubstr("deadlock"), HasSubstr("124 of 128 arrivals"))},
       {Plant::producer_parity, AllOf(HasSubstr("deadlock"), HasSubstr("warps 0 1 2 3 wait at"))},
       {Plant::extra_tile, HasSubstr("deadlock")},
       {Plant::barrier_in_role, AllOf(HasSubstr("deadlock"), HasSubstr("barrier 0: 128 of 256 threads"))},
       {Plant::too_many_registers, AllOf(HasSubstr("deadlock"), HasSubstr("setmaxnreg.inc"))}});
}

TEST_F(Pipelines, SilentMistakesAreCaughtOnHopper) {
  expect_caught(Machine::hopper,
                {{Plant::too_few_bytes, HasSubstr("race")},
                 {Plant::too_many_arrivals, HasSubstr("before any thread has seen")},
                 {Plant::parity_reset, AnyOf(HasSubstr("race"), HasSubstr("deadlock"), HasSubstr("an mbarrier gets"))},
                 {Plant::early_release, AllOf(HasSubstr("race"), HasSubstr("a wgmma, not yet waited for"))},
                 {Plant::no_store_wait, AllOf(HasSubstr("race"), HasSubstr("a TMA store, not yet waited for"))},
                 {Plant::early_overwrite, AllOf(HasSubstr("race"), HasSubstr("a TMA store, not yet complete"))},
                 {Plant::no_proxy_fence, HasSubstr("no fence.proxy.async")},
                 {Plant::no_init_barrier, AnyOf(HasSubstr("before mbarrier.init"), HasSubstr("is visible"))},
                 {Plant::no_init_fence, HasSubstr("no fence.mbarrier_init")},
                 {Plant::no_wait, HasSubstr("griddepcontrol.wait is missing")},
                 {Plant::misaligned, HasSubstr("not aligned to 1024 bytes")},
                 {Plant::wrong_swizzle, HasSubstr("span of 128 bytes, but the descriptor says 32")},
                 {Plant::early_read, HasSubstr("before wgmma.wait_group")},
                 {Plant::always_accumulates, testing::Eq("wrong result")}});
}

TEST_F(Pipelines, MistakesAreCaughtOnBlackwell) {
  expect_caught(
      Machine::blackwell,
      {{Plant::early_release, AllOf(HasSubstr("race"), HasSubstr("a tcgen05.mma"))},
       {Plant::early_read, AnyOf(HasSubstr("of tensor memory is not ordered"), HasSubstr("an mbarrier gets"))},
       {Plant::no_load_wait, AllOf(HasSubstr("race"), HasSubstr("a tcgen05.ld"))},
       {Plant::no_thread_fence, HasSubstr("no tcgen05.fence::after_thread_sync")},
       {Plant::wrong_lanes, HasSubstr("reaches only the 32 lanes")},
       {Plant::no_dealloc, HasSubstr("without freeing its tensor memory")},
       {Plant::always_accumulates, testing::Eq("wrong result")}});
  expect_caught(Machine::blackwell_pair,
                {{Plant::no_final_barrier, AnyOf(HasSubstr("has exited"), HasSubstr("tcgen05.dealloc"))},
                 {Plant::early_alloc, HasSubstr("before a barrier has shown that the block")},
                 {Plant::too_many_bytes, HasSubstr("deadlock")}});
}

TEST_F(Pipelines, ANonBlockingStreamMustWaitForCopiesFromTheHost) {
  Bench bench{"conv.cu", "90a"};
  void* stream = nullptr;
  ASSERT_EQ(Bench::call("cuStreamCreate", &stream, 1U), 0);
  const uint64_t in = Bench::upload({DType::int16, {8, 8}}), out = Bench::upload({DType::int16, {2, 8, 8}});
  ASSERT_EQ(Bench::call("cuStreamSynchronize", stream), 0);
  EXPECT_THAT(bench.launch("transpose", {.blocks = 2, .stream = stream}, in, out, Plant::none),
              HasSubstr("may not have landed"));
  ASSERT_EQ(Bench::call("cuCtxSynchronize"), 0);
  EXPECT_EQ(bench.launch("transpose", {.blocks = 2, .stream = stream}, in, out, Plant::none), "");
}

TEST_F(Pipelines, OneDeviceCannotReachTheMemoryOfAnother) {
  const cudasim::Device other{{.architecture = 90}};
  const uint64_t in = Bench::upload({DType::int16, {8, 8}});
  Bench bench{"conv.cu", "90a"};
  EXPECT_THAT(bench.launch("transpose", {2}, in, Bench::upload({DType::int16, {2, 8, 8}}), Plant::none),
              HasSubstr("not in global memory on this device"));
}

TEST_F(Pipelines, MulticastAndTranspose) {
  Array matrix{DType::int16, {8, 8}}, expected{DType::int16, {2, 8, 8}};
  for (int64_t at = 0; at < expected.size(); ++at) {
    matrix.set_integer(at % 64, at % 64);
    expected.set_integer(at, at % 8 * 8 + at / 8 % 8);
  }
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Bench bench{"conv.cu", "90a", {.seed = seed}};
    const uint64_t in = Bench::upload(matrix), out = Bench::upload({DType::int16, {2, 8, 8}});
    ASSERT_EQ(bench.launch("transpose", {2}, in, out, Plant::none), "");
    EXPECT_EQ(Bench::download(out, DType::int16, {2, 8, 8}), expected);
    EXPECT_THAT(bench.launch("transpose", {2}, in, out, Plant::no_wait), HasSubstr("exit"));
  }
}

TEST(TensorMaps, TheEncoderKeepsToTheDriversLimits) {
  const cudasim::Device device{{.architecture = 90}};
  const auto accepts = [](auto change) {
    Im2col arguments;
    change(arguments);
    TensorMapBytes map;
    return arguments.encode(map) == 0;
  };
  EXPECT_TRUE(accepts([](Im2col& a) { a.lower[0] = -128, a.upper[1] = 127, a.pixels = 1024, a.steps[1] = 8; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.lower[0] = -129; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.upper[1] = 128; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.upper[0] = -14; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.pixels = 1025; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.steps[1] = 9; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.rank = 2; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.base += 8; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.strides[0] += 8; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.sizes[3] = 0; }));
  EXPECT_FALSE(accepts([](Im2col& a) { a.swizzle = 2; }));
  EXPECT_THAT(device.report(), HasSubstr("swizzled rows"));
}

}  // namespace
}  // namespace convmill
