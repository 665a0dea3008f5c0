#include "lower/reduce.h"
#include "schedule/schedule.h"
#include "targets/cortex_m/kernels/fold.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

bool has_narrow_data(const graph::Graph& graph, const graph::Layer& layer) {
  const DType dtype = graph.type(layer.head().inputs[0]).dtype;
  return dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::int16;
}

/// Sums in scratch, and then plain loops that store what `finish` makes of each, given its window.
Block fold_and_finish(const Fold& fold, const Ref& first, const Rows& out,
                      const std::function<Expr(const Expr&, const Var&)>& finish) {
  return with_scratch("sums", DType::int32, {fold.shape[0], fold.shape[3]}, [&](const Buffer& sums) {
    const Var j{"j"}, c{"c"};
    Block body = nest({{j, c}}, sums->shape, {Store{out.at(j, c), finish(load({sums, {j, c}}), j)}});
    body.insert(body.begin(), call(fold.kernel(), {first, Ref{sums, {0, 0}}}));
    return body;
  });
}

}  // namespace

bool is_integer_pool(const graph::Graph& graph, const graph::Layer& layer) {
  return std::holds_alternative<graph::Pool2d>(layer.head().op) && has_narrow_data(graph, layer);
}

/// Windows are cut to the image, so each run of those with the same borders is one call.
Lowered schedule_pool(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  KernelBuilder builder{graph, layer};
  const auto& op = std::get<graph::Pool2d>(layer.head().op);
  const Shape &in = builder.input_type(0).shape, &shape = builder.result_type().shape;
  const DType dtype = builder.input_type(0).dtype;
  const int64_t channels = in[3];
  const bool is_max = op.kind == graph::Pool2d::Kind::max;
  const Buffer data = builder.data(),
               out = builder.parameter(layer.output(), "out", Shape{element_count(shape) / channels, channels});
  const auto cut = [](const graph::Slide& slide, int64_t taps, int64_t extent, int64_t output) {
    const Strip strip = strip_of(output * slide.stride - slide.pad_before, slide.dilation, taps, extent);
    if (strip.count == 0) throw ScheduleError{"pool", "a window is all padding"};
    return strip;
  };
  const auto rows_under = [&](int64_t y, int64_t) { return cut(op.rows, op.height, in[1], y); };
  const Var n{"n"};
  const auto write_row = [&](const Expr& y, int64_t first_row, int64_t) {
    const Strip down = rows_under(first_row, 1);
    Block row;
    for (int64_t start = 0, end = 0; start < shape[2]; start = end) {
      const Strip across = cut(op.columns, op.width, in[2], start);
      while (end < shape[2] && cut(op.columns, op.width, in[2], end) == across) ++end;
      const int64_t piece = largest_piece(end - start, 1, machine.scratch_bytes,
                                          [&](int64_t count) { return is_max ? 0 : 4 * count * channels; });
      append(row, in_pieces(Var{"piece"}, end - start, piece, [&](const Expr& offset, int64_t count) -> Block {
               const Expr x = offset + start;
               const Fold fold{machine.isa,
                               dtype,
                               is_max,
                               {count, down.count, across.count, channels},
                               {op.columns.stride * channels, op.rows.dilation * in[2] * channels,
                                op.columns.dilation * channels, 1}};
               const Ref first{data, {n, position(op.rows, y, down.before), position(op.columns, x, across.before), 0}};
               const Rows results{out, (n * shape[1] + y) * shape[2] + x};
               if (is_max) return {call(fold.kernel(), {first, results.at(0, 0)})};
               return fold_and_finish(fold, first, results, [&](const Expr& sum, const Var& j) {
                 return pool_average(builder, op, sum, y, x + j);
               });
             }));
    }
    return row;
  };
  return finish_kernel(builder, {For{n, shape[0], in_pieces(Var{"y"}, shape[1], 1, rows_under, write_row)}});
}

bool is_integer_mean(const graph::Graph& graph, const graph::Layer& layer) {
  const auto* op = std::get_if<graph::Mean>(&layer.head().op);
  return op != nullptr && !op->axes.empty() && op->axes.back() - op->axes.front() + 1 == std::ssize(op->axes) &&
         has_narrow_data(graph, layer);
}

/// The axes are neighbours, so they are one row of taps.
Lowered schedule_mean(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  KernelBuilder builder{graph, layer};
  const graph::TensorType& type = builder.input_type(0);
  const int64_t results = element_count(builder.result_type().shape), taps = element_count(type.shape) / results;
  const int64_t channels = strides_of(type.shape)[std::get<graph::Mean>(layer.head().op).axes.back()];
  const Buffer data = builder.data(Shape{results / channels, taps, channels});
  const Buffer out = builder.parameter(layer.output(), "out", Shape{results / channels, channels});
  if (channels > machine.scratch_bytes) throw ScheduleError{"mean", "its sums would take too much scratch"};
  const Fold fold{machine.isa, type.dtype, false, {1, 1, taps, channels}, {0, 0, channels, 1}};
  const Var n{"n"};
  const auto finish = [&](const Expr& sum, const Var&) {
    return mean_of_sum(builder, sum - taps * type.zero_point(), taps);
  };
  return finish_kernel(builder,
                       {For{n, results / channels, fold_and_finish(fold, {data, {n, 0, 0}}, {out, n}, finish)}});
}

}  // namespace convmill::cortex_m
