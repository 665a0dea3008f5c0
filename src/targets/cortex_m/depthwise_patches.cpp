#include "schedule/schedule.h"
#include "targets/cortex_m/kernels/helium_depthwise.h"
#include "targets/cortex_m/kernels/helium_interleave.h"
#include "targets/cortex_m/results.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {

using namespace ir;

Lowered schedule_patches(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  KernelBuilder builder{graph, layer};
  const QuantizedConv conv{graph, layer};
  const ConvShape& shape = conv.shape;
  const graph::Slide &down = shape.op.rows, &across = shape.op.columns;
  const int64_t channels = shape.op.groups;
  const auto filter = [&](int64_t columns, int64_t out_pitch) {
    return HeliumDepthwise{columns,         shape.taps_down, shape.taps_across,  across.stride,
                           across.dilation, channels,        shape.out_channels, out_pitch};
  };
  const HeliumDepthwise any = filter(1, 0);
  if (conv.data.dtype != DType::int8 || !Interval::of(DType::int8).contains(conv.weight_range))
    throw ScheduleError{"patches", "it does not multiply int8"};
  if (any.most_columns(machine.loop_bytes) < 3) throw ScheduleError{"patches", "its window is too large"};

  const Buffer data = builder.data(Shape{shape.batch * shape.in_rows, shape.in_columns, channels});
  const Rows table = constant_rows(builder, "weights", DType::int8, 1, [&](int64_t) {
    return any.table([&](int64_t k, int64_t ry, int64_t rx) { return conv.weight(k, ry, rx, 0); });
  });
  const Results results{builder, machine.isa, conv};
  const Scaler scaler{builder, machine.isa, conv.scaling, conv.filters(), 1, ""};
  const int64_t piece = largest_piece(shape.columns, 3, machine.scratch_bytes, [&](int64_t columns) {
    const int64_t staged = 4 * any.patches_down() * filter(columns, 0).in_columns() * channels;
    return columns > any.most_columns(machine.loop_bytes) ? INT64_MAX
                                                          : staged + scaler.bytes() * columns + results.bytes(columns);
  });

  const auto rows_under = [&](int64_t y, int64_t) {
    std::vector<Strip> patches;
    for (int64_t ry = 0; ry < shape.taps_down; ry += 4) {
      const int64_t taps = std::min<int64_t>(shape.taps_down - ry, 4);
      patches.push_back(
          strip_of(y * down.stride + ry * down.dilation - down.pad_before, down.dilation, taps, shape.in_rows));
      patches.back().after += 4 - taps;
    }
    return patches;
  };
  const auto columns_under = [&](int64_t x, int64_t columns) {
    return strip_of(x * across.stride - across.pad_before, 1, filter(columns, 0).in_columns(), shape.in_columns);
  };
  const Var n{"n"};
  const auto write_row = [&](const Expr& y, int64_t first_row, int64_t) {
    return in_pieces(
        Var{"piece"}, shape.columns, piece, columns_under, [&](const Expr& x, int64_t first, int64_t columns) {
          const Strip strip = columns_under(first, columns);
          const auto write_sums = [&](const Rows& sums, int64_t) {
            return with_scratch(
                "patches", DType::int8, {any.patches_down(), strip.columns(), channels, 4}, [&](const Buffer& staged) {
                  Block body;
                  for (const Strip& rows : rows_under(first_row, 1)) {
                    const int64_t patch = std::ssize(body);
                    Ref source{data,
                               {n * shape.in_rows + position(down, y, 4 * patch + rows.before),
                                position(across, x, 0) + strip.before, 0}};
                    if (rows.count * strip.count == 0) source.indices = {0, 0, 0};
                    const HeliumInterleave interleave{
                        rows, strip, channels, down.dilation * shape.in_columns * channels, conv.data.zero_point()};
                    body.emplace_back(call(interleave.kernel(), {source, Ref{staged, {patch, 0, 0, 0}}}));
                  }
                  body.emplace_back(call(filter(columns, sums.pitch()).kernel(),
                                         {Ref{staged, {0, 0, 0, 0}}, table.at(0, 0), sums.at(0, 0)}));
                  return body;
                });
          };
          return results((n * shape.rows + y) * shape.columns + x, columns, [&](const Rows& out) {
            return scaler(columns, 0, conv.filters(), out.at(0, 0), out.pitch(), write_sums);
          });
        });
  };
  return finish_kernel(builder, {For{n, shape.batch, in_pieces(Var{"y"}, shape.rows, 1, rows_under, write_row)}});
}

}  // namespace convmill::cortex_m
