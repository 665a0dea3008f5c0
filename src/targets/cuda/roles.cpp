#include "targets/cuda/roles.h"

#include <utility>

#include "ir/walk.h"
#include "support/lists.h"
#include "targets/cuda/memories.h"
#include "targets/cuda/sync.h"

namespace convmill::cuda {
namespace {

using namespace ir;

For with_body(const For& loop, Block body) {
  return {loop.var, loop.extent, std::move(body), {loop.marks.unrolled, loop.marks.bound_to}};
}

/// A chain of allocations, as the statements that fill them and the one that reads them.
struct Exchange {
  std::vector<Buffer> buffers;
  Block filling, reading;

  explicit Exchange(Stmt stmt) : reading{std::move(stmt)} {
    for (const Alloc* alloc = nullptr; (alloc = reading[0].as<Alloc>()) != nullptr &&
                                       (is_shared(alloc->buffer->memory) || alloc->buffer->memory == tensor_memory);) {
      buffers.push_back(alloc->buffer);
      filling.insert(filling.end(), alloc->body.begin(), alloc->body.end() - 1);
      reading = Block{alloc->body.back()};
    }
  }

  /// The buffers of each writer. Each that TMA loads has a thread of its own, so the weights need not wait for the
  /// data.
  std::vector<std::vector<Buffer>> by_writer(const Ring& ring) const {
    if (ring.writer != Engine::tma) return {buffers};
    std::vector<std::vector<Buffer>> all;
    for (const Buffer& buffer : buffers) all.push_back({buffer});
    return all;
  }

  /// What an instruction of the reader adds to, if any does.
  Buffer sums() const {
    for (const Access& access : accesses(reading))
      if (access.is_view && access.reads && access.writes) return access.ref.buffer;
    return nullptr;
  }

  /// Gives every buffer a first axis.
  void add_axis(int64_t extent, const Expr& index) {
    for (Buffer& buffer : buffers) {
      Shape shape = buffer->shape;
      shape.insert(shape.begin(), extent);
      buffer = make_buffer(buffer->name, buffer->dtype, shape, buffer->memory);
      for (Block* block : {&filling, &reading}) {
        *block = map_refs(std::move(*block), buffer->name, [&](Ref ref) {
          ref.indices.insert(ref.indices.begin(), index);
          return Ref{buffer, ref.indices};
        });
      }
    }
  }
};

class RoleSplitter {
 public:
  RoleSplitter(const KernelPlan& plan, int64_t consumer_warps) : plan_{plan}, consumer_warps_{consumer_warps} {}

  Roles run(Block body) {
    roles_.consumer = split(std::move(body), roles_.producers, false);
    if (plan_.consumers > 1) {
      const Ref waits = roles_.signals.add_counter("sits_out", ThreadVars{}.warp / consumer_warps_);
      Block& tile = roles_.consumer.at(0).as<For>()->body;
      tile = {If{less(load(waits), 1), tile, skipping_}, Store{waits, 1 - load(waits)}};
    }
    append(roles_.consumer, ending_);
    return std::move(roles_);
  }

 private:
  /// What is left for the threads that run the block. `producers` gains what other threads take over.
  Block split(Block block, std::vector<Block>& producers, bool in_warp) {
    Block own;
    for (Stmt& stmt : block) {
      if (const auto* loop = stmt.as<For>()) {
        const bool is_one_warps = in_warp || loop->marks.bound_to == warps;
        const Alloc* first = loop->body.size() == 1 ? loop->body[0].as<Alloc>() : nullptr;
        std::vector<Block> inner;
        append(own, first != nullptr && plan_.rings.contains(first->buffer->name)
                        ? pipelined(*loop, inner, is_one_warps)
                        : Block{with_body(*loop, split(loop->body, inner, is_one_warps))});
        for (Block& role : inner) producers.push_back({with_body(*loop, std::move(role))});
      } else if (Exchange exchange{stmt}; !exchange.buffers.empty()) {
        const Block barrier{in_warp ? sync::warp_barrier() : sync::block_barrier()};
        keep(exchange, in_warp);
        append(own, concatenated<Stmt>({split(exchange.filling, producers, in_warp), barrier,
                                        split(exchange.reading, producers, in_warp), barrier}));
      } else {
        for (Block* inner : blocks_of(stmt)) *inner = split(std::move(*inner), producers, in_warp);
        own.push_back(std::move(stmt));
      }
    }
    return own;
  }

  /// What is allocated inside a loop over warps exists once for each.
  void keep(Exchange& exchange, bool in_warp) {
    if (in_warp) exchange.add_axis(consumer_warps_ * plan_.consumers, ThreadVars{}.warp);
    for (const Buffer& buffer : exchange.buffers)
      (is_shared(buffer->memory) ? roles_.shared.emplace_back() : roles_.tensor) = buffer;
  }

  /// `producers` gains the bodies that this loop has in other threads.
  Block pipelined(const For& loop, std::vector<Block>& producers, bool in_warp) {
    Exchange exchange{loop.body[0]};
    const std::string name = exchange.buffers.at(0)->name;
    const Ring& ring = plan_.rings.at(name);
    const std::vector<std::vector<Buffer>> writers = exchange.by_writer(ring);
    std::vector<int64_t> bytes(writers.size());
    for (size_t k = 0; k < writers.size(); ++k)
      for (const Buffer& buffer : writers[k]) bytes[k] += buffer->bytes();
    const Protocol protocol = protocol_of({.ring = ring,
                                           .name = name,
                                           .loop = loop,
                                           .bytes = bytes,
                                           .sums = exchange.sums(),
                                           .blocks = plan_.launch.cluster,
                                           .warps = consumer_warps_,
                                           .consumers = plan_.consumers},
                                          roles_.signals);
    const int stages = loop.marks.stages;
    exchange.add_axis(stages, protocol.slot);
    keep(exchange, in_warp);
    append(skipping_, protocol.skip);
    append(ending_, protocol.end);

    if (ring.writer == Engine::tma || ring.writer == Engine::st_async)
      exchange.filling =
          with_operand(exchange.filling, "barrier", [&](const Call&) { return View{*protocol.full, {1}}; });
    Block filling = split(exchange.filling, producers, in_warp), reading = split(exchange.reading, producers, in_warp);
    if (ring.reader == Engine::tma) reading = {in_one_lane(std::move(reading))};
    if (ring.writer == Engine::cp_async) {
      const auto fill = [&](const Expr& iteration) {
        return concatenated<Stmt>(
            {{If{less(iteration, loop.extent), substitute(filling, loop.var, iteration)}}, protocol.commit});
      };
      return {For{loop.var, stages - 1, fill(loop.var), {.unrolled = true}},
              with_body(loop, concatenated<Stmt>({protocol.wait, fill(loop.var + (stages - 1)), reading}))};
    }
    Block writing;
    for (size_t k = 0; k < writers.size(); ++k) {
      Block share = filling;
      if (writers.size() > 1)
        std::erase_if(share, [&](const Stmt& stmt) { return !touches({stmt}, writers[k][0]->name); });
      writing = concatenated<Stmt>(
          {protocol.acquire, protocol.expect.empty() ? Block{} : protocol.expect[k], share, protocol.commit});
      if (ring.writer == Engine::tcgen05 && ring.span == Ring::Span::pair)
        writing = {If{less(ThreadVars{}.rank, 1), writing}};
      if (ring.has_own_thread()) producers.push_back(std::exchange(writing, {}));
    }
    const For own = with_body(loop, concatenated<Stmt>({writing, protocol.wait, reading, protocol.release}));
    return concatenated<Stmt>({protocol.before_loop, {own}, protocol.after_loop});
  }

  const KernelPlan& plan_;
  int64_t consumer_warps_;
  Roles roles_;
  Block skipping_, ending_;
};

}  // namespace

Roles split_roles(Block body, const KernelPlan& plan, int64_t consumer_warps) {
  return RoleSplitter{plan, consumer_warps}.run(std::move(body));
}

}  // namespace convmill::cuda
