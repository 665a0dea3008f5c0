#pragma once

#include <cstring>
#include <deque>

#include "cuda/emulator.h"
#include "cuda/fault.h"
#include "cuda/memory.h"
#include "cuda/site.h"

/// The state of a running kernel. Clusters run one after another; a launch without clusters has one block in each.
namespace cudasim {

using Dimensions = std::array<uint32_t, 3>;
inline int64_t volume(const Dimensions& size) { return int64_t{size[0]} * size[1] * size[2]; }

struct Launch {
  const Kernel* kernel = nullptr;
  Dimensions grid{}, block{}, cluster{1, 1, 1};
  int64_t dynamic_shared_bytes = 0;
  /// Whether it may start before the previous kernel has ended.
  bool is_programmatic = false;
  std::vector<uint8_t> parameters;
};

/// What lasts from one launch to the next.
struct Gpu {
  Options options;
  Memory memory;
  Counters counters;
  Time now = 0;
  /// When the device was last idle.
  Time drained = 0;
  uint64_t random_state = options.seed;

  Time tick() { return ++now; }
  uint64_t random(uint64_t bound);
  /// Runs a kernel to its end. Throws Fault.
  void run(const Launch& launch);
};

struct Block;
struct Cluster;

/// The lanes of a mask, for a `for` loop.
struct EachLane {
  Mask mask;

  EachLane begin() const { return *this; }
  static EachLane end() { return {0}; }
  bool operator==(const EachLane&) const = default;
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
};
inline int first_lane(Mask mask) { return std::countr_zero(mask); }

/// What starts afresh with each block.
struct WarpState {
  /// Lanes that are at one instruction.
  struct Path {
    int at;
    Mask mask;
  };
  /// In the order of their instructions. The first that can go on does, so that lanes which have parted meet again.
  std::vector<Path> paths;
  Mask live = 0;
  bool is_stalled = false;
  /// Where it stands with the barrier or the `wgmma` at which warps meet.
  enum class Meeting : uint8_t { none, waiting, released } meeting = Meeting::none;
  uint32_t meeting_result = 0;
  /// The phase of the cluster's barrier in which it has arrived.
  std::optional<int64_t> cluster_phase;
  int failed_tests = 0, register_limit = 0;

  Agent agent = 0;
  View view;
  /// `cp.async`; TMA stores as they read, and as they write; `wgmma`.
  Groups copies, store_reads, store_writes, products;
  /// The group of the last `wgmma`, and of the last that has been waited for.
  Time last_product = 0, awaited_product = 0;
  bool has_wgmma_fence = false;
  /// `tcgen05.mma`, and `tcgen05.ld` or `tcgen05.st`.
  Groups tensor_products, tensor_moves;
  Time awaited_move = 0;
  /// `view.seen` at the last `tcgen05.fence::after_thread_sync`.
  Clock tensor_view;
};

struct Warp : WarpState {
  Block* block = nullptr;
  int index = 0;
  std::vector<uint32_t> registers;
  /// For each 32 words of `registers`, the group of the `wgmma` that last used them.
  std::vector<Time> register_groups;
  std::vector<uint8_t> local;
  const Instruction* instruction = nullptr;

  Cluster& cluster() const;
  Tally& tally() const;

  uint32_t* row(Row start) { return registers.data() + start; }
  uint64_t get(Register reg, int lane) const {
    if (!reg.is_wide) return registers[reg.row + lane];
    uint64_t value = 0;
    std::memcpy(&value, &registers[reg.row + 2 * lane], sizeof value);
    return value;
  }
  void set(Register reg, int lane, uint64_t value) {
    if (reg.is_wide)
      std::memcpy(&registers[reg.row + 2 * lane], &value, sizeof value);
    else
      registers[reg.row + lane] = static_cast<uint32_t>(value);
  }
  uint64_t get(const Address& address, int lane) const {
    const uint64_t sum = get(address.base, lane) + address.offset;
    return address.base.is_wide ? sum : static_cast<uint32_t>(sum);
  }
  /// The value that the lanes share. Throws Fault if they differ.
  uint64_t uniform(Register reg, Mask mask) const;
  /// The lanes in which a predicate holds.
  Mask true_lanes(Row predicate) const;
  /// Copies some lanes of a result to a register.
  void write(Register reg, const void* result, Mask mask);

  /// Of an ordinary access that it makes now.
  Stamp stamp() const { return {.time = view.seen[agent], .agent = agent}; }
  /// Of an operation in the open group.
  Stamp stamp(Groups& groups, const char* role, bool is_async) const;
  /// Passes on what it has done and seen.
  void release(View& to);
};

/// A named barrier, or the cluster's.
struct Barrier {
  int64_t arrived = 0, expected = 0, phase = 0;
  /// How many threads have arrived with a true predicate.
  uint32_t votes = 0;
  std::vector<Warp*> waiting;
  View gathering, completed;
};

struct Mbarrier {
  int64_t phase = 0, pending = 0, expected = 0, bytes = 0;
  /// Whether a thread has seen the last phase complete, and whether a fence has followed `mbarrier.init`.
  bool is_observed = true, is_fenced = false;
  /// Of the loads that complete on it.
  Agent agent = 0;
  View gathering, completed;
};

struct TensorMemory {
  static constexpr int rows = 128, columns = 512;
  /// Row by row.
  std::vector<uint32_t> words;
  /// For each 32 rows and each column.
  std::vector<Cell> cells;
  /// The number of columns, by the first.
  std::map<int, int> allocations;
  /// The most that may still be asked for at once.
  int allowance = columns;
};

struct BlockState {
  Dimensions position{};
  int live_warps = 0;
  /// What `setmaxnreg.dec` has freed, in registers for each lane of a warp.
  int spare_registers = 0;
  int loads_in_flight = 0;
  std::map<int, Barrier> barriers;
  /// By their addresses.
  std::map<uint32_t, Mbarrier> mbarriers;
  /// For each warpgroup, how many of its warps have reached the next `wgmma`.
  std::array<int, 8> at_wgmma{};
  TensorMemory tensor_memory;
  /// What other blocks and asynchronous operations have done to this one, which must be over before it exits.
  Clock visits;
};

struct Block : BlockState {
  Cluster* cluster = nullptr;
  uint32_t rank = 0;
  std::vector<Warp> warps;
  /// Both start at address 0, though the kernel's variables do not.
  std::vector<uint8_t> shared;
  std::vector<Cell> cells;
};

struct Cluster {
  Cluster(Gpu& gpu, const Launch& launch);
  void run(int64_t number);

  /// `role` is such as "cp.async of warp", and is followed by `index` in reports.
  Agent new_agent(const char* role, const Block& block, int64_t index);
  std::string name_of(Agent agent) const;
  /// Completes an asynchronous operation of the warp's current instruction, now or later. They stay in order.
  void defer(const Warp& warp, std::function<void()> completion);

  Gpu& gpu;
  const Launch& launch;
  std::vector<Block> blocks;
  Barrier barrier;
  /// When the launch started, and when this cluster did.
  Time launched = 0, started = 0;
  /// Outside main loops, and inside them.
  std::array<Tally, 2> tallies;

 private:
  struct AgentName {
    const char* role;
    uint32_t rank;
    int64_t index;
  };
  struct Deferred {
    const Warp* warp;
    const Instruction* instruction;
    std::function<void()> complete;
  };

  void start(Block& block);
  uint64_t value_of(const Preset& preset, const Warp& warp, int lane) const;
  bool advance(Warp& warp) const;
  void retire(Warp& warp);
  void complete_oldest();
  [[noreturn]] void report_deadlock() const;
  [[noreturn]] void report(const Warp& warp, const Instruction& instruction, std::string_view message) const;

  std::vector<AgentName> agents_;
  std::deque<Deferred> deferred_;
  bool completes_late_ = false;
};

inline Cluster& Warp::cluster() const { return *block->cluster; }
inline Tally& Warp::tally() const { return cluster().tallies[instruction->is_in_main_loop ? 1 : 0]; }

}  // namespace cudasim
