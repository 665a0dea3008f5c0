#include <utility>

#include "cuda/instructions/product.h"

/// Hopper's matrix instruction. Its result is computed at once, but the accumulators and the operands in shared memory
/// count as in use until its group has been waited for.
namespace cudasim {
namespace {

/// Gives true to the last warp of the warpgroup to come here, and stalls the others until then.
bool is_last_of_warpgroup(Warp& warp, std::span<Warp> group) {
  int& arrived = warp.block->at_wgmma[warp.index / 4];
  if (warp.meeting == Warp::Meeting::none && ++arrived == 4) {
    arrived = 0;
    for (Warp& other : group) {
      if (other.instruction != warp.instruction) fail("the warps of a warpgroup run different wgmma instructions");
      if (&other != &warp) other.meeting = Warp::Meeting::released;
    }
    return true;
  }
  warp.is_stalled = warp.meeting != Warp::Meeting::released;
  warp.meeting = warp.is_stalled ? Warp::Meeting::waiting : Warp::Meeting::none;
  return false;
}

struct GroupProduct {
  ProductShape shape;
  Type sum_type;
  Fragment sums;
  std::optional<Fragment> a_in_registers;
  Register accumulates;
  /// For A and B.
  std::array<Type, 2> types;
  std::array<Register, 2> descriptors;
  std::array<bool, 2> is_negated{}, is_mn_major{};
  bool saturates = false;

  static uint64_t agreed(std::span<Warp> group, Register reg) {
    const uint64_t value = group[0].uniform(reg, all_lanes);
    for (const Warp& warp : group)
      if (warp.uniform(reg, all_lanes) != value) fail("the warps of a warpgroup give different operands");
    return value;
  }

  SharedMatrix operand(std::span<Warp> group, int which) const {
    const uint64_t bits = agreed(group, descriptors[which]);
    if ((bits & 0x3fffc000c000c000U) != 0)
      fail("the descriptor has reserved bits or a base offset, which the emulator does not model");
    return {MatrixDescriptor{bits}, types[which], which == 0 ? 64 : shape.n, is_mn_major[which], is_negated[which]};
  }

  void operator()(Warp& warp, Mask mask) const {
    const size_t first = warp.index - warp.index % 4;
    if (mask != all_lanes || first + 4 > warp.block->warps.size()) fail("wgmma needs four whole warps");
    if (!warp.has_wgmma_fence) fail("no wgmma.fence comes before the first wgmma");
    const std::span group{&warp.block->warps[first], 4};
    if (!is_last_of_warpgroup(warp, group)) return;

    Stamp stamp = group[0].stamp(group[0].products, "a wgmma, not yet waited for, of the warpgroup at warp", true);
    stamp.time = warp.cluster().gpu.tick();
    std::array<float, size_t{64} * 32> a;
    std::array<float, size_t{256} * 32> b;
    if (!a_in_registers) operand(group, 0).read(*warp.block, warp.view, stamp, a.data(), shape.k, 1);
    operand(group, 1).read(*warp.block, warp.view, stamp, b.data(), 1, shape.n);
    const bool keeps = agreed(group, accumulates) != 0;
    for (Warp& member : group) {
      float* rows = &a[size_t{16} * shape.k * (member.index % 4)];
      if (a_in_registers) a_in_registers->read(member, rows);
      std::array<uint32_t, size_t{16} * 256> part;
      if (keeps)
        sums.read_sums(member, part.data());
      else
        std::fill_n(part.begin(), 16 * shape.n, 0);
      multiply({16, shape.n, shape.k}, rows, b.data(), part.data(), sum_type, saturates);
      sums.write_sums(member, part.data());
      member.products.agent = stamp.agent;
      member.products.time = member.last_product = stamp.time;
      for (const Row row : sums.rows()) member.register_groups[row / lanes] = stamp.time;
    }
    warp.tally().mmas += 4;
    warp.tally().macs += 64 * shape.n * shape.k;
  }
};

Action decode_group_product(Site& site) {
  const ProductShape shape = product_shape(site);
  const Type sum_type = site.type(0), a_type = site.type(1);
  std::vector<Row> rows = site.target_rows(site[0]);
  if (shape.m != 64 || shape.n > 256 || shape.k * a_type.bytes != 32 ||
      std::ssize(rows) * 8 != shape.n * sum_type.bytes)
    fail("wgmma has no such shape, or another number of accumulators");
  const auto of_c = [&](int lane, int i) { return fragment_c(lane, i).row * shape.n + fragment_c(lane, i).column; };
  const auto of_a = [&](int lane, int i) {
    const auto [m, k] = fragment_a(4 / a_type.bytes, lane, i);
    return m * shape.k + k;
  };
  GroupProduct product{shape, sum_type, Fragment{std::move(rows), sum_type, of_c}};
  product.types = {a_type, site.type(2)};
  product.saturates = site.has("satfinite");
  product.accumulates = site.source(site[3]);
  product.descriptors[1] = site.source(site[2], {Kind::bits, 8});
  if (site[1].form != Operand::Form::list)
    product.descriptors[0] = site.source(site[1], {Kind::bits, 8});
  else if (site[1].parts.size() == 4)
    product.a_in_registers.emplace(site.source_rows(site[1]), a_type, of_a);
  else
    fail("A takes four registers");
  if (site.count() >= 6) product.is_negated[1] = site.literal(4) != site.literal(5);
  if (site.count() >= 7)
    product.is_mn_major = {site.count() == 8 && site.literal(6) != 0, site.literal(site.count() - 1) != 0};
  return product;
}

}  // namespace

Action decode_wgmma(Site& site) {
  if (site.opcode() != "wgmma") return {};
  site.ignore({"sync", "aligned"});
  site.set_aligned();
  if (site.has("mma_async")) return decode_group_product(site);
  if (site.has("fence")) return [](Warp& warp, Mask) { warp.has_wgmma_fence = true; };
  if (site.has("commit_group")) return [](Warp& warp, Mask mask) { warp.products.commit(mask, warp.products.time); };
  if (!site.has("wait_group")) return {};
  return [pending = site.literal(0)](Warp& warp, Mask mask) {
    warp.awaited_product = std::max(warp.awaited_product, warp.products.wait(mask, pending));
    warp.view.seen.raise(warp.products.agent, warp.awaited_product);
  };
}

}  // namespace cudasim
