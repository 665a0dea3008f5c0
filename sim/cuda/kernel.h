#pragma once

#include <functional>

#include "cuda/link.h"

namespace cudasim {

struct Warp;
/// A bit for each lane.
using Mask = uint32_t;
constexpr Mask all_lanes = ~Mask{0};

/// Runs a decoded instruction for some of a warp's lanes. If it stalls the warp, it is run again later.
using Action = std::function<void(Warp&, Mask)>;

struct Instruction {
  Action action;
  Flow flow = Flow::next;
  bool is_guarded = false, is_guard_negated = false, is_in_main_loop = false;
  /// Whether all of the warp's lanes must run it together.
  bool is_aligned = false;
  /// Whether ptxas makes it vanish, if it can: it only copies or renames registers.
  bool is_move = false;
  Row guard = 0;
  int target = 0;
  const Statement* source = nullptr;
  std::vector<Row> reads, writes;
};

/// A row whose value is set before a block starts.
struct Preset {
  enum class Source : uint8_t {
    constant,
    shared_address,
    // For these `value` is the axis.
    thread,
    block_size,
    block,
    grid_size,
    cluster,
    cluster_count,
    block_in_cluster,
    cluster_size,
    // These have no axis.
    lane_index,
    warp_index,
    rank,
    rank_count,
    dynamic_shared_bytes,
  };
  Source source;
  uint64_t value;
  Register place;
};

/// A decoded kernel. An instruction that the emulator does not know becomes one that throws Fault.
struct Kernel {
  Kernel(std::string_view name, const Function& function, Linked linked);

  std::string_view name;
  const Function* function;
  Linked layout;
  std::vector<Instruction> code;
  std::vector<Preset> presets;
};

}  // namespace cudasim
