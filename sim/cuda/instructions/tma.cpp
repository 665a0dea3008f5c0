#include "cuda/instructions/lanewise.h"
#include "cuda/instructions/mbarrier.h"
#include "cuda/layouts.h"
#include "cuda/tensor_map.h"

/// `cp.async.bulk`, with a tensor map or without, and `st.async`, which completes in the same way.
namespace cudasim {
namespace {

using Coordinates = std::array<int64_t, 5>;

/// One bulk copy, as rows that follow one another in shared memory.
struct Transfer {
  /// The part of a row that lies inside the tensor.
  struct Piece {
    uint64_t address = 0;
    uint32_t skipped = 0, bytes = 0;
  };
  TensorMap map;
  uint32_t row_bytes = 0;
  std::vector<Piece> pieces;

  int64_t bytes() const { return int64_t{row_bytes} * std::ssize(pieces); }

  void add_row(const Coordinates& at) {
    Piece& piece = pieces.emplace_back();
    const int64_t begin = std::max<int64_t>(at[0], 0), end = std::min(at[0] + map.box[0], int64_t{map.last[0]} + 1);
    uint64_t address = map.base + begin * map.element_bytes;
    for (int axis = 1; axis < map.rank; ++axis) {
      if (at[axis] < 0 || at[axis] > map.last[axis]) return;
      address += at[axis] * map.strides[axis - 1];
    }
    if (begin < end)
      piece = {address, static_cast<uint32_t>((begin - at[0]) * map.element_bytes),
               static_cast<uint32_t>((end - begin) * map.element_bytes)};
  }

  void add_box(const Coordinates& start) {
    Coordinates at = start;
    for (int axis = 0; axis < map.rank;) {
      add_row(at);
      for (axis = 1; axis < map.rank && (at[axis] += map.steps[axis]) >= start[axis] + map.box[axis]; ++axis)
        at[axis] = start[axis];
    }
  }

  /// The filter's origin walks within the corners, and on to the next image.
  void add_pixels(Coordinates origin, const Coordinates& offsets) {
    const int image = map.rank - 1;
    const auto is_past = [&](int axis) { return origin[axis] > int64_t{map.last[axis]} + map.upper[axis - 1]; };
    for (int axis = 1; axis < image; ++axis) {
      if (origin[axis] < map.lower[axis - 1] || is_past(axis))
        fail("an im2col load starts at ", origin[axis], ", outside its corners");
      if (offsets[axis] >= 1 << 16 / (map.rank - 2)) fail("the im2col offset ", offsets[axis], " is too large");
    }
    for (int pixel = 0; pixel < map.box[1]; ++pixel) {
      Coordinates at;
      std::ranges::transform(origin, offsets, at.begin(), std::plus{});
      add_row(at);
      for (int axis = 1; axis <= image; ++axis) {
        origin[axis] += map.steps[axis];
        if (axis == image || !is_past(axis)) break;
        origin[axis] = map.lower[axis - 1];
      }
    }
  }
};

/// The operands that say what is copied, and where in shared memory.
class BulkOperands {
 public:
  BulkOperands(Site& site, bool loads) : is_im2col_{site.has("im2col")} {
    const Operand& global = site[loads ? 1 : 0];
    const bool has_map = site.has("tensor");
    site.ignore({"tile", "1d", "2d", "3d", "4d", "5d", "global", "shared::cta", "L2::cache_hint"});
    shared_ = site.address(site[loads ? 0 : 1], site.has("shared::cluster") ? Space::cluster : Space::shared);
    global_ = site.address(global, has_map ? Space::generic : Space::global);
    if (has_map)
      for (const Operand& coordinate : Site::elements(global.parts.back()))
        coordinates_.push_back(site.source(coordinate));
    else
      size_ = site.source(site[2]);
    if (is_im2col_)
      for (const Operand& offset : Site::elements(site[3])) offsets_.push_back(site.source(offset));
  }

  /// Where a load has its mbarrier, and its mask of blocks.
  size_t mbarrier_operand() const { return coordinates_.empty() ? 3 : 2; }
  size_t mask_operand() const { return mbarrier_operand() + (is_im2col_ ? 2 : 1); }

  Transfer transfer(Warp& warp, int lane, bool loads) const {
    Transfer transfer;
    const uint64_t address = warp.get(global_, lane);
    if (coordinates_.empty()) {
      transfer.row_bytes = warp.get(size_, lane);
      transfer.pieces = {{address, 0, transfer.row_bytes}};
      if ((address | transfer.row_bytes) % 16 != 0)
        fail("misaligned: a bulk copy's address and size are multiples of 16");
      return transfer;
    }
    TensorMap& map = transfer.map;
    const Region region = region_of(warp, global_.space, address, 128, false);
    if (region.space != Space::param && region.space != Space::global)
      fail("a tensor map must lie in global memory or in a __grid_constant__ parameter");
    std::memcpy(&map, region.bytes + region.offset_of(address), sizeof map);
    if (address % 64 != 0 || map.check != TensorMap::signature) fail("there is no tensor map at this address");
    if (map.rank != coordinates_.size() || map.is_im2col != is_im2col_) fail("the tensor map has another rank or mode");
    transfer.row_bytes = map.box[0] * map.element_bytes;
    if (map.span > 16 && transfer.row_bytes != map.span)
      fail("the emulator does not model rows that are narrower than their swizzle");
    Coordinates start{}, offsets{};
    for (size_t axis = 0; axis < map.rank; ++axis)
      start[axis] = static_cast<int32_t>(warp.get(coordinates_[axis], lane));
    for (size_t axis = 0; axis < offsets_.size(); ++axis) offsets.at(axis + 1) = warp.get(offsets_[axis], lane) % 65536;
    if (start[0] * map.element_bytes % 16 != 0) fail("misaligned: the box starts at a byte that is no multiple of 16");
    if (!loads && std::ranges::min(start) < 0) fail("a TMA store cannot start at a negative coordinate");
    is_im2col_ ? transfer.add_pixels(start, offsets) : transfer.add_box(start);
    return transfer;
  }

  std::pair<Block*, uint32_t> tile(Warp& warp, int lane, const Transfer& transfer) const {
    const uint64_t address = warp.get(shared_, lane);
    const uint64_t alignment = coordinates_.empty() ? 16 : 8 * transfer.map.span;
    if (address % alignment != 0)
      fail("misaligned: the tile at ", address % (1 << rank_shift), " is not aligned to ", alignment, " bytes");
    const Region region = region_of(warp, shared_.space, address, transfer.bytes(), false);
    return {region.block, region.offset_of(address)};
  }

 private:
  bool is_im2col_;
  Address shared_, global_;
  Register size_;
  std::vector<Register> coordinates_, offsets_;
};

/// Of the loads that complete on an mbarrier.
Agent loading_agent(Warp& warp, MbarrierPlace signal) {
  Mbarrier& mbarrier = signal.use(warp, true);
  if (mbarrier.agent == 0)
    mbarrier.agent =
        warp.cluster().new_agent("a TMA load, not yet waited for, on the mbarrier at", *signal.block, signal.address);
  return mbarrier.agent;
}

/// The source counts as in use until the mbarrier has been waited for.
std::vector<uint8_t> fetch(Warp& warp, const Transfer& transfer, MbarrierPlace signal) {
  const Stamp stamp{.time = warp.cluster().gpu.tick(), .agent = loading_agent(warp, signal), .is_async = 1};
  const Accessor reader{warp.cluster(), warp.view, stamp, false};
  std::vector<uint8_t> bytes(transfer.bytes(), transfer.map.fills_with_nan ? poison : 0);
  Region region;
  for (size_t row = 0; row < transfer.pieces.size(); ++row) {
    const Transfer::Piece& piece = transfer.pieces[row];
    if (piece.bytes == 0) continue;
    if (region.bytes == nullptr) region = region_of(warp, Space::global, piece.address, piece.bytes, false);
    std::memcpy(&bytes[row * transfer.row_bytes + piece.skipped], reader.reach(region, piece.address, piece.bytes),
                piece.bytes);
    count_sectors(warp, *region.allocation, piece.address, piece.bytes, Use::stream);
  }
  for (size_t at = 0; transfer.map.rounds_to_tf32 && at < bytes.size(); at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[at], 4);
    word = bits_of(Kind::tf32, std::bit_cast<float>(word));
    std::memcpy(&bytes[at], &word, 4);
  }
  return bytes;
}

/// The bytes land, and are counted by the mbarrier, whenever the cluster completes them.
void deliver(Warp& warp, std::vector<uint8_t> bytes, Block& block, uint32_t start, uint32_t span,
             MbarrierPlace signal) {
  Cluster& cluster = warp.cluster();
  const Agent agent = loading_agent(warp, signal);
  if (block.live_warps == 0 || signal.block->live_warps == 0) fail("a TMA load goes to a block that has exited");
  ++block.loads_in_flight;
  cluster.defer(warp, [=, &cluster, &block, view = warp.view, bytes = std::move(bytes)] {
    Stamp stamp{.time = cluster.gpu.tick(), .agent = agent, .is_async = 1};
    stamp.swizzle = span == 0 ? 0 : std::countr_zero(span) - 3;
    const Accessor writer{cluster, view, stamp, true};
    const Region region = shared_region(block);
    for (uint32_t at = 0; at < bytes.size(); at += 16)
      std::memcpy(writer.reach(region, swizzled(start + at, std::max(span, 16U)), 16), &bytes[at], 16);
    --block.loads_in_flight;
    block.visits.raise(agent, stamp.time);
    const auto found = signal.block->mbarriers.find(signal.address);
    if (found == signal.block->mbarriers.end()) fail("the mbarrier is invalidated while a TMA load is in flight");
    found->second.gathering.seen.raise(agent, stamp.time);
    expect_bytes(found->second, -std::ssize(bytes));
  });
}

Action decode_bulk_load(Site& site) {
  const BulkOperands operands{site, true};
  const bool in_pair = site.choice({"cta_group::1", "cta_group::2"}) == "cta_group::2",
             multicasts = site.has("multicast::cluster");
  const Address mbarrier = site.address(site[operands.mbarrier_operand()], Space::cluster);
  const Register ranks = multicasts ? site.source(site[operands.mask_operand()]) : Register{};
  return [=, has_map = site.has("tensor")](Warp& warp, Mask mask) {
    for (const int lane : EachLane{mask}) {
      const Transfer transfer = operands.transfer(warp, lane, true);
      const auto [block, start] = operands.tile(warp, lane, transfer);
      const MbarrierPlace signal = mbarrier_place(warp, mbarrier, lane);
      if ((signal.block->rank ^ block->rank) > (in_pair ? 1 : 0))
        fail("the mbarrier lies in another block than the tile");
      const std::vector<uint8_t> bytes = fetch(warp, transfer, signal);
      for (const uint32_t rank :
           EachLane{multicasts ? static_cast<uint16_t>(warp.get(ranks, lane)) : Mask{1} << block->rank})
        deliver(warp, bytes, *signal.in_rank(rank).block, start, has_map ? transfer.map.span : 0,
                signal.in_rank(in_pair ? rank / 2 * 2 + signal.block->rank % 2 : rank));
    }
  };
}

/// The bytes move at once, but both ends count as in use until the group has been waited for.
Action decode_bulk_store(Site& site) {
  return [operands = BulkOperands{site, false}](Warp& warp, Mask mask) {
    const Accessor reader{warp.cluster(), warp.view,
                          warp.stamp(warp.store_reads, "a TMA store, not yet waited for, of warp", true), false};
    const Accessor writer{warp.cluster(), warp.view,
                          warp.stamp(warp.store_writes, "a TMA store, not yet complete, of warp", true), true};
    warp.block->visits.raise(warp.store_reads.agent, warp.store_reads.time);
    for (const int lane : EachLane{mask}) {
      const Transfer transfer = operands.transfer(warp, lane, false);
      const auto [block, start] = operands.tile(warp, lane, transfer);
      const Region source = shared_region(*block);
      std::vector<uint8_t> bytes(transfer.bytes());
      for (uint32_t at = 0; at < bytes.size(); at += 16)
        std::memcpy(&bytes[at], reader.reach(source, swizzled(start + at, transfer.map.span), 16), 16);
      for (size_t row = 0; row < transfer.pieces.size(); ++row) {
        const Transfer::Piece& piece = transfer.pieces[row];
        if (piece.bytes == 0) continue;
        const Region target = region_of(warp, Space::global, piece.address, piece.bytes, true);
        std::memcpy(writer.reach(target, piece.address, piece.bytes), &bytes[row * transfer.row_bytes], piece.bytes);
        count_sectors(warp, *target.allocation, piece.address, piece.bytes, Use::write);
      }
    }
  };
}

Action decode_remote_store(Site& site) {
  site.ignore({"weak", "shared::cluster", "mbarrier::complete_tx::bytes"});
  if (!site.has("v4") || site.type().size() != 4) fail("the emulator knows st.async only for four words");
  const Address target = site.address(site[0], Space::cluster), mbarrier = site.address(site[2], Space::cluster);
  std::vector<Register> sources;
  for (const Operand& element : Site::elements(site[1])) sources.push_back(site.source(element, site.type()));
  return [=](Warp& warp, Mask mask) {
    for (const int lane : EachLane{mask}) {
      std::vector<uint8_t> bytes(16);
      for (size_t k = 0; k < sources.size(); ++k) {
        const uint64_t word = warp.get(sources[k], lane);
        std::memcpy(&bytes.at(4 * k), &word, 4);
      }
      const uint64_t address = warp.get(target, lane);
      if (address % 16 != 0) fail("misaligned: st.async stores 16 bytes at an address that is no multiple of 16");
      const Region region = region_of(warp, Space::cluster, address, 16, true);
      const MbarrierPlace signal = mbarrier_place(warp, mbarrier, lane);
      if (signal.block != region.block) fail("the mbarrier lies in another block than what is stored");
      deliver(warp, std::move(bytes), *region.block, region.offset_of(address), 0, signal);
    }
  };
}

}  // namespace

Action decode_tma(Site& site) {
  if (site.opcode() == "st" && site.has("async")) return decode_remote_store(site);
  if (site.opcode() != "cp" || !site.has("bulk") || !site.has("async")) return {};
  if (site.has("mbarrier::complete_tx::bytes")) return decode_bulk_load(site);
  if (site.has("bulk_group")) return decode_bulk_store(site);
  if (site.has("commit_group"))
    return [](Warp& warp, Mask mask) {
      for (Groups* groups : {&warp.store_reads, &warp.store_writes}) groups->commit(mask, warp.cluster().gpu.tick());
    };
  if (site.has("wait_group"))
    return [pending = site.literal(0), only_reads = site.has("read")](Warp& warp, Mask mask) {
      warp.view.seen.raise(warp.store_reads.agent, warp.store_reads.wait(mask, pending));
      if (!only_reads) warp.view.seen.raise(warp.store_writes.agent, warp.store_writes.wait(mask, pending));
    };
  if (!site.has("prefetch")) fail("the emulator does not know this bulk copy");
  while (site.after("")) continue;
  return do_nothing();
}

}  // namespace cudasim
