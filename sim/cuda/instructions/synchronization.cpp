#include "cuda/instructions/lanewise.h"

/// Barriers, fences, and what lanes do together.
namespace cudasim {
namespace {

/// Stalls the warp until all of the lanes that an operand names are here.
bool have_gathered(Warp& warp, Register members, Mask mask) {
  Mask named = 0;
  for (const int lane : EachLane{mask}) {
    if ((warp.get(members, lane) >> lane) % 2 == 0) fail("lane ", lane, " is not in its own member mask");
    named |= warp.get(members, lane);
  }
  warp.is_stalled = (named & warp.live & ~mask) != 0;
  return !warp.is_stalled;
}

void open_if_full(Barrier& barrier, const Block& block) {
  if (barrier.arrived < (barrier.expected > 0 ? barrier.expected : block.live_warps * lanes)) return;
  for (Warp* warp : barrier.waiting) {
    warp->view.join(barrier.gathering);
    warp->meeting = Warp::Meeting::released;
    warp->meeting_result = barrier.votes;
  }
  barrier.waiting.clear();
  barrier.gathering.clear();
  barrier.arrived = barrier.votes = 0;
}

Action decode_named_barrier(Site& site) {
  site.ignore({"cta", "aligned"});
  site.set_aligned();
  const std::string_view how = site.choice({"sync", "arrive", "red"}), reduction = site.choice({"popc", "and", "or"});
  const size_t first = how == "red" ? 1 : 0;
  const Register number = site.source(site[first]);
  const Register count = site.count() > 2 * first + 1 ? site.source(site[first + 1]) : site.constant(0);
  const Register target = first == 1 ? site.target(site[0]) : Register{};
  const Row vote = (first == 1 ? site.source(site[site.count() - 1]) : site.constant(0)).row;
  // `and` counts the threads that are against.
  const Mask flip = first == 1 && site[site.count() - 1].is_negated != (reduction == "and") ? all_lanes : 0;
  return [=, waits = how != "arrive"](Warp& warp, Mask mask) {
    const uint64_t which = warp.get(number, first_lane(mask));
    Barrier& barrier = warp.block->barriers[which];
    if (warp.meeting == Warp::Meeting::none) {
      const int64_t expected = warp.uniform(count, mask);
      if (warp.uniform(number, mask) > 15) fail("there is no barrier ", which);
      if (expected % lanes != 0) fail("a barrier's count must be a multiple of 32, not ", expected);
      if (barrier.arrived > 0 && barrier.expected != expected) fail("warps disagree on the count of barrier ", which);
      barrier.expected = expected;
      barrier.arrived += lanes;
      barrier.votes += std::popcount((warp.true_lanes(vote) ^ flip) & mask);
      warp.release(barrier.gathering);
      if (waits) barrier.waiting.push_back(&warp);
      if (waits) warp.meeting = Warp::Meeting::waiting;
    }
    if (warp.meeting != Warp::Meeting::released) open_if_full(barrier, *warp.block);
    warp.is_stalled = warp.meeting == Warp::Meeting::waiting;
    if (warp.is_stalled) return;
    warp.meeting = Warp::Meeting::none;
    const uint32_t votes = warp.meeting_result;
    for (const int lane : EachLane{first == 1 ? mask : 0})
      warp.set(target, lane, reduction == "popc" ? votes : word_of((votes == 0) == (reduction == "and")));
  };
}

Action decode_cluster_barrier(Site& site) {
  site.ignore({"aligned", "release", "acquire", "relaxed"});
  site.set_aligned();
  if (site.choice({"arrive", "wait"}) == "arrive")
    return [](Warp& warp, Mask) {
      Barrier& barrier = warp.cluster().barrier;
      if (warp.cluster_phase) fail("the warp arrives at the cluster's barrier twice without waiting");
      warp.cluster_phase = barrier.phase;
      warp.release(barrier.gathering);
    };
  return [](Warp& warp, Mask) {
    Barrier& barrier = warp.cluster().barrier;
    if (!warp.cluster_phase) fail("the warp waits at the cluster's barrier without having arrived");
    if (*warp.cluster_phase == barrier.phase) {
      for (const Block& block : warp.cluster().blocks)
        for (const Warp& other : block.warps)
          warp.is_stalled |= other.live != 0 && other.cluster_phase != barrier.phase;
      if (warp.is_stalled) return;
      barrier.completed = barrier.gathering;
      ++barrier.phase;
    }
    warp.view.join(barrier.completed);
    warp.cluster_phase.reset();
  };
}

Action decode_shuffle(Site& site) {
  const std::string_view mode = site.choice({"up", "down", "bfly", "idx"});
  const std::vector<Operand> results = Site::elements(site[0]);
  const Register target = site.target(results[0]), validity = site.target(results.back());
  const Register value = site.source(site[1]), step = site.source(site[2]), bounds = site.source(site[3]);
  return [=, members = site.source(site[4]), letter = mode.at(0)](Warp& warp, Mask mask) {
    if (!have_gathered(warp, members, mask)) return;
    std::array<uint32_t, lanes> moved;
    for (const int lane : EachLane{mask}) {
      const int b = warp.get(step, lane) % lanes, segment = (warp.get(bounds, lane) >> 8) % lanes;
      const int last = (lane & segment) | (warp.get(bounds, lane) % lanes & ~segment);
      const int from = letter == 'u'   ? lane - b
                       : letter == 'd' ? lane + b
                       : letter == 'b' ? lane ^ b
                                       : (lane & segment) | (b & ~segment);
      const bool is_valid = letter == 'u' ? from >= last : from <= last;
      const int source = is_valid ? from : lane;
      moved[lane] = (mask >> source) % 2 == 1 ? warp.get(value, source) : all_lanes;
      if (validity.row != target.row) warp.set(validity, lane, word_of(is_valid));
    }
    warp.write(target, &moved, mask);
  };
}

Action decode_vote(Site& site) {
  const std::string_view mode = site.choice({"all", "any", "uni", "ballot"});
  return [=, target = site.target(site[0]), predicate = site.source(site[1]).row, members = site.source(site[2]),
          flip = site[1].is_negated ? all_lanes : 0](Warp& warp, Mask mask) {
    if (!have_gathered(warp, members, mask)) return;
    const Mask ayes = warp.true_lanes(predicate) ^ flip;
    for (const int lane : EachLane{mask}) {
      const Mask voters = warp.get(members, lane) & mask, ballot = ayes & voters;
      const bool holds = mode == "any" ? ballot != 0 : ballot == voters || (mode == "uni" && ballot == 0);
      warp.set(target, lane, mode == "ballot" ? ballot : word_of(holds));
    }
  };
}

Action decode_elect(Site& site) {
  const std::vector<Operand> results = Site::elements(site[0]);
  return [leader = site.target(results[0]), is_leader = site.target(results.back()), members = site.source(site[1])](
             Warp& warp, Mask mask) {
    if (!have_gathered(warp, members, mask)) return;
    for (const int lane : EachLane{mask}) {
      warp.set(leader, lane, first_lane(mask));
      warp.set(is_leader, lane, word_of(lane == first_lane(mask)));
    }
  };
}

/// Memory is sequentially consistent here, so only the fences for proxies and for new mbarriers mean something.
Action decode_fence(Site& site) {
  const bool for_proxy = site.has("proxy") && site.has("async"), for_mbarriers = site.has("mbarrier_init");
  site.ignore({"sc", "acq_rel", "acquire", "release", "cta", "cluster", "gpu", "gl", "sys", "shared::cta",
               "shared::cluster", "global", "tensormap::generic"});
  return [=](Warp& warp, Mask) {
    if (for_proxy || for_mbarriers)
      for (auto& [address, mbarrier] : warp.block->mbarriers) mbarrier.is_fenced = true;
    if (!for_proxy) return;
    warp.view.fenced.join(warp.view.seen);
    warp.view.seen.raise(warp.agent, warp.cluster().gpu.tick());
  };
}

/// What ptxas gives each thread of a kernel that changes its number of registers.
int registers_at_entry(const Function& function) {
  const auto product = [&](std::string_view name) {
    int64_t all = 1;
    if (const auto found = function.directives.find(name); found != function.directives.end())
      for (const int64_t number : found->second) all *= number;
    return all;
  };
  if (function.directives.contains("maxnreg")) return product("maxnreg");
  if (!function.directives.contains("minnctapersm")) fail("setmaxnreg needs __launch_bounds__ with a number of blocks");
  return std::min<int64_t>(65536 / (std::max(product("maxntid"), product("reqntid")) * product("minnctapersm")) / 8 * 8,
                           256);
}

Action decode_setmaxnreg(Site& site) {
  site.ignore({"aligned", "inc", "dec"});
  site.set_aligned();
  const int wanted = site.literal(0);
  if (wanted < 24 || wanted > 256 || wanted % 8 != 0) fail("setmaxnreg takes a multiple of 8 from 24 to 256");
  return [=](Warp& warp, Mask) {
    if (warp.register_limit == 0) warp.register_limit = registers_at_entry(*warp.cluster().launch.kernel->function);
    warp.is_stalled = wanted - warp.register_limit > warp.block->spare_registers;
    if (!warp.is_stalled) warp.block->spare_registers -= wanted - std::exchange(warp.register_limit, wanted);
  };
}

}  // namespace

Action decode_synchronization(Site& site) {
  const std::string_view op = site.opcode();
  if (op == "bar" && site.has("warp") && site.has("sync"))
    return [members = site.source(site[0])](Warp& warp, Mask mask) { have_gathered(warp, members, mask); };
  if (op == "barrier" && site.has("cluster")) return decode_cluster_barrier(site);
  if (op == "bar" || op == "barrier") return decode_named_barrier(site);
  if (op == "shfl" && site.has("sync")) return decode_shuffle(site);
  if (op == "vote" && site.has("sync")) return decode_vote(site);
  if (op == "elect" && site.has("sync")) return decode_elect(site);
  if (op == "setmaxnreg" && site.has("sync")) return decode_setmaxnreg(site);
  if (op == "fence" || op == "membar") return decode_fence(site);
  if (op == "activemask")
    return [target = site.target(site[0])](Warp& warp, Mask mask) {
      for (const int lane : EachLane{mask}) warp.set(target, lane, mask);
    };
  if (op == "griddepcontrol" && site.has("wait"))
    return [](Warp& warp, Mask) { warp.view.horizon = std::max(warp.view.horizon, warp.cluster().launched); };
  if (op == "nanosleep" || (op == "griddepcontrol" && site.has("launch_dependents"))) return do_nothing();
  if (op == "trap") return [](Warp&, Mask) { fail("the kernel traps"); };
  return {};
}

}  // namespace cudasim
