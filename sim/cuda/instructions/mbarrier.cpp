#include "cuda/instructions/mbarrier.h"

#include "cuda/instructions/lanewise.h"

namespace cudasim {
namespace {

constexpr int64_t mbarrier_limit = (1 << 20) - 1;

void complete_if_due(Mbarrier& mbarrier) {
  if (mbarrier.pending != 0 || mbarrier.bytes != 0) return;
  ++mbarrier.phase;
  mbarrier.pending = mbarrier.expected;
  mbarrier.is_observed = false;
  mbarrier.completed = mbarrier.gathering;
}

Action decode_mbarrier_life(Site& site, bool begins) {
  const Address address = site.address(site[0], site.space());
  return [=, count = begins ? site.source(site[1]) : Register{}](Warp& warp, Mask mask) {
    for (const int lane : EachLane{mask}) {
      const auto [block, at] = mbarrier_place(warp, address, lane);
      Accessor{warp.cluster(), warp.view, warp.stamp(), true}.reach(shared_region(*block), at, 8);
      block->mbarriers.erase(at);
      if (!begins) continue;
      const int64_t expected = warp.get(count, lane);
      if (expected < 1 || expected > mbarrier_limit) fail("an mbarrier cannot expect ", expected, " arrivals");
      block->mbarriers[at] = {.pending = expected, .expected = expected};
    }
  };
}

Action decode_arrival(Site& site, bool arrives) {
  const bool expects = site.has("expect_tx");
  const size_t first = arrives ? 1 : 0;
  const Address address = site.address(site[first], site.space());
  const Register amount = site.count() > first + 1 ? site.source(site[first + 1]) : site.constant(1);
  return [=, state = arrives ? site.target(site[0]) : Register{}](Warp& warp, Mask mask) {
    const Mbarrier* previous = nullptr;
    for (const int lane : EachLane{mask}) {
      const MbarrierPlace place = mbarrier_place(warp, address, lane);
      Mbarrier& mbarrier = place.use(warp, false);
      if (place.block != warp.block) place.block->visits.raise(warp.agent, warp.stamp().time);
      const int64_t value = warp.get(amount, lane);
      if (expects) expect_bytes(mbarrier, value);
      if (!arrives) continue;
      if (std::exchange(previous, &mbarrier) != &mbarrier) mbarrier.gathering.join(warp.view);
      warp.set(state, lane, mbarrier.phase);
      arrive(mbarrier, expects ? 1 : value);
    }
    warp.view.seen.raise(warp.agent, warp.cluster().gpu.tick());
  };
}

/// `try_wait` may block, and here does for as long as it takes. `test_wait` first fails a few times.
Action decode_mbarrier_wait(Site& site, bool blocks) {
  const Address address = site.address(site[1], site.space());
  return [=, target = site.target(site[0]), phase = site.source(site[2]), by_parity = site.has("parity")](Warp& warp,
                                                                                                          Mask mask) {
    Mask passed = 0;
    Mbarrier* mbarrier = nullptr;
    for (int previous = -1; const int lane : EachLane{mask}) {
      const bool is_new = previous < 0 || warp.get(address, lane) != warp.get(address, previous);
      previous = lane;
      if (is_new) {
        const MbarrierPlace place = mbarrier_place(warp, address, lane);
        if (place.block != warp.block) fail("a thread cannot wait on the mbarrier of another block");
        mbarrier = &place.use(warp, false);
      }
      const uint64_t given = warp.get(phase, lane);
      if (by_parity && given > 1) fail("a parity is 0 or 1, not ", given);
      if ((mbarrier->phase + given) % 2 == 0) continue;
      passed |= Mask{1} << lane;
      mbarrier->is_observed = true;
      if (is_new) warp.view.join(mbarrier->completed);
    }
    warp.failed_tests = passed == mask ? 0 : warp.failed_tests + 1;
    warp.is_stalled = passed == 0 && (blocks || warp.failed_tests > 3);
    for (const int lane : EachLane{warp.is_stalled ? 0 : mask})
      warp.set(target, lane, word_of((passed >> lane) % 2 == 1));
  };
}

/// `cp.async.mbarrier.arrive`
Action decode_copy_arrival(Site& site) {
  return [address = site.address(site[0], site.space()), count = site.has("noinc") ? 1 : 0](Warp& warp, Mask mask) {
    const Time done = std::exchange(warp.copies.time, warp.cluster().gpu.tick());
    for (const int lane : EachLane{mask}) {
      Mbarrier& mbarrier = mbarrier_place(warp, address, lane).use(warp, false);
      mbarrier.gathering.seen.raise(warp.copies.agent, done);
      arrive(mbarrier, count);
    }
  };
}

}  // namespace

MbarrierPlace mbarrier_place(Warp& warp, const Address& address, int lane) {
  const uint64_t at = warp.get(address, lane);
  const Region region = region_of(warp, address.space, at, 8, false);
  if (region.block == nullptr || at % 8 != 0) fail("an mbarrier must lie in shared memory, aligned to 8 bytes");
  return {region.block, static_cast<uint32_t>(region.offset_of(at))};
}

MbarrierPlace MbarrierPlace::in_rank(uint64_t rank) const {
  std::vector<Block>& blocks = block->cluster->blocks;
  if (rank >= blocks.size()) fail("the cluster has no block of rank ", rank);
  return {&blocks[rank], address};
}

Mbarrier& MbarrierPlace::use(Warp& warp, bool is_async) const {
  const auto found = block->mbarriers.find(address);
  if (found == block->mbarriers.end()) fail("the mbarrier at ", address, " is used before mbarrier.init");
  const Stamp made = block->cells[address / cell_bytes].write;
  if (made.time > warp.view.seen[made.agent])
    fail("race: the mbarrier at ", address, " is used before the write of it by ", warp.cluster().name_of(made.agent),
         " is visible");
  if (is_async && !found->second.is_fenced)
    fail("no fence.mbarrier_init or fence.proxy.async has followed mbarrier.init");
  return found->second;
}

void arrive(Mbarrier& mbarrier, int64_t count) {
  if (count > mbarrier.pending) fail("an mbarrier gets more arrivals than the ", mbarrier.expected, " that it expects");
  if (!mbarrier.is_observed)
    fail("an mbarrier gets an arrival for phase ", mbarrier.phase, " before any thread has seen the last one complete");
  mbarrier.pending -= count;
  complete_if_due(mbarrier);
}

void expect_bytes(Mbarrier& mbarrier, int64_t bytes) {
  mbarrier.bytes += bytes;
  if (std::abs(mbarrier.bytes) > mbarrier_limit) fail("an mbarrier cannot count ", mbarrier.bytes, " bytes");
  complete_if_due(mbarrier);
}

Action decode_mbarrier(Site& site) {
  if (site.opcode() == "cp" && site.has("mbarrier") && site.has("async") && site.has("arrive"))
    return decode_copy_arrival(site);
  if (site.opcode() != "mbarrier") return {};
  site.ignore({"release", "acquire", "relaxed", "cta", "cluster"});
  const std::string_view what = site.choice({"init", "inval", "arrive", "expect_tx", "try_wait", "test_wait"});
  if (what == "init" || what == "inval") return decode_mbarrier_life(site, what == "init");
  if (what == "arrive" || what == "expect_tx") return decode_arrival(site, what == "arrive");
  return what.empty() ? Action{} : decode_mbarrier_wait(site, what == "try_wait");
}

}  // namespace cudasim
