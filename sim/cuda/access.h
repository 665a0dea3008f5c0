#pragma once

#include "cuda/machine.h"

/// How instructions get at memory: each access is checked for its bounds, its alignment and races, and is counted.
namespace cudasim {

/// A run of addresses in one space, with what lies behind them.
struct Region {
  Space space = Space::generic;
  /// `bytes` and `cells` start at `origin`; only what lies from `begin` to `end` may be used.
  uint64_t origin = 0, begin = 0, end = 0;
  uint8_t* bytes = nullptr;
  /// Null where nothing can race.
  Cell* cells = nullptr;
  /// The owner of shared memory, or of global.
  Block* block = nullptr;
  Allocation* allocation = nullptr;

  bool holds(uint64_t address, uint64_t size) const {
    return address >= begin && address <= end && size <= end - address;
  }
  uint64_t offset_of(uint64_t address) const { return address - origin; }
};

/// The region that holds all of the bytes. Local memory is that of lane 0. Throws Fault.
Region region_of(Warp& warp, Space space, uint64_t address, uint64_t size, bool writes);
/// A block's own shared memory, at addresses without a rank.
Region shared_region(Block& block);

/// Checks the accesses of one agent at one time against earlier ones, and records them.
class Accessor {
 public:
  Accessor(const Cluster& cluster, const View& view, Stamp stamp, bool writes)
      : cluster_{cluster}, view_{view}, stamp_{stamp}, writes_{writes} {}

  /// The bytes at an address, which may span cells. Throws Fault.
  uint8_t* reach(const Region& region, uint64_t address, uint64_t size) const;
  /// Of bytes within one cell. An unordered earlier write is given to a writer to judge; other races throw Fault.
  std::optional<Stamp> touch(const Region& region, uint64_t offset, uint64_t size) const;
  [[noreturn]] void report(const Region& region, uint64_t offset, const Stamp& other, bool other_writes) const;

 private:
  bool knows(const Stamp& other, const Region& region) const {
    if (other.time >= cluster_.started) return other.time <= view_.seen[other.agent];
    return region.space != Space::global || other.time < view_.horizon;
  }

  const Cluster& cluster_;
  const View& view_;
  Stamp stamp_;
  bool writes_;
};

/// An atomic or volatile access takes no part in races. A `stream` is a read that passes by the first-level cache.
enum class Use : uint8_t { read, stream, write, atomic };

/// Counts an access to the sectors that hold some bytes of global memory.
void count_sectors(Warp& warp, Allocation& allocation, uint64_t address, uint64_t size, Use use);

/// One access of 1 to 32 bytes by each of some lanes of a warp.
class WarpAccess {
 public:
  using Addresses = std::array<uint64_t, lanes>;
  WarpAccess(Warp& warp, Space space, const Addresses& addresses, Mask mask, int size, Use use, Stamp stamp);
  WarpAccess(Warp& warp, const Address& address, Mask mask, int size, Use use)
      : WarpAccess{warp, address.space, addresses_of(warp, address), mask, size, use, warp.stamp()} {}

  static Addresses addresses_of(const Warp& warp, const Address& address);

  Space space() const { return region_.space; }
  uint8_t* operator[](int lane) const { return places_[lane]; }
  /// Unordered writes of the same value are no race.
  void store(int lane, const void* bytes) const {
    if ((clashes_ >> lane) % 2 == 1 && std::memcmp(places_[lane], bytes, size_) != 0)
      accessor_.report(region_, places_[lane] - region_.bytes, clash_, true);
    std::memcpy(places_[lane], bytes, size_);
  }

 private:
  Accessor accessor_;
  Region region_;
  std::array<uint8_t*, lanes> places_;
  int size_;
  Mask clashes_ = 0;
  Stamp clash_;
};

}  // namespace cudasim
