#pragma once

#include <memory>
#include <string>

#include "cuda/order.h"

namespace cudasim {

/// What memory holds until it is written: NaN in every floating-point type.
constexpr uint8_t poison = 0xff;

/// A generic address has the number of a window in its top bits: one for each space, then one for each allocation.
constexpr int window_bits = 36;
constexpr uint64_t shared_window = 1, local_window = 2, param_window = 3, first_allocation = 4;
/// The rank of a block in its cluster lies above these bits of a shared address.
constexpr int rank_shift = 24;

/// What the caches move at once: when a kernel last read it, and when one last wrote it.
struct Sector {
  static constexpr uint64_t bytes = 32;
  Time read = 0, written = 0;
};

struct Allocation {
  std::string name;
  uint64_t address = 0;
  std::vector<uint8_t> bytes;
  /// Empty until a kernel writes to the allocation, so that weights cost nothing.
  std::vector<Cell> cells;
  std::vector<Sector> sectors = std::vector<Sector>(bytes.size() / Sector::bytes + 1);
};

/// Global memory. Its addresses mean nothing to the host.
class Memory {
 public:
  Memory() = default;
  /// Devices of different numbers have no address in common.
  explicit Memory(uint64_t device) : first_window_{first_allocation + (device % 256 << 18)} {}

  /// The address is aligned to 256 bytes, and no better.
  Allocation& allocate(uint64_t bytes, std::string name);
  /// These throw Fault unless the bytes lie within one allocation.
  void free(uint64_t address);
  Allocation& holding(uint64_t address, uint64_t bytes);
  uint8_t* at(uint64_t address, uint64_t bytes);

  void forget_accesses();

 private:
  uint64_t first_window_ = first_allocation;
  std::vector<std::unique_ptr<Allocation>> allocations_;
};

}  // namespace cudasim
