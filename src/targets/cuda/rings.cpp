#include "targets/cuda/rings.h"

#include <utility>

#include "targets/cuda/sync.h"

namespace convmill::cuda {
namespace {

using namespace ir;

Expr flipped(const Expr& bit) { return apply(Op::exclusive_or, {bit, 1}); }

/// Every iteration commits its copies, even if it has none, so that waits can count them.
Protocol copying_ahead(const RingUse& use) {
  const int stages = use.loop.marks.stages;
  return {.slot = use.loop.var % stages,
          .commit = {sync::commit_copies()},
          .wait = {sync::wait_for_copies(stages - 2), sync::block_barrier()}};
}

/// Each warp has two stages of its own, and writes one while TMA reads the other.
Protocol storing_behind(const RingUse& use, Signals& signals) {
  const Ref slot = signals.add_counter(use.name + "_slot", 0);
  return {.slot = load(slot),
          .acquire = {in_one_lane({sync::wait_until_stores_have_read(1)}), sync::warp_barrier()},
          .commit = {sync::proxy_fence(), sync::warp_barrier()},
          .release = {in_one_lane({sync::commit_stores()}), Store{slot, flipped(load(slot))}},
          .end = {in_one_lane({sync::wait_for_stores()})}};
}

/// One stage, which is used once: the blocks of a cluster write to it, and its owner counts their bytes.
Protocol sending_once(const RingUse& use, Signals& signals) {
  const Ref full{signals.barriers, {signals.add_barriers(1, 1)}};
  return {.full = full,
          .wait = {sync::wait(full, 0)},
          .expect = {{If{less(ThreadVars{}.thread, 1), {sync::expect(full, use.bytes.at(0))}}}}};
}

/// A ring with two mbarriers for each stage: "full" and "empty". Each thread keeps its own place in it.
class BarrierRing {
 public:
  BarrierRing(const RingUse& use, Signals& signals)
      : use_{use},
        ring_{use.ring},
        signals_{signals},
        stages_{use.loop.marks.stages},
        blocks_{ring_.span == Ring::Span::block ? 1 : use.blocks},
        first_full_{signals.add_barriers(stages_, std::ssize(use.bytes))},
        first_empty_{signals.add_barriers(stages_, ring_.reader == Engine::tcgen05 ? 1 : use.warps * blocks_)},
        slot_{signals.add_counter(use.name + "_slot", 0)},
        phase_{signals.add_counter(use.name + "_phase", 0)} {}

  Protocol protocol() const {
    // A new barrier passes a wait for the odd phase, so every stage starts empty.
    Protocol made{.slot = load(slot_),
                  .full = full(),
                  .acquire = {sync::wait(empty(load(slot_)), flipped(load(phase_)))},
                  .wait = {sync::wait(full(), load(phase_))}};
    add_writer(made);
    add_reader(made);
    append(made.commit, advance(1));
    append(made.release, advance(1));
    made.skip = advance(use_.loop.marks.bound_to.empty() ? as_integer(use_.loop.extent).value() : 1);
    return made;
  }

 private:
  Ref full() const { return {signals_.barriers, {first_full_ + load(slot_)}}; }
  Ref empty(const Expr& slot) const { return {signals_.barriers, {first_empty_ + slot}}; }
  bool is_pair() const { return ring_.span == Ring::Span::pair; }
  int64_t group() const { return is_pair() ? 2 : 1; }

  Block advance(int64_t count) const {
    Block steps;
    if (count / stages_ % 2 == 1) steps.emplace_back(Store{phase_, flipped(load(phase_))});
    if (count % stages_ == 0) return steps;
    const Expr next = load(slot_) + count % stages_, stays = less(next, stages_);
    append(steps, {Store{phase_, select(stays, load(phase_), flipped(load(phase_)))},
                   Store{slot_, select(stays, next, next - stages_)}});
    return steps;
  }

  /// Tells each writer of a stage that this warp has read it.
  Stmt freeing(const Expr& slot) const {
    const Expr lane = ThreadVars{}.thread % warp_size;
    if (ring_.span == Ring::Span::cluster) return If{less(lane, blocks_), {sync::arrive_in(empty(slot), lane)}};
    return in_one_lane({is_pair() ? sync::arrive_in(empty(slot), 0) : sync::arrive(empty(slot))});
  }

  void add_writer(Protocol& made) const {
    if (ring_.writer == Engine::tma) {
      for (const int64_t bytes : use_.bytes) {
        const Call expecting = sync::expect(full(), bytes * group());
        made.expect.push_back({is_pair() ? Stmt{If{less(ThreadVars{}.rank, 1), {expecting}}} : expecting});
      }
    } else {
      made.acquire.emplace_back(sync::tensor_fence_after());
      made.commit = {sync::tensor_commit(group(), full())};
      made.wait.emplace_back(sync::tensor_fence_after());
      made.release = {sync::tensor_fence_before()};
    }
  }

  void add_reader(Protocol& made) const {
    if (ring_.reader == Engine::tcgen05) {
      made.wait.emplace_back(sync::tensor_fence_after());
      made.release = {sync::tensor_commit(group(), empty(load(slot_)))};
    } else if (ring_.reader == Engine::wgmma) {
      // One step's products stay in flight while the next step's are issued, so a stage is freed one step late.
      const Stmt freeing_previous = freeing(select(less(0, load(slot_)), load(slot_) - 1, stages_ - 1));
      made.wait.emplace_back(sync::wgmma_fence(use_.sums));
      made.release = {sync::wgmma_commit(), sync::wgmma_wait_for_previous(),
                      If{less(0, use_.loop.var), {freeing_previous}}};
      if (use_.consumers > 1) take_turns(made);
      append(made.after_loop, {sync::wgmma_wait(use_.sums), freeing_previous});
    } else {
      append(made.release, {sync::warp_barrier(), freeing(load(slot_))});
    }
  }

  /// A consumer starts its loop when the other has issued its last product. So they share the tensor cores by turns,
  /// and neither waits for a stage that is still a whole round away, which its parity could not tell from the next.
  void take_turns(Protocol& made) const {
    const Expr consumer = ThreadVars{}.warp / use_.warps;
    const int64_t first = signals_.add_barriers(2, use_.warps);
    const Ref phase = signals_.add_counter("turn_phase", flipped(consumer));
    made.before_loop = {sync::wait({signals_.barriers, {first + consumer}}, load(phase)),
                        Store{phase, flipped(load(phase))}};
    made.after_loop = {in_one_lane({sync::arrive({signals_.barriers, {first + flipped(consumer)}})})};
  }

  const RingUse& use_;
  Ring ring_;
  Signals& signals_;
  int64_t stages_, blocks_, first_full_, first_empty_;
  Ref slot_, phase_;
};

}  // namespace

int64_t Signals::add_barriers(int64_t count, int64_t arrivals) {
  const Var each{"barrier"};
  making.emplace_back(For{each, count, {sync::initialize({barriers, {barrier_count_ + each}}, arrivals)}});
  return std::exchange(barrier_count_, barrier_count_ + count);
}

Ref Signals::add_counter(const std::string& name, const Expr& first_value) {
  const Ref counter{counters.emplace_back(make_buffer(name, DType::int32, {}, stack_memory))};
  counting.emplace_back(Store{counter, first_value});
  return counter;
}

Protocol protocol_of(const RingUse& use, Signals& signals) {
  if (use.ring.writer == Engine::cp_async) return copying_ahead(use);
  if (use.ring.writer == Engine::st_async) return sending_once(use, signals);
  if (use.ring.reader == Engine::tma) return storing_behind(use, signals);
  return BarrierRing{use, signals}.protocol();
}

Stmt in_one_lane(Block block) { return If{less(0, ThreadVars{}.is_elected), std::move(block)}; }

}  // namespace convmill::cuda
