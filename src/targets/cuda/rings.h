#pragma once

#include "targets/cuda/gpu.h"

namespace convmill::cuda {

/// What writes or reads a ring's stages.
enum class Engine : uint8_t { threads, cp_async, st_async, tma, wgmma, tcgen05 };

/// The buffers that a pipelined loop allocates, with a copy for each stage. They pass from the statements that write
/// them to the loop's last statement, which reads them. A schedule declares only this, and the waits, arrivals and
/// fences follow from it.
struct Ring {
  Engine writer, reader;
  /// Which blocks write or read each stage. The first block of a pair issues the products of both.
  enum class Span : uint8_t { block, pair, cluster } span = Span::block;

  /// Whether the writing is left to a thread that does nothing else.
  bool has_own_thread() const { return writer == Engine::tma || writer == Engine::tcgen05; }
};

/// Hands out a kernel's mbarriers and each thread's counters, and gathers the statements that prepare them.
class Signals {
 public:
  /// The index in `barriers` of the first of so many.
  int64_t add_barriers(int64_t count, int64_t arrivals);
  ir::Ref add_counter(const std::string& name, const ir::Expr& first_value);

  ir::Buffer barriers = ir::make_buffer("barriers", DType::int64, {128}, ir::arena_memory);
  /// For one thread of the block, and for every thread.
  ir::Block making, counting;
  std::vector<ir::Buffer> counters;

 private:
  int64_t barrier_count_ = 0;
};

/// One ring in one kernel.
struct RingUse {
  Ring ring;
  std::string name;
  const ir::For& loop;
  /// What each writer brings to one stage in one block.
  std::vector<int64_t> bytes;
  /// What the reader sums in.
  ir::Buffer sums;
  /// The blocks of a cluster, the warps of a consumer, and the consumers of a block.
  int64_t blocks, warps, consumers;
};

/// The statements that go round a ring's writing and reading.
struct Protocol {
  /// The stage that is in use.
  ir::Expr slot = 0;
  /// Where the bytes that have been written are counted.
  std::optional<ir::Ref> full;
  /// Before and after the writing of a stage; then its reading.
  ir::Block acquire, commit, wait, release;
  /// For each writer whose bytes are counted: what follows `acquire`.
  std::vector<ir::Block> expect;
  /// For the readers: round the loop, in place of it while another consumer has its turn, and at the kernel's end.
  ir::Block before_loop, after_loop, skip, end;
};

Protocol protocol_of(const RingUse& use, Signals& signals);

/// The block, for one lane of the warp.
ir::Stmt in_one_lane(ir::Block block);

}  // namespace convmill::cuda
