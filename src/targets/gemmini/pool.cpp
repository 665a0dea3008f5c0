#include <algorithm>

#include "ir/simplify.h"
#include "schedule/schedule.h"
#include "targets/gemmini/instructions.h"
#include "targets/gemmini/schedules.h"

namespace convmill::gemmini {

using namespace ir;

Scheduled schedule_max_pool(const Hardware& hardware, const graph::Graph& graph, const graph::Layer& layer) {
  constexpr int64_t most_step = 3, most_side = 255;
  const auto& op = std::get<graph::Pool2d>(layer.head().op);
  const graph::TensorType& data = graph.type(layer.head().inputs[0]);
  const Shape& result = graph.type(layer.output()).shape;
  const int64_t size = op.height, stride = op.rows.stride;
  if (data.dtype != DType::int8) throw ScheduleError{"pool", "the scratchpad holds int8, not {}", name_of(data.dtype)};
  if (op.width != size || op.columns.stride != stride || std::max(size, stride) > most_step ||
      op.rows.dilation * op.columns.dilation != 1)
    throw ScheduleError{"pool", "the accelerator takes dense squares, with a size and stride of at most {}", most_step};
  const int64_t width = (result[2] - 1) * stride + size, height = std::min(hardware.scratchpad_rows / width, most_side);
  const int64_t rows_per_store = hardware.most_store_requests() / (result[2] * size * size);
  if (width > most_side || height < size || rows_per_store == 0)
    throw ScheduleError{"pool", "a row of {} pixels is too long", width};
  const int64_t rows = std::min({(height - size) / stride + 1, rows_per_store, result[1]});

  const std::vector<Var> i = numbered("i", 4);
  const Var y_tile{"y_tile"}, c_tile{"c_tile"};
  Scheduled scheduled{lower(graph, layer)};
  scheduled.kernel = Schedule{std::move(scheduled.kernel)}
                         .split(i[1], y_tile, i[1], rows)
                         .split(i[3], c_tile, i[3], hardware.dim)
                         .reorder({y_tile, c_tile, i[1], i[2], i[3]})
                         .tensorize(i[1], pool_instruction(hardware, op, data.shape, result, rows),
                                    {{"is_first", is_zero(i[0] + y_tile + c_tile)}})
                         .kernel();
  scheduled.kernel.body = expand_unrolled(std::move(scheduled.kernel.body));
  return scheduled;
}

}  // namespace convmill::gemmini
