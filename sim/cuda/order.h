#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

/// What finds races: vector clocks, and a record of the last accesses to every 16 bytes. An access must happen after
/// each earlier one that it conflicts with, whatever the order in which the emulator happened to run them.
namespace cudasim {

/// Ticks through the life of a device, so that old records need no clearing.
using Time = uint32_t;
/// Numbers, from 1 in each cluster, whatever accesses memory in an order of its own: a warp, its asynchronous copies,
/// its matrix instructions, or the loads that complete on one mbarrier.
using Agent = uint16_t;

/// Who accessed memory, and when.
struct Stamp {
  Time time = 0;
  /// A bit for each byte of the cell.
  uint16_t bytes = 0;
  Agent agent : 12 = 0;
  /// Whether it went through the asynchronous proxy.
  uint16_t is_async : 1 = 0;
  /// Of a TMA load: 1 to 4 for a span of 16 to 128 bytes.
  uint16_t swizzle : 3 = 0;
};

/// The last write to 16 bytes, and the last reads by two agents.
struct Cell {
  Stamp write;
  std::array<Stamp, 2> reads;
};
constexpr uint64_t cell_bytes = 16;

/// For each agent, the time up to which its accesses are known to have happened.
class Clock {
 public:
  Time operator[](Agent agent) const { return agent < times_.size() ? times_[agent] : 0; }
  void raise(Agent agent, Time time) {
    if (agent >= times_.size()) times_.resize(agent + 1);
    times_[agent] = std::max(times_[agent], time);
  }
  void join(const Clock& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    std::ranges::transform(other.times_, times_, times_.begin(), [](Time a, Time b) { return std::max(a, b); });
  }
  void clear() { times_.clear(); }

 private:
  std::vector<Time> times_;
};

/// What has happened before some point of a kernel.
struct View {
  Clock seen;
  /// The part of `seen` that a proxy fence has followed.
  Clock fenced;
  /// Everything in global memory before this time: earlier kernels, or after an atomic earlier blocks too.
  Time horizon = 0;

  void join(const View& other) {
    seen.join(other.seen);
    fenced.join(other.fenced);
    horizon = std::max(horizon, other.horizon);
  }
  void clear() {
    seen.clear();
    fenced.clear();
    horizon = 0;
  }
};

/// Asynchronous operations that a warp commits in groups, and then waits for.
class Groups {
 public:
  Agent agent = 0;
  /// Of the group that is still open.
  Time time = 0;

  void commit(uint32_t lanes, Time next) {
    committed_.push_back({lanes, time});
    time = next;
  }
  /// The time of the newest group that is complete once each of the lanes has at most `pending` left.
  Time wait(uint32_t lanes, int64_t pending);

 private:
  struct Group {
    uint32_t lanes;
    Time time;
  };
  std::vector<Group> committed_;
};

}  // namespace cudasim
