#include <gemsim.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <memory>

namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr uint64_t base = 0x80000000;
constexpr int fence = -1;

struct Command {
  int funct;
  uint64_t rs1 = 0, rs2 = 0;
};
using Commands = std::vector<Command>;

Commands operator+(Commands first, const Commands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The default machine, with memory from `base` on.
struct Machine {
  /// The first refusal, or "".
  std::string run(const Commands& commands) const {
    for (const auto& [funct, rs1, rs2] : commands)
      if (const char* reason =
              funct == fence ? gemsim_fence(state.get()) : gemsim_command(state.get(), funct, rs1, rs2))
        return reason;
    return "";
  }

  std::string memory = std::string(1 << 18, '\1');
  std::unique_ptr<gemsim, void (*)(gemsim*)> state{
      gemsim_create({16, 16384, 1024}, reinterpret_cast<uintptr_t>(memory.data()) - base), gemsim_destroy};
};

std::string from_base64(const std::string& text) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    bits = bits << 6 | digits.find(digit);
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

uint64_t from_hex(const std::string& text) { return std::stoull(text, nullptr, 16); }

/// What goes wrong when a golden trace is replayed, or "".
std::string replay(const nlohmann::json& trace) {
  Machine machine;
  for (const auto& region : trace["memory"]) {
    const std::string bytes = from_base64(region["bytes"]);
    machine.memory.replace(from_hex(region["base"]) - base, bytes.size(), bytes);
  }
  std::string expected = machine.memory;
  for (const auto& region : trace["expected"]) {
    const std::string bytes = from_base64(region["bytes"]);
    expected.replace(from_hex(region["base"]) - base, bytes.size(), bytes);
  }
  Commands commands;
  const std::vector<size_t> fences = trace["fence_before"];
  for (size_t at = 0; const auto& words : trace["commands"]) {
    if (std::ranges::count(fences, at++) > 0) commands.push_back({fence});
    commands.push_back({static_cast<int>(from_hex(words[0])), from_hex(words[1]), from_hex(words[2])});
  }
  const std::string refusal = machine.run(commands + Commands{{fence}});
  return refusal.empty() && machine.memory != expected ? "memory differs" : refusal;
}

TEST(GemminiSimulator, ReproducesThePortableTracesAndNoFaultOfTheModel) {
  const fs::path folder = CONVMILL_ROOT "/../shared/gemmini/traces";
  if (!fs::exists(folder)) GTEST_SKIP() << "the golden traces are not in " << folder;
  int reproduced = 0;
  for (const fs::directory_entry& file : fs::directory_iterator{folder}) {
    const auto trace = nlohmann::json::parse(std::ifstream{file.path()});
    const std::string fault = replay(trace);
    EXPECT_EQ(fault.empty(), trace["portable"].get<bool>()) << file << ": " << fault;
    reproduced += fault.empty() ? 1 : 0;
  }
  EXPECT_EQ(reproduced, 31);
}

constexpr uint64_t one = 0x3f800000ULL << 32, in_sums = 1ULL << 31, results = base + 0x20000;
const Commands configured{{0, 0x10004, 1ULL << 48}, {0, 2, one | 16}, {0, one | 0x100101, 16}, {0, one | 0x100109, 16}};

constexpr uint64_t block(uint64_t address, uint64_t columns, uint64_t rows) {
  return address | columns << 32 | rows << 48;
}

/// A run of a 1 x `taps` convolution to 16 channels, on one row of pixels.
struct Conv {
  uint64_t pixels = 4, channels = 8, taps = 1, flags = 0, input = base, weights = base, bias = base, output = results;

  operator Commands() const {
    return {{16, 1 << 16 | channels << 32, 1 | pixels << 32 | 1ULL << 48},
            {17, taps << 48, 16 | 1ULL << 48},
            {18, channels << 16 | taps << 32 | 1ULL << 48, pixels + taps - 1},
            {19, 1 | 1ULL << 48, pixels | 16 << 16 | 16ULL << 32 | channels << 48},
            {20, weights, output},
            {21, bias, input},
            {15, flags, 1}};
  }
};
constexpr uint64_t pins_input = 1 << 18, pins_weights = 1 << 16;

/// loop_ws on `blocks` x 1 blocks.
Commands loop_ws(uint64_t blocks, bool is_resadd) {
  return {{9, 0, blocks | 1 << 16 | (is_resadd ? 0 : 1ULL << 32)},
          {10, base, base},
          {11, 0, results},
          {12, 16, 16},
          {13, 0, 16},
          {8, 0, is_resadd ? 4U : 0U}};
}

TEST(GemminiSimulator, RefusesWhatHardwareWouldGetWrong) {
  const Commands run = Conv{}, sums_loaded{{2, 0, block(in_sums, 16, 16)}};
  const std::vector<std::pair<Commands, std::string>> cases{
      {Conv{.pixels = 513}, "capacity of half the accumulator"},
      {Conv{.pixels = 512, .channels = 256}, "capacity of half the scratchpad"},
      {loop_ws(33, false), "accumulator's capacity"},
      {{{2, base, block(0, 16, 17)}}, "over the capacity"},
      {{{2, base, block(in_sums, 17, 1)}}, "over the capacity"},
      {{{2, base, block(16380, 16, 16)}}, "beyond the scratchpad's capacity"},
      {Conv{.channels = 32768}, "overflows"},
      {Conv{.flags = 1 << 20}, "overflows"},
      {{{3, results, block(0, 16, 16)}}, "uninitialised"},
      {Conv{.bias = 0, .output = 0}, "uninitialised"},
      {Conv{.flags = pins_input, .input = 0}, "uninitialised"},
      {run + Conv{.input = results}, "a fence is missing"},
      {run + Commands{{2, base, block(0, 16, 16)}}, "a run has overwritten it"},
      {Commands(Conv{.output = 0}) + run, "has not been paired"},
      {sums_loaded + Conv{.bias = 0}, "not paired with a bias"},
      {run + Conv{.weights = 0}, "no id has pinned"},
      {Commands(Conv{.flags = pins_weights}) + Conv{.flags = pins_weights}, "may still be using"},
      {run + Commands{run.back()}, "its own command 16"},
      {sums_loaded + loop_ws(1, false) + Commands{{3, results, block(in_sums, 16, 16)}}, "uninitialised"},
      {loop_ws(1, false) + loop_ws(1, true), "between a product and a resadd"},
      {{{0, 6, 0xbf800000ULL << 32}}, "positive scale"},
      {Conv{.taps = 2, .flags = 2 << 8 | 2 * pins_input}, "may not be pinned"},
      {{{4, block(0, 16, 16), 0xffffffff}}, "as a pair"},
  };
  for (const auto& [commands, reason] : cases) EXPECT_THAT(Machine{}.run(configured + commands), HasSubstr(reason));
}

/// Loads a square image to the scratchpad's start.
Commands image_loaded(uint64_t side) {
  Commands loads;
  for (uint64_t row = 0; row < side * side; row += 16) loads.push_back({2, base, block(row, 1, 16)});
  return loads;
}

/// Stores the maximum of each 3x3 window of that image.
Commands image_pooled(uint64_t side) {
  const uint64_t out = side - 2;
  return {{0, 2 | 1 << 4 | 3 << 6 | out << 24 | out << 32 | out << 40 | side << 48 | side << 56, one | 1},
          {3, results, block(0, 1, 1)}};
}

TEST(GemminiSimulator, APooledStoreNeedsAFenceFromTheLoadsOfItsRows) {
  const Commands wait{{fence}}, fenced = configured + image_loaded(8) + wait + image_pooled(8);
  EXPECT_EQ(Machine{}.run(fenced + wait + image_loaded(8)), "");
  EXPECT_THAT(Machine{}.run(configured + image_loaded(8) + image_pooled(8)), HasSubstr("may overtake the load"));
  EXPECT_THAT(Machine{}.run(fenced + Commands{{2, base, block(16, 1, 16)}}), HasSubstr("overtake the pooled store"));
  EXPECT_THAT(Machine{}.run(fenced + configured + Conv{}), HasSubstr("overtake the pooled store"));
}

/// 60 * 60 * 9 is 32,400, and 61 * 61 * 9 is 33,489.
TEST(GemminiSimulator, CountsAPooledStoresRequestsIn15Bits) {
  const Commands loaded = configured + image_loaded(63) + Commands{{fence}};
  EXPECT_EQ(Machine{}.run(loaded + image_pooled(62)), "");
  EXPECT_THAT(Machine{}.run(loaded + image_pooled(63)), HasSubstr("33489 requests must fit in 15 bits"));
}

TEST(GemminiSimulator, StoresLandAtTheFence) {
  const Machine machine;
  ASSERT_EQ(machine.run(configured + Conv{.flags = 1}), "");
  EXPECT_EQ(machine.memory[results - base], 1);
  EXPECT_THAT(gemsim_check_idle(machine.state.get()), HasSubstr("a fence is missing"));
  ASSERT_EQ(machine.run({{fence}}), "");
  EXPECT_EQ(machine.memory[results - base], 8);
  EXPECT_THAT(gemsim_check_idle(machine.state.get()), HasSubstr("odd number of runs"));
  ASSERT_EQ(machine.run(Commands(Conv{}) + Commands{{fence}}), "");
  EXPECT_EQ(gemsim_check_idle(machine.state.get()), nullptr);
}

TEST(GemminiSimulator, NoticesAnInputThatChangesBeforeTheFence) {
  Machine machine;
  ASSERT_EQ(machine.run(configured + Conv{}), "");
  machine.memory[3] = 2;
  EXPECT_THAT(machine.run({{fence}}), HasSubstr("the core changed"));
}

TEST(GemminiSimulator, CountsOnlyWhatIsLoaded) {
  const Machine machine;
  ASSERT_EQ(machine.run(configured + Conv{.flags = pins_weights} + Conv{.flags = pins_weights, .weights = 0}), "");
  EXPECT_THAT(gemsim_take_counts(machine.state.get()),
              testing::FieldsAre(4 + 2 * 7, 2, 2 * 32, 128, 2 * 32 + 128 + 2 * 64, 2 * 64, 2 * 16 * 16 * 16));
}

}  // namespace
