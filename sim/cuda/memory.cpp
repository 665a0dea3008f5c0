#include "cuda/memory.h"

#include "cuda/fault.h"

namespace cudasim {

Allocation& Memory::allocate(uint64_t bytes, std::string name) {
  // In the middle of its window, so that an access before its start is still told of by its name.
  constexpr uint64_t offset = (uint64_t{1} << (window_bits - 1)) + 256;
  if (bytes > offset / 2) fail("cannot allocate ", bytes, " bytes");
  const uint64_t address = ((first_window_ + allocations_.size()) << window_bits) + offset;
  return *allocations_.emplace_back(
      std::make_unique<Allocation>(Allocation{std::move(name), address, std::vector<uint8_t>(bytes, poison)}));
}

void Memory::free(uint64_t address) {
  if (holding(address, 0).address != address) fail("the address is not the start of an allocation");
  allocations_[(address >> window_bits) - first_window_].reset();
}

Allocation& Memory::holding(uint64_t address, uint64_t bytes) {
  const uint64_t index = (address >> window_bits) - first_window_;
  if (index >= allocations_.size())
    fail("out of bounds: the address ", address, " is not in global memory on this device");
  if (!allocations_[index]) fail("out of bounds: the memory has been freed");
  Allocation& allocation = *allocations_[index];
  const uint64_t offset = address - allocation.address, size = allocation.bytes.size();
  if (offset > size || bytes > size - offset)
    fail("out of bounds: ", bytes, " bytes at offset ", static_cast<int64_t>(offset), " of ", allocation.name,
         ", which has ", size);
  return allocation;
}

uint8_t* Memory::at(uint64_t address, uint64_t bytes) {
  Allocation& allocation = holding(address, bytes);
  return allocation.bytes.data() + (address - allocation.address);
}

void Memory::forget_accesses() {
  for (const std::unique_ptr<Allocation>& allocation : allocations_) {
    if (!allocation) continue;
    allocation->cells.clear();
    std::ranges::fill(allocation->sectors, Sector{});
  }
}

}  // namespace cudasim
