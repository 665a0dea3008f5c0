#include "targets/cuda/epilogue.h"

#include <numeric>

#include "emit/c_expr.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "lower/builder.h"
#include "targets/cuda/launches.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {

using namespace ir;

namespace {

constexpr const char* epilogue_name = "epilogue";

/// Calls the epilogue on the elements of `out` from `first` on, which have this value for each `lane`.
Stmt showing(const Buffer& out, const Expr& first, const Var& lane, int64_t length, const Expr& value) {
  const DType shown = is_float(out->dtype) ? DType::float32 : out->dtype;
  const Buffer values = make_buffer("shown", shown, {length}, stack_memory);
  // The user's code may overwrite what assembly has stored, so the compiler must keep the two in order.
  const Instruction visit{
      .name = epilogue_name,
      .operands = {number("pixel"), number("channel"), operand(Role::in, "values", shown, {length})},
      .text = fmt::format("asm volatile(\"\" ::: \"memory\");\nepilogue($pixel, $channel, *(const {} (*)[{}])$values);",
                          c_type(shown), length)};
  const int64_t channels = out->shape.back();
  return Alloc{values,
               {For{lane, length, {Store{{values, {lane}}, cast(shown, value)}}, {.unrolled = true}},
                call_of(visit, {first / channels, first % channels, View{{values, {0}}, {1}}})}};
}

Block with_calls(Block block, const Scope& scope) {
  Block result;
  for (Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    for (Block* inner : blocks_of(stmt))
      *inner = with_calls(std::move(*inner), loop != nullptr ? scope.inside(*loop) : scope);
    result.push_back(stmt);
    if (!blocks_of(stmt).empty() || !written_buffers({stmt}).contains("out")) continue;
    if (const auto* store = stmt.as<Store>()) {
      const Ref kept = scalar("kept", store->value.dtype());
      result.back() = Alloc{kept.buffer,
                            {Store{kept, store->value}, Store{store->target, load(kept)},
                             showing(store->target.buffer, flat_offset(store->target, scope).to_expr(scope),
                                     {"shown_lane"}, 1, load(kept))}};
      continue;
    }
    // A move stores a whole run, which may be longer than the epilogue's.
    const Call& move = *stmt.as<Call>();
    const Ref& start = std::get<View>(move.arguments.at(0)).first;
    const Block meaning = meaning_of(move, scope);
    const For& run = *meaning.at(0).as<For>();
    const int64_t count = as_integer(run.extent).value(),
                  length = std::min(count, widest_move / size_of(start.buffer->dtype));
    for (int64_t at = 0; at < count; at += length)
      result.push_back(showing(start.buffer, flat_offset(start, scope).to_expr(scope) + at, run.var, length,
                               substitute(run.body.at(0).as<Store>()->value, run.var, run.var + at)));
  }
  return result;
}

/// A kernel that only reads the result and makes the calls.
Launch epilogue_launch(const graph::TensorType& result) {
  const int64_t length = shown_run(result), channels = result.shape.back();
  const Buffer out = make_buffer("out", result.dtype, {element_count(result.shape) / channels, channels});
  const Var pixel{"pixel"}, run{"run"}, lane{"v"};
  Stmt each = showing(out, pixel * channels + run * length, lane, length, load({out, {pixel, run * length + lane}}));
  Schedule s{
      {.parameters = {out}, .body = nest({{pixel, run}}, {out->shape[0], channels / length}, {std::move(each)})}};
  tensorize_moves(s.bind(pixel, grid).bind(run, grid).widen(lane));
  return launched({}, {s.kernel()}).launches.front();
}

}  // namespace

int64_t shown_run(const graph::TensorType& result) {
  return std::gcd(result.shape.back(), widest_move / size_of(result.dtype));
}

Block calling_epilogue(Block block) { return with_calls(std::move(block), {}); }

Epilogue make_epilogue(const Scheduled& fused, const graph::TensorType& result) {
  Epilogue epilogue{.fused = fused.launches.back(), .apart = epilogue_launch(result)};
  visit_stmts(epilogue.fused.kernel.body, [&](const Stmt& stmt) {
    if (const auto* call = stmt.as<Call>(); call != nullptr && call->instruction->name == epilogue_name)
      epilogue.has_whole_runs &= call->instruction->operands.back().buffer->shape[0] == shown_run(result);
  });
  return epilogue;
}

}  // namespace convmill::cuda
