#include "targets/cuda/epilogue.h"

#include <numeric>

#include "targets/cuda/launches.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {

using namespace ir;

Launch epilogue_launch(const graph::TensorType& result) {
  const int64_t channels = result.shape.back(), length = std::gcd(channels, widest_move / size_of(result.dtype));
  const int64_t runs = element_count(result.shape) / length;
  const DType shown = is_float(result.dtype) ? DType::float32 : result.dtype;
  const Buffer out = make_buffer("out", result.dtype, {runs, length}),
               values = make_buffer("values", shown, {length}, stack_memory);
  const Instruction visit{
      .name = "epilogue",
      .operands = {number("pixel"), number("channel"), operand(Role::in, "values", shown, {length})},
      .text = "epilogue($pixel, $channel, values);"};
  const Var run{"run"}, lane{"v"};
  const Block body{
      For{lane, length, {Store{{values, {lane}}, cast(shown, load({out, {run, lane}}))}}},
      call_of(visit, {run / (channels / length), run % (channels / length) * length, View{{values, {0}}, {1}}})};
  Schedule s{{.parameters = {out}, .body = {For{run, runs, {Alloc{values, body}}}}}};
  tensorize_moves(s.bind(run, grid).widen(lane));
  return launched({}, {s.kernel()}).launches.front();
}

}  // namespace convmill::cuda
