#include <charconv>
#include <ranges>
#include <utility>

#include "cuda/instructions/lanewise.h"
#include "cuda/instructions/mbarrier.h"
#include "cuda/instructions/product.h"

/// Blackwell's tensor memory, and its matrix instruction.
namespace cudasim {
namespace {

/// The block's own, or both of its pair.
std::span<Block> blocks_of(Warp& warp, bool is_pair) {
  std::vector<Block>& blocks = warp.cluster().blocks;
  if (!is_pair) return {warp.block, 1};
  if (blocks.size() % 2 != 0) fail("cta_group::2 needs a cluster of an even number of blocks");
  return {&blocks[warp.block->rank - warp.block->rank % 2], 2};
}

bool names_pair(Site& site) { return site.choice({"cta_group::1", "cta_group::2"}) == "cta_group::2"; }

/// Checks and records an access to some lanes and columns. A cell's `bytes` has a bit for each 16 lanes. The warp's
/// own operations run in order, and those of others must have come through a `tcgen05.fence::after_thread_sync`.
void touch_columns(Warp& warp, Block& block, Stamp stamp, bool writes, Position first, Position size) {
  TensorMemory& memory = block.tensor_memory;
  const auto above = memory.allocations.upper_bound(first.column);
  if (above == memory.allocations.begin() ||
      first.column + size.column > std::prev(above)->first + std::prev(above)->second ||
      first.row + size.row > TensorMemory::rows)
    fail("out of bounds: columns ", first.column, " to ", first.column + size.column - 1,
         " of tensor memory, from lane ", first.row, ", are not allocated");
  const auto check = [&](const Stamp& other, int column) {
    if ((other.bytes & stamp.bytes) == 0 || other.agent == stamp.agent) return;
    if (other.time > warp.view.seen[other.agent])
      fail("race: this ", writes ? "write" : "read", " of column ", column, " of tensor memory is not ordered after ",
           warp.cluster().name_of(other.agent));
    if (stamp.agent != warp.agent && other.agent != warp.tensor_moves.agent && other.is_async != 0 &&
        other.time > warp.tensor_view[other.agent])
      fail("no tcgen05.fence::after_thread_sync lies between the wait and this use of tensor memory");
  };
  for (int row = first.row; row < first.row + size.row; row += 32) {
    stamp.bytes = size.row > 16 ? 3 : 1 << row / 16 % 2;
    for (int column = first.column; column < first.column + size.column; ++column) {
      Cell& cell = memory.cells[row / 32 * TensorMemory::columns + column];
      check(cell.write, column);
      if (writes)
        for (const Stamp& read : cell.reads) check(read, column);
      (writes ? cell.write : cell.reads[stamp.bytes / 2]) = stamp;
    }
  }
}

Action decode_allocation(Site& site) {
  const Address slot = site.address(site[0], site.space());
  return [=, columns = site.source(site[1]), is_pair = names_pair(site)](Warp& warp, Mask mask) {
    for (const Block& block : blocks_of(warp, is_pair))
      if (std::ranges::none_of(block.warps, [&](const Warp& other) { return warp.view.seen[other.agent] > 0; }))
        fail("a pair allocates tensor memory before a barrier has shown that the block of rank ", block.rank,
             " has started");
    TensorMemory& memory = warp.block->tensor_memory;
    const uint64_t count = warp.uniform(columns, mask);
    if (count < 32 || count > TensorMemory::columns || !std::has_single_bit(count))
      fail("cannot allocate ", count, " columns of tensor memory");
    if (std::cmp_greater(count, memory.allowance))
      fail("an allocation follows a smaller one, or relinquish_alloc_permit");
    // From the top, so that code which takes the address for 0 goes wrong.
    int first = TensorMemory::columns - count;
    for (const auto& [start, taken] : std::views::reverse(memory.allocations))
      if (start + taken > first) first = start - count;
    warp.is_stalled = first < 0;
    if (warp.is_stalled) return;
    memory.allocations[first] = memory.allowance = count;
    memory.words.resize(size_t{TensorMemory::rows} * TensorMemory::columns, all_lanes);
    memory.cells.resize(size_t{TensorMemory::rows} / 32 * TensorMemory::columns);
    touch_columns(warp, *warp.block, warp.stamp(), true, {0, first}, {TensorMemory::rows, memory.allowance});
    WarpAccess{warp, slot, 1, 4, Use::write}.store(0, &first);
  };
}

Action decode_deallocation(Site& site) {
  return [address = site.source(site[0]), columns = site.source(site[1]), is_pair = names_pair(site)](Warp& warp,
                                                                                                      Mask mask) {
    std::map<int, int>& allocations = warp.block->tensor_memory.allocations;
    const int first = warp.uniform(address, mask), count = warp.uniform(columns, mask);
    if (!allocations.contains(first) || allocations[first] != count)
      fail("these columns of tensor memory are not an allocation");
    for (Block& block : blocks_of(warp, is_pair)) {
      // The peer's own deallocation is not an access that this one must follow.
      const std::vector<Cell> cells = block.tensor_memory.cells;
      if (block.tensor_memory.allocations.contains(first))
        touch_columns(warp, block, warp.stamp(), true, {0, first}, {TensorMemory::rows, count});
      block.tensor_memory.cells = cells;
    }
    allocations.erase(first);
  };
}

Action decode_tensor_move(Site& site, bool loads) {
  const std::string_view shape = site.choice({"32x32b", "16x64b", "16x128b", "16x256b"});
  if (shape.empty() || !site.after("x")) fail("the emulator does not know this shape");
  int bits = 0;
  std::from_chars(shape.data() + 3, shape.data() + shape.size(), bits);
  std::vector<Row> rows = loads ? site.target_rows(site[0]) : site.source_rows(site[1]);
  const int height = bits == 32 ? 32 : 16, width = rows.size() * lanes / height;
  const Fragment fragment{std::move(rows), Type{}, [&](int lane, int i) {
                            const auto [row, column] = tensor_fragment(bits, lane, i);
                            return row * TensorMemory::columns + column;
                          }};
  return [=, address = site.address(site[loads ? 1 : 0], Space::generic)](Warp& warp, Mask mask) {
    const uint32_t at = warp.uniform(address.base, mask) + address.offset;
    const Position first{static_cast<int>(at >> 16), static_cast<int>(at % 65536)};
    if (mask != all_lanes || first.row / 32 != warp.index % 4 || first.row % height != 0)
      fail("warp ", warp.index, " reaches only the 32 lanes of tensor memory from ", warp.index % 4 * 32, ", not lane ",
           first.row);
    Stamp stamp = warp.stamp(warp.tensor_moves,
                             "a tcgen05.ld or .st, without its wait and fence::before_thread_sync, of warp", true);
    stamp.time = warp.tensor_moves.time = warp.cluster().gpu.tick();
    touch_columns(warp, *warp.block, stamp, !loads, first, {height, width});
    uint32_t* words = &warp.block->tensor_memory.words[first.row * TensorMemory::columns + first.column];
    loads ? fragment.write_sums(warp, words) : fragment.read_sums(warp, words);
  };
}

Type operand_type(std::string_view kind, int format) {
  if (kind == "f16" && format <= 1) return {format == 0 ? Kind::f16 : Kind::bf16, 2};
  if (kind == "tf32" && format == 2) return {Kind::tf32, 4};
  if (kind == "i8" && format <= 1) return {format == 0 ? Kind::natural : Kind::integer, 1};
  fail("the instruction descriptor's format ", format, " does not suit kind::", kind,
       ", or the emulator does not know that kind");
}

SharedMatrix tensor_operand(std::string_view kind, ProductDescriptor product, int which, uint64_t bits, int rows) {
  if ((bits >> 46) % 8 != 1) fail("bits 46 to 48 of a matrix descriptor must hold 1");
  if ((bits & 0x3ffe0000c000c000U) != 0)
    fail("the descriptor has reserved bits, a base offset or a swizzle that the emulator does not model");
  return {MatrixDescriptor{bits}, operand_type(kind, product.format(which)), rows, product.is_mn_major(which),
          product.is_negated(which)};
}

void check_product(std::string_view kind, ProductDescriptor product, int blocks) {
  const int m = product.m(), n = product.n(), step = 8 * blocks * (kind == "i8" && (blocks == 2 || n > 32) ? 2 : 1);
  if ((m != 64 * blocks && m != 128 * blocks) || n == 0 || n > 256 || n % step != 0)
    fail("tcgen05.mma has no shape ", m, " by ", n, " here");
  if (product.has_other_bits() || product.sum_format() != (kind == "i8" ? 2 : 1))
    fail(
        "the emulator knows dense products with sums of f32 or s32, which this instruction descriptor does not ask "
        "for");
}

/// The result is computed at once, but all operands count as in use until a commit's arrival has been waited for.
Action decode_tensor_product(Site& site) {
  const std::string_view kind = site.after("kind::").value_or("");
  const bool has_lane_mask = site[4].form == Operand::Form::list;
  const std::vector<Row> disabled = has_lane_mask ? site.source_rows(site[4]) : std::vector<Row>{};
  if (site.count() != (has_lane_mask ? 6 : 5)) fail("the emulator does not know tcgen05.mma with a scale");
  const std::array descriptors{site.source(site[1], {Kind::bits, 8}), site.source(site[2], {Kind::bits, 8}),
                               site.source(site[3])};
  return [=, is_pair = names_pair(site), address = site.address(site[0], Space::generic),
          keeps = site.source(site[site.count() - 1])](Warp& warp, Mask mask) {
    if (!std::has_single_bit(mask)) fail("one thread issues tcgen05.mma, but here ", std::popcount(mask), " do");
    const int lane = first_lane(mask);
    for (const Row row : disabled)
      if (warp.row(row)[lane] != 0) fail("the emulator does not model disabled output lanes");
    const std::span<Block> blocks = blocks_of(warp, is_pair);
    const ProductDescriptor product(warp.get(descriptors[2], lane));
    check_product(kind, product, blocks.size());
    const int rows = product.m() / blocks.size(), n = product.n(), first = warp.get(address, lane);
    if (first >> 16 != 0) fail("the emulator knows accumulators that start in lane 0");
    const SharedMatrix a = tensor_operand(kind, product, 0, warp.get(descriptors[0], lane), rows);
    const SharedMatrix b = tensor_operand(kind, product, 1, warp.get(descriptors[1], lane), n / blocks.size());
    const int k = 32 / a.type.bytes, width = is_pair && rows == 64 ? n / 2 : n;
    Stamp stamp = warp.stamp(warp.tensor_products, "a tcgen05.mma, not yet waited for, of warp", true);
    stamp.time = warp.tensor_products.time = warp.cluster().gpu.tick();
    std::array<float, size_t{256} * 32> left, right;
    for (size_t half = 0; half < blocks.size(); ++half)
      b.read(blocks[half], warp.view, stamp, &right[half * b.rows], 1, n);
    for (Block& block : blocks) {
      a.read(block, warp.view, stamp, left.data(), k, 1);
      touch_columns(warp, block, stamp, true, {0, first}, {TensorMemory::rows, width});
      block.visits.raise(stamp.agent, stamp.time);
      for (int top = 0; top < rows; top += 8) {
        std::array<uint32_t, size_t{8} * 256> sums{};
        const auto each_run = [&](auto copy) {
          for (int at = 0; at < 8 * n; at += width) {
            const auto [row, column] = accumulator_place(is_pair, rows, n, top + at / n, at % n);
            copy(&block.tensor_memory.words[row * TensorMemory::columns + first + column], &sums[at]);
          }
        };
        if (warp.get(keeps, lane) != 0)
          each_run([&](uint32_t* kept, uint32_t* here) { std::copy_n(kept, width, here); });
        multiply({8, n, k}, &left[top * k], right.data(), sums.data(), {kind == "i8" ? Kind::integer : Kind::f32},
                 product.saturates());
        each_run([&](uint32_t* kept, uint32_t* here) { std::copy_n(here, width, kept); });
      }
    }
    ++warp.tally().mmas;
    warp.tally().macs += product.m() * n * k;
  };
}

Action decode_commit(Site& site) {
  names_pair(site);
  site.has("mbarrier::arrive::one");
  const Address address = site.address(site[0], site.space());
  const bool multicasts = site.has("multicast::cluster");
  return [=, ranks = multicasts ? site.source(site[1]) : Register{}](Warp& warp, Mask mask) {
    View view = warp.view;
    view.seen.raise(warp.tensor_products.agent, warp.tensor_products.time);
    for (const int lane : EachLane{mask}) {
      const MbarrierPlace named = mbarrier_place(warp, address, lane);
      for (const int rank :
           EachLane{multicasts ? static_cast<uint16_t>(warp.get(ranks, lane)) : Mask{1} << named.block->rank}) {
        const MbarrierPlace place = named.in_rank(rank);
        place.use(warp, true);
        if (place.block->live_warps == 0) fail("the block of rank ", rank, " has exited, but is still signalled");
        warp.cluster().defer(warp, [=] {
          const auto found = place.block->mbarriers.find(place.address);
          if (found == place.block->mbarriers.end()) fail("the mbarrier is invalidated before the commit arrives");
          found->second.gathering.join(view);
          arrive(found->second, 1);
        });
      }
    }
    warp.view.seen.raise(warp.agent, warp.cluster().gpu.tick());
  };
}

}  // namespace

Action decode_tcgen05(Site& site) {
  if (site.opcode() != "tcgen05") return {};
  if (site.has("sync") && site.has("aligned")) site.set_aligned();
  if (site.has("alloc")) return decode_allocation(site);
  if (site.has("dealloc")) return decode_deallocation(site);
  if (site.has("mma")) return decode_tensor_product(site);
  if (site.has("commit")) return decode_commit(site);
  if (site.has("ld") || site.has("st")) return decode_tensor_move(site, site.has("ld"));
  if (site.has("wait::ld") || site.has("wait::st"))
    return [](Warp& warp, Mask) { warp.awaited_move = warp.tensor_moves.time; };
  if (site.has("fence::before_thread_sync"))
    return [](Warp& warp, Mask) { warp.view.seen.raise(warp.tensor_moves.agent, warp.awaited_move); };
  if (site.has("fence::after_thread_sync")) return [](Warp& warp, Mask) { warp.tensor_view = warp.view.seen; };
  if (!site.has("relinquish_alloc_permit")) return {};
  names_pair(site);
  return [](Warp& warp, Mask) { warp.block->tensor_memory.allowance = 0; };
}

}  // namespace cudasim
