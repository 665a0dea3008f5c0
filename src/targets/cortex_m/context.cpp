#include "targets/cortex_m/context.h"

#include <algorithm>

#include "graph/print.h"
#include "ir/simplify.h"

namespace convmill::cortex_m {

using namespace ir;

Machine Machine::of(Isa isa, Optimize optimize) {
  return {isa, optimize == Optimize::ram ? 768 : 4096, optimize == Optimize::flash ? 300 : 1024};
}

Ref advanced(Ref element, const Expr& count) {
  element.indices.back() = element.indices.back() + count;
  return element;
}

Lowered finish_kernel(KernelBuilder& builder, Block body) {
  Lowered lowered = builder.finish(expand_unrolled(std::move(body)));
  lowered.kernel.name = graph::name_of(builder.layer.head().op);
  return lowered;
}

Block with_scratch(const std::string& name, DType dtype, Shape shape, const std::function<Block(const Buffer&)>& body) {
  const Buffer buffer = make_buffer(name, dtype, std::move(shape), arena_memory);
  return {Alloc{buffer, body(buffer)}};
}

Rows constant_rows(KernelBuilder& builder, const std::string& name, DType dtype, int64_t rows,
                   const std::function<std::vector<int64_t>(int64_t)>& row) {
  std::optional<Array> table;
  for (int64_t k = 0; k < rows; ++k) {
    const std::vector<int64_t> values = row(k);
    if (!table) table.emplace(dtype, Shape{rows, std::ssize(values)});
    for (int64_t at = 0; at < std::ssize(values); ++at) table->set_integer(k * table->shape()[1] + at, values[at]);
  }
  return {builder.constant(name, table.value())};
}

Block in_pieces(const Var& var, int64_t extent, int64_t size, const std::function<Block(const Expr&, int64_t)>& body) {
  return in_pieces(
      var, extent, size, [](int64_t, int64_t) { return 0; },
      [&](const Expr& start, int64_t, int64_t length) { return body(start, length); });
}

Strip strip_of(int64_t start, int64_t step, int64_t count, int64_t extent) {
  const auto below = [&](int64_t bound) { return std::clamp<int64_t>(ceil_div(bound - start, step), 0, count); };
  return {below(0), below(extent) - below(0), count - below(extent)};
}

int64_t largest_piece(int64_t extent, int64_t unit, int64_t limit, const std::function<int64_t(int64_t)>& bytes) {
  if (bytes(extent) <= limit) return extent;
  int64_t size = unit;
  while (bytes(size + unit) <= limit) size += unit;
  return std::min(round_up(ceil_div(extent, ceil_div(extent, size)), unit), extent);
}

}  // namespace convmill::cortex_m
