#include "targets/cuda/roles.h"

#include <sstream>

#include "ir/walk.h"
#include "support/lists.h"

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
  RoleSplitter(const Teamwork& teamwork, Roles& roles) : teamwork_{teamwork}, roles_{roles} {}

  /// What is left for the threads that run the block. `others` gains what other threads take over.
  Block split(Block block, std::vector<Block>& others, bool in_warp) {
    Block own;
    for (Stmt& stmt : block) {
      if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->marks.stages > 1) {
        append(own, pipelined(*loop, others, in_warp));
      } else if (loop != nullptr) {
        std::vector<Block> inner;
        if (loop->marks.bound_to == warps || loop->marks.bound_to == warpgroups) warp_loops_.push_back(*loop);
        own.emplace_back(with_body(*loop, split(loop->body, inner, in_warp || loop->marks.bound_to == warps)));
        if (loop->marks.bound_to == warps || loop->marks.bound_to == warpgroups) warp_loops_.pop_back();
        for (Block& role : inner) others.push_back({with_body(*loop, std::move(role))});
      } else if (Exchange exchange{stmt}; !exchange.buffers.empty()) {
        const Block barrier = statements(in_warp ? "__syncwarp();" : "__syncthreads();");
        keep(exchange);
        append(own, concatenated<Stmt>({split(exchange.filling, others, in_warp), barrier,
                                        split(exchange.reading, others, in_warp), barrier}));
      } else {
        for (Block* inner : blocks_of(stmt)) *inner = split(std::move(*inner), others, in_warp);
        own.push_back(std::move(stmt));
      }
    }
    return own;
  }

 private:
  /// What is allocated inside loops over warps exists once for each.
  void keep(Exchange& exchange) {
    for (const For& loop : warp_loops_) exchange.add_axis(*as_integer(loop.extent), loop.var);
    for (const Buffer& buffer : exchange.buffers)
      if (is_shared(buffer->memory)) roles_.shared.push_back(buffer);
  }

  Block pipelined(const For& loop, std::vector<Block>& others, bool in_warp) {
    using enum Handover::Filler;
    Exchange exchange{loop.body.at(0)};
    const Handover& handover = teamwork_.handovers.at(exchange.buffers.at(0)->name);
    const int stages = loop.marks.stages;
    const Var slot{handover.slot};
    if (handover.filler != ahead) roles_.scope = roles_.scope.with(slot, {0, stages - 1});
    exchange.add_axis(stages, handover.filler == ahead ? loop.var % stages : Expr{slot});
    keep(exchange);

    std::vector<Block> inner;
    const Block filling =
        concatenated<Stmt>({statements(handover.before_filling), split(exchange.filling, inner, in_warp)});
    const Block filled = statements(handover.after_filling), awaited = statements(handover.before_reading);
    const Block reading =
        concatenated<Stmt>({split(exchange.reading, inner, in_warp), statements(handover.after_reading)});
    for (Block& role : inner) others.push_back({with_body(loop, std::move(role))});
    Block own;
    if (handover.filler == in_step) {
      own = {with_body(loop, concatenated<Stmt>({filling, filled, awaited, reading}))};
    } else if (handover.filler == ahead) {
      // Every iteration ends its filling, even an empty one, so that waits can count them.
      const auto fill = [&](const Expr& iteration) {
        return concatenated<Stmt>(
            {{If{less(iteration, loop.extent), substitute(filling, loop.var, iteration)}}, filled});
      };
      own = {For{loop.var, stages - 1, fill(loop.var), {.unrolled = true}},
             with_body(loop, concatenated<Stmt>({awaited, fill(loop.var + (stages - 1)), reading}))};
    } else {
      const Block role{with_body(loop, concatenated<Stmt>({filling, filled}))};
      others.push_back(role);
      if (handover.filler == first_thread) others.back() = {If{less(Var{pair}, 1), role}};
      own = {with_body(loop, concatenated<Stmt>({awaited, reading}))};
    }
    return concatenated<Stmt>({own, statements(handover.after_loop)});
  }

  const Teamwork& teamwork_;
  Roles& roles_;
  std::vector<For> warp_loops_;
};

}  // namespace

Block statements(const std::string& text, const std::vector<std::string>& helpers) {
  Block calls;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);)
    calls.emplace_back(call_of({.name = line, .text = line, .helpers = helpers}));
  return calls;
}

Roles split_roles(Block body, const Teamwork& teamwork, Scope scope) {
  Roles roles{.scope = std::move(scope)};
  roles.workers = RoleSplitter{teamwork, roles}.split(std::move(body), roles.others, false);
  return roles;
}

}  // namespace convmill::cuda
