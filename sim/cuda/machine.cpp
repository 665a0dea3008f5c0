#include "cuda/machine.h"

#include <numeric>
#include <utility>

namespace cudasim {
namespace {

Dimensions position_in(const Dimensions& size, int64_t number) {
  return {static_cast<uint32_t>(number % size[0]), static_cast<uint32_t>(number / size[0] % size[1]),
          static_cast<uint32_t>(number / size[0] / size[1])};
}

Dimensions cluster_counts(const Launch& launch) {
  return {launch.grid[0] / launch.cluster[0], launch.grid[1] / launch.cluster[1], launch.grid[2] / launch.cluster[2]};
}

template <class Item>
void shuffle(std::vector<Item>& items, Gpu& gpu) {
  for (size_t k = items.size(); k > 1; --k) std::swap(items[k - 1], items[gpu.random(k)]);
}

/// Such as "PTX line 12: mov.u32 %r1, 0".
std::string quoted(const Instruction& instruction) {
  constexpr size_t most = 160;
  std::string words;
  for (const char c : instruction.source->text)
    if (c > ' ' || !words.ends_with(' ')) words += std::max(c, ' ');
  if (words.size() > most) words.replace(most / 2, words.size() - most, " ... ");
  return text("PTX line ", instruction.source->line, ": ", words);
}

/// Sorts the paths, and joins those that have met.
void tidy(std::vector<Warp::Path>& paths) {
  std::ranges::sort(paths, {}, &Warp::Path::at);
  for (size_t k = 1; k < paths.size(); ++k)
    if (paths[k].at == paths[k - 1].at) paths[k].mask |= std::exchange(paths[k - 1].mask, 0);
  std::erase_if(paths, [](const Warp::Path& path) { return path.mask == 0; });
}

/// Follows the registers of unfinished `wgmma`s through moves, and refuses any other use of them.
void check_busy_registers(Warp& warp, const Instruction& instruction) {
  Time group = 0;
  for (const Row row : instruction.reads) group = std::max(group, warp.register_groups[row / lanes]);
  if (group > warp.awaited_product && !instruction.is_move)
    fail("an accumulator is read before wgmma.wait_group has waited for its wgmma");
  for (const Row row : instruction.writes) warp.register_groups[row / lanes] = group;
}

/// Runs one path until it stalls, branches or reaches the instruction `limit`. Gives the number of instructions.
int64_t follow(Warp& warp, size_t which, int limit, const Instruction* code) {
  auto [at, mask] = warp.paths[which];
  std::array<Tally, 2>& tallies = warp.cluster().tallies;
  int64_t steps = 0;
  for (bool goes_on = true; goes_on && at != limit; ++steps) {
    const Instruction& instruction = *(warp.instruction = code + at);
    Mask active = mask;
    if (instruction.is_guarded)
      active &= warp.true_lanes(instruction.guard) ^ (instruction.is_guard_negated ? all_lanes : 0);
    if (active != 0 && instruction.flow == Flow::next) {
      if (instruction.is_aligned && active != warp.live) {
        if (mask == warp.live) fail("only some lanes of the warp run this .aligned instruction");
        warp.is_stalled = true;
        break;
      }
      if (warp.last_product > warp.awaited_product) check_busy_registers(warp, instruction);
      instruction.action(warp, active);
      if (warp.is_stalled) break;
    } else if (active != 0) {
      if (instruction.flow == Flow::exit) warp.live &= ~active;
      if (instruction.flow == Flow::branch) warp.paths.push_back({instruction.target, active});
      mask &= ~active;
      goes_on = false;
    }
    tallies[instruction.is_in_main_loop ? 1 : 0].instructions += instruction.is_move ? 0 : 1;
    ++at;
  }
  warp.paths[which] = {at, mask};
  return steps;
}

}  // namespace

Tally& Tally::operator+=(const Tally& more) {
  for (const auto count : {&Tally::instructions, &Tally::mmas, &Tally::macs, &Tally::shared_transactions,
                           &Tally::bank_conflicts, &Tally::global_transactions, &Tally::l2_bytes, &Tally::memory_bytes})
    this->*count += more.*count;
  return *this;
}

Counters& Counters::operator+=(const Counters& more) {
  launches += more.launches;
  all += more.all;
  main_loops += more.main_loops;
  allocations += more.allocations;
  encodings += more.encodings;
  return *this;
}

uint64_t Gpu::random(uint64_t bound) {
  random_state = random_state * 6364136223846793005U + 1442695040888963407U;
  return (random_state >> 32) * bound >> 32;
}

void Gpu::run(const Launch& launch) {
  if (now > Time{1} << 31) {
    memory.forget_accesses();
    now = drained = 0;
  }
  if (!launch.is_programmatic) drained = tick();
  Cluster cluster{*this, launch};
  std::vector<uint32_t> order(volume(cluster_counts(launch)));
  std::iota(order.begin(), order.end(), 0);
  shuffle(order, *this);
  for (const uint32_t number : order) cluster.run(number);
  counters += {1, cluster.tallies[0] += cluster.tallies[1], cluster.tallies[1]};
}

uint64_t Warp::uniform(Register reg, Mask mask) const {
  const uint64_t value = get(reg, first_lane(mask));
  for (const int lane : EachLane{mask})
    if (get(reg, lane) != value) fail("an operand must be the same in every lane, but differs in lane ", lane);
  return value;
}

Mask Warp::true_lanes(Row predicate) const {
  static constexpr auto bits = [] {
    std::array<Mask, lanes> all{};
    for (int lane = 0; lane < lanes; ++lane) all[lane] = Mask{1} << lane;
    return all;
  }();
  const uint32_t* values = registers.data() + predicate;
  Mask mask = 0;
  for (int lane = 0; lane < lanes; ++lane) mask |= values[lane] & bits[lane];
  return mask;
}

void Warp::write(Register reg, const void* result, Mask mask) {
  const auto* from = static_cast<const uint8_t*>(result);
  uint32_t* to = row(reg.row);
  if (reg.is_wide)
    for (const ptrdiff_t lane : EachLane{mask}) std::memcpy(to + 2 * lane, from + 8 * lane, 8);
  else
    for (const ptrdiff_t lane : EachLane{mask}) std::memcpy(to + lane, from + 4 * lane, 4);
}

Stamp Warp::stamp(Groups& groups, const char* role, bool is_async) const {
  if (groups.agent == 0) {
    groups.agent = cluster().new_agent(role, *block, index);
    groups.time = cluster().gpu.tick();
  }
  return {.time = groups.time, .agent = groups.agent, .is_async = static_cast<uint16_t>(is_async)};
}

void Warp::release(View& to) {
  to.join(view);
  view.seen.raise(agent, cluster().gpu.tick());
}

Cluster::Cluster(Gpu& gpu, const Launch& launch)
    : gpu{gpu}, launch{launch}, blocks(volume(launch.cluster)), launched{gpu.tick()} {
  const Linked& layout = launch.kernel->layout;
  for (Block& block : blocks) {
    block.cluster = this;
    block.rank = &block - blocks.data();
    block.shared.resize(layout.dynamic_start + launch.dynamic_shared_bytes);
    block.cells.resize(block.shared.size() / cell_bytes + 1);
    block.warps.resize((volume(launch.block) + lanes - 1) / lanes);
    for (Warp& warp : block.warps) {
      warp.block = &block;
      warp.index = &warp - block.warps.data();
      warp.registers.assign(layout.register_words, all_lanes);
      warp.register_groups.resize(layout.register_words / lanes);
      warp.local.resize(layout.local_bytes * lanes);
      for (const Preset& preset : launch.kernel->presets)
        for (int lane = 0; lane < lanes; ++lane) warp.set(preset.place, lane, value_of(preset, warp, lane));
    }
  }
}

uint64_t Cluster::value_of(const Preset& preset, const Warp& warp, int lane) const {
  using enum Preset::Source;
  const uint64_t axis = preset.value;
  switch (preset.source) {
    case constant: return preset.value;
    case shared_address: return preset.value + (warp.block->rank << rank_shift);
    case thread: return position_in(launch.block, warp.index * lanes + lane)[axis];
    case block_size: return launch.block[axis];
    case block: return warp.block->position[axis];
    case grid_size: return launch.grid[axis];
    case cluster: return warp.block->position[axis] / launch.cluster[axis];
    case cluster_count: return cluster_counts(launch)[axis];
    case block_in_cluster: return position_in(launch.cluster, warp.block->rank)[axis];
    case cluster_size: return launch.cluster[axis];
    case lane_index: return lane;
    case warp_index: return warp.index;
    case rank: return warp.block->rank;
    case rank_count: return blocks.size();
    case dynamic_shared_bytes: return launch.dynamic_shared_bytes;
  }
  return 0;
}

void Cluster::start(Block& block) {
  std::ranges::fill(block.shared, poison);
  block.live_warps = block.warps.size();
  for (Warp& warp : block.warps) {
    static_cast<WarpState&>(warp) = {};
    warp.live = all_lanes >> std::max<int64_t>(0, (warp.index + 1) * lanes - volume(launch.block));
    warp.paths = {{0, warp.live}};
    warp.agent = new_agent("warp", block, warp.index);
    warp.view.seen.raise(warp.agent, started);
    warp.view.horizon = gpu.drained;
    std::ranges::fill(warp.local, poison);
    std::ranges::fill(warp.register_groups, 0);
    for (const Preset& preset : launch.kernel->presets) {
      if (preset.source != Preset::Source::block && preset.source != Preset::Source::cluster) continue;
      const uint64_t value = value_of(preset, warp, 0);
      for (int lane = 0; lane < lanes; ++lane) warp.set(preset.place, lane, value);
    }
  }
}

void Cluster::run(int64_t number) {
  started = gpu.tick();
  agents_.assign(1, {});
  barrier = {};
  const Completion completion = gpu.options.completion;
  completes_late_ = completion == Completion::mixed ? gpu.random(2) == 0 : completion == Completion::late;
  std::vector<Warp*> running;
  for (Block& block : blocks) {
    static_cast<BlockState&>(block) = {};
    const Dimensions outer = position_in(cluster_counts(launch), number),
                     inner = position_in(launch.cluster, block.rank);
    for (int axis = 0; axis < 3; ++axis) block.position[axis] = outer[axis] * launch.cluster[axis] + inner[axis];
    start(block);
    for (Warp& warp : block.warps) running.push_back(&warp);
  }
  const auto instructions = [&] { return tallies[0].instructions + tallies[1].instructions; };
  const int64_t most = instructions() + gpu.options.instruction_limit;
  while (!running.empty()) {
    shuffle(running, gpu);
    bool has_moved = false;
    for (Warp* warp : running) {
      try {
        has_moved |= advance(*warp);
        if (warp->paths.empty()) retire(*warp);
        if (instructions() > most) fail("no end after ", gpu.options.instruction_limit, " instructions");
      } catch (const Fault& fault) {
        report(*warp, *warp->instruction, fault.what());
      }
    }
    std::erase_if(running, [](const Warp* warp) { return warp->paths.empty(); });
    if (has_moved) continue;
    if (deferred_.empty()) report_deadlock();
    complete_oldest();
  }
  while (!deferred_.empty()) complete_oldest();
}

/// A warp runs until it stalls, and so gets as far ahead of the others as it may. It yields after a while, in case it
/// spins on memory. Gives whether anything has changed.
bool Cluster::advance(Warp& warp) const {
  constexpr int64_t turn = 100000;
  const Time before = gpu.now;
  int64_t steps = 0;
  for (size_t which = 0; which < warp.paths.size() && steps < turn;) {
    const int limit = which + 1 < warp.paths.size() ? warp.paths[which + 1].at : -1;
    const int64_t made = follow(warp, which, limit, launch.kernel->code.data());
    steps += made;
    const bool is_stalled = std::exchange(warp.is_stalled, false);
    which = is_stalled ? which + 1 : 0;
    if (!is_stalled) tidy(warp.paths);
  }
  return steps > 0 || gpu.now != before;
}

void Cluster::retire(Warp& warp) {
  Block& block = *warp.block;
  if (--block.live_warps > 0) return;
  if (block.loads_in_flight > 0) fail("the block exits while a TMA load is still writing to it");
  if (!block.tensor_memory.allocations.empty()) fail("the block exits without freeing its tensor memory");
  for (const Warp& other : block.warps) warp.view.join(other.view);
  for (size_t agent = 1; agent < agents_.size(); ++agent)
    if (block.visits[agent] > warp.view.seen[agent])
      fail("the block exits without waiting for ", name_of(agent), ", which uses its shared memory");
}

Agent Cluster::new_agent(const char* role, const Block& block, int64_t index) {
  if (agents_.size() >= 4096) fail("the cluster has more warps and mbarriers than the emulator can follow");
  agents_.push_back({role, block.rank, index});
  return agents_.size() - 1;
}

std::string Cluster::name_of(Agent agent) const {
  const auto& [role, rank, index] = agents_[agent];
  return text(role, " ", index, blocks.size() > 1 ? text(" in rank ", rank) : "");
}

void Cluster::defer(const Warp& warp, std::function<void()> completion) {
  if (completes_late_)
    deferred_.push_back({&warp, warp.instruction, std::move(completion)});
  else
    completion();
}

void Cluster::complete_oldest() {
  const Deferred oldest = std::move(deferred_.front());
  deferred_.pop_front();
  try {
    oldest.complete();
  } catch (const Fault& fault) {
    report(*oldest.warp, *oldest.instruction, fault.what());
  }
}

void Cluster::report(const Warp& warp, const Instruction& instruction, std::string_view message) const {
  const Dimensions& at = warp.block->position;
  fail(message, "\n  in ", launch.kernel->name, ", block (", at[0], ", ", at[1], ", ", at[2], "), warp ", warp.index,
       "\n  at ", quoted(instruction));
}

void Cluster::report_deadlock() const {
  std::string lines = text("deadlock in ", launch.kernel->name);
  for (const Block& block : blocks) {
    lines += text("\n  block (", block.position[0], ", ", block.position[1], ", ", block.position[2], ")",
                  block.live_warps == 0 ? " has exited" : "");
    std::map<int, std::string> waiters;
    for (const Warp& warp : block.warps) {
      for (const auto& [at, mask] : warp.paths) {
        const bool is_split = launch.kernel->code[at].is_aligned && mask != warp.live;
        waiters[at] += text(" ", warp.index, is_split ? " (only some lanes reach this .aligned instruction)" : "");
      }
    }
    for (const auto& [at, warps] : waiters)
      lines += text("\n    warps", warps, " wait at ", quoted(launch.kernel->code[at]));
    for (const auto& [number, named] : block.barriers)
      if (named.arrived > 0)
        lines += text("\n    barrier ", number, ": ", named.arrived, " of ",
                      named.expected > 0 ? named.expected : block.live_warps * lanes, " threads have arrived");
    for (const auto& [address, mbarrier] : block.mbarriers)
      lines += text("\n    mbarrier at ", address, ": phase ", mbarrier.phase, ", ", mbarrier.pending, " of ",
                    mbarrier.expected, " arrivals and ", mbarrier.bytes, " bytes pending");
  }
  fail(lines);
}

}  // namespace cudasim
