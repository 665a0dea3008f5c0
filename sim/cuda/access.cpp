#include "cuda/access.h"

namespace cudasim {
namespace {

[[noreturn]] void refuse_bounds(const Region& region, uint64_t address, uint64_t size) {
  const std::string name = region.allocation != nullptr    ? region.allocation->name
                           : region.space == Space::shared ? "shared memory"
                           : region.space == Space::local  ? "local memory"
                                                           : "the parameters";
  fail("out of bounds: ", size, " bytes at offset ", static_cast<int64_t>(address - region.begin), " of ", name,
       ", which has ", region.end - region.begin);
}

/// The banks serve 128 bytes in a pass, so wide accesses go by half or quarter warps.
void count_banks(Tally& tally, const WarpAccess::Addresses& addresses, Mask mask, int size) {
  const int shift = std::countr_zero(static_cast<unsigned>(std::clamp(size, 4, 16))), group = 128 >> shift;
  for (int first = 0; first < lanes; first += group) {
    const Mask members = mask & (all_lanes >> (lanes - group) << first);
    if (members == 0) continue;
    std::array<std::array<uint32_t, lanes>, lanes> wanted;
    std::array<uint8_t, lanes> counts{};
    int passes = 1;
    for (const int lane : EachLane{members}) {
      const auto unit = static_cast<uint32_t>(addresses[lane] >> shift), bank = unit & (group - 1);
      uint32_t* units = wanted[bank].data();
      if (counts[bank] > 0 && std::count(units, units + counts[bank], unit) > 0) continue;
      units[counts[bank]++] = unit;
      passes = std::max<int>(passes, counts[bank]);
    }
    tally.shared_transactions += passes;
    tally.bank_conflicts += passes - 1;
  }
}

void count_lanes(Warp& warp, Allocation* allocation, const WarpAccess::Addresses& addresses, Mask mask, Use use) {
  std::array<uint64_t, lanes> sectors;
  uint64_t* end = sectors.data();
  uint64_t highest = 0;
  for (const int lane : EachLane{mask}) {
    const uint64_t sector = addresses[lane] / Sector::bytes;
    if (sector > highest || (sector < highest && std::find(sectors.data(), end, sector) == end)) {
      *end++ = sector;
      if (addresses[lane] - allocation->address >= allocation->bytes.size())
        allocation = &warp.cluster().gpu.memory.holding(addresses[lane], 1);
      count_sectors(warp, *allocation, addresses[lane], 1, use);
    }
    highest = std::max(highest, sector);
  }
}

void record(Stamp& last, Stamp stamp, uint16_t bytes) {
  stamp.bytes = last.time == stamp.time && last.agent == stamp.agent ? last.bytes | bytes : bytes;
  last = stamp;
}

}  // namespace

void count_sectors(Warp& warp, Allocation& allocation, uint64_t address, uint64_t size, Use use) {
  const Cluster& cluster = warp.cluster();
  Tally& tally = warp.tally();
  const uint64_t offset = address - allocation.address;
  for (uint64_t k = offset / Sector::bytes; k * Sector::bytes < offset + size; ++k) {
    Time& last = use == Use::write ? allocation.sectors[k].written : allocation.sectors[k].read;
    ++tally.global_transactions;
    if (last < cluster.launched) tally.memory_bytes += Sector::bytes;
    if (use != Use::write && (use != Use::read || last != cluster.started)) tally.l2_bytes += Sector::bytes;
    last = use == Use::read ? cluster.started : cluster.launched;
  }
}

Region shared_region(Block& block) {
  const auto begin = static_cast<uint64_t>(block.cluster->launch.kernel->layout.shared_start);
  return {Space::shared, 0, begin, block.shared.size(), block.shared.data(), block.cells.data(), &block};
}

Region region_of(Warp& warp, Space space, uint64_t address, uint64_t size, bool writes) {
  Cluster& cluster = warp.cluster();
  uint64_t origin = 0;
  if (space == Space::generic) {
    const uint64_t window = address >> window_bits;
    origin = window << window_bits;
    space = window == shared_window  ? Space::cluster
            : window == local_window ? Space::local
            : window == param_window ? Space::param
                                     : Space::global;
  }
  Region region;
  if (space == Space::global) {
    Allocation& allocation = cluster.gpu.memory.holding(address, size);
    const uint64_t start = allocation.address, bytes = allocation.bytes.size();
    if (writes && allocation.cells.empty()) allocation.cells.resize(bytes / cell_bytes + 1);
    Cell* cells = allocation.cells.empty() ? nullptr : allocation.cells.data();
    return {space, start, start, start + bytes, allocation.bytes.data(), cells, nullptr, &allocation};
  }
  if (space == Space::local) {
    region = {space, 0, 0, warp.local.size() / lanes, warp.local.data()};
  } else if (space == Space::param) {
    if (writes) fail("a kernel's parameters cannot be written");
    region = {space, 0, 0, cluster.launch.parameters.size(), const_cast<uint8_t*>(cluster.launch.parameters.data())};
  } else {
    uint64_t rank = (address - origin) >> rank_shift;
    if (rank >= cluster.blocks.size() || (space == Space::shared && rank != warp.block->rank)) {
      if (rank < cluster.blocks.size()) fail("the address is in the shared memory of another block, rank ", rank);
      rank = warp.block->rank;
    }
    if (cluster.blocks[rank].live_warps == 0) fail("the block of rank ", rank, " has exited, but is still accessed");
    region = shared_region(cluster.blocks[rank]);
    origin += rank << rank_shift;
  }
  region.origin += origin;
  region.begin += origin;
  region.end += origin;
  if (!region.holds(address, size)) refuse_bounds(region, address, size);
  return region;
}

std::optional<Stamp> Accessor::touch(const Region& region, uint64_t offset, uint64_t size) const {
  Cell& cell = region.cells[offset / cell_bytes];
  const auto bytes = static_cast<uint16_t>(((1U << size) - 1) << offset % cell_bytes);
  const Stamp written = cell.write;
  const bool overlaps = (written.bytes & bytes) != 0, clashes = overlaps && !knows(written, region);
  if (writes_) {
    for (const Stamp& read : cell.reads)
      if ((read.bytes & bytes) != 0 && !knows(read, region)) report(region, offset, read, false);
    record(cell.write, stamp_, bytes);
    return clashes ? std::optional{written} : std::nullopt;
  }
  if (clashes) report(region, offset, written, true);
  if (stamp_.is_async != 0 && overlaps && written.time >= cluster_.started) {
    if (written.is_async == 0 && written.time > view_.fenced[written.agent])
      fail("no fence.proxy.async lies between the write by ", cluster_.name_of(written.agent), " and this read");
    if (stamp_.swizzle != 0 && written.swizzle != 0 && stamp_.swizzle != written.swizzle)
      fail("wrong swizzle: TMA wrote the tile with a span of ", 8 << written.swizzle,
           " bytes, but the descriptor says ", 8 << stamp_.swizzle);
  }
  if (cell.reads[0].agent != stamp_.agent) cell.reads[1] = cell.reads[0];
  record(cell.reads[0], stamp_, bytes);
  return {};
}

uint8_t* Accessor::reach(const Region& region, uint64_t address, uint64_t size) const {
  if (!region.holds(address, size)) refuse_bounds(region, address, size);
  const uint64_t start = region.offset_of(address), end = start + size;
  for (uint64_t at = start; region.cells != nullptr && at < end; at = (at | (cell_bytes - 1)) + 1)
    if (const auto clash = touch(region, at, std::min(end - at, cell_bytes - at % cell_bytes)))
      report(region, at, *clash, true);
  return region.bytes + start;
}

void Accessor::report(const Region& region, uint64_t offset, const Stamp& other, bool other_writes) const {
  const std::string who = other.time >= cluster_.started    ? cluster_.name_of(other.agent)
                          : other.time >= cluster_.launched ? "another block"
                                                            : "an earlier kernel (griddepcontrol.wait is missing)";
  fail("race: this ", writes_ ? "write" : "read", " at ",
       region.allocation != nullptr ? text("offset ", offset, " of ", region.allocation->name)
                                    : text("shared address ", offset),
       " is not ordered after the ", other_writes ? "write" : "read", " by ", who);
}

WarpAccess::Addresses WarpAccess::addresses_of(const Warp& warp, const Address& address) {
  Addresses addresses;
  for (int lane = 0; lane < lanes; ++lane) addresses[lane] = warp.get(address, lane);
  return addresses;
}

WarpAccess::WarpAccess(Warp& warp, Space space, const Addresses& addresses, Mask mask, int size, Use use, Stamp stamp)
    : accessor_{warp.cluster(), warp.view, stamp, use == Use::write}, size_{size} {
  uint64_t previous = ~uint64_t{0};
  for (const int lane : EachLane{mask}) {
    const uint64_t address = addresses[lane];
    if (!region_.holds(address, size)) {
      region_ = region_of(warp, space, address, size, use == Use::write);
      if (region_.block != nullptr && region_.block != warp.block) region_.block->visits.raise(stamp.agent, stamp.time);
    }
    if ((address & (size - 1)) != 0)
      fail("misaligned: lane ", lane, " accesses ", size, " bytes at an address that is ", address % size,
           " past a multiple");
    const uint64_t offset = region_.offset_of(address);
    places_[lane] = region_.bytes + offset + (region_.space == Space::local ? lane * (region_.end - region_.begin) : 0);
    if (region_.cells == nullptr || use == Use::atomic || address == previous) continue;
    previous = address;
    for (uint64_t at = offset; at < offset + size; at += cell_bytes) {
      if (const std::optional<Stamp> clash = accessor_.touch(region_, at, std::min<uint64_t>(size, cell_bytes))) {
        clashes_ |= Mask{1} << lane;
        clash_ = *clash;
      }
    }
  }
  if (region_.space == Space::shared) count_banks(warp.tally(), addresses, mask, size);
  if (region_.space == Space::global) count_lanes(warp, region_.allocation, addresses, mask, use);
}

}  // namespace cudasim
