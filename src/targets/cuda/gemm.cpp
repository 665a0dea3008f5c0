#include "targets/cuda/gemm.h"

#include <algorithm>
#include <numeric>

#include "support/lists.h"
#include "targets/cuda/moves.h"
#include "targets/cuda/schedules.h"
#include "targets/cuda/tf32.h"

namespace convmill::cuda {

using namespace ir;

namespace {

/// Finds the last of the columns that one thread holds, as many as make a run. An axis that has more is split.
std::vector<Var> take_run(Layout& around, Layout& layout, int64_t run) {
  std::vector<Var> taken;
  for (Layout* axes : {&layout, &around}) {
    for (auto k = std::ssize(*axes); run > 1 && k-- > 0;) {
      TileAxis axis = (*axes)[k];
      if (axis.side != TileAxis::column || !axis.workers.empty()) continue;
      if (axis.extent > run) {
        (*axes)[k].extent /= run;
        axis = {.var = {axis.var.name + "_run"}, .side = axis.side, .extent = run};
        axes->insert(axes->begin() + k + 1, axis);
      }
      taken.push_back(axis.var);
      run /= axis.extent;
    }
  }
  return taken;
}

}  // namespace

Gemm::Gemm(const Gpu& gpu, const graph::Graph& graph, const graph::Layer& layer, const Product& product,
           const Tile& tile, Memory staging)
    : gpu{gpu},
      product{product},
      tile{tile},
      depth{product.elements_in(tile.step_bytes)},
      steps{product.steps(tile.step_bytes, tile.uses_tma) / tile.split_k},
      staging_{staging},
      lowered_{lower(graph, layer, {.only_products = true})},
      s{with_tf32_filter(lowered_.kernel, product.shape.op.filter_layout)} {
  const ConvLoops conv;
  require_sum(lowered_.kernel);
  s.prove_parallel({conv.n, conv.y, conv.x, k})
      .fuse(conv.n, conv.y, m)
      .fuse(m, conv.x, m)
      .split(k, g, k, product.columns())
      .fuse(conv.ry, conv.rx, conv.ry);
  if (tile.uses_tma)
    s.split(c, step, c, depth, Tail::overrun).fuse(conv.ry, step, step);
  else
    s.fuse(conv.ry, c, c).split(c, step, c, depth, Tail::overrun);
  std::vector<Var> outer{mo, g, ko};
  if (tile.split_k > 1) s.split(step, part, step, steps);
  if (tile.split_k > 1 && !tile.reduces_in_cluster) {
    s.split_sum(m, part, "partial");
    outer.insert(outer.begin(), part);
  }
  s.split(m, mo, m, tile.all_rows(), Tail::overrun, "data").split(k, ko, k, tile.all_columns(), Tail::overrun);
  s.reorder(concatenated<Var>({outer, {m, k}}));
  for (const Var& loop : outer) s.bind(loop, blocks);
  if (tile.reduces_in_cluster) {
    partial_ = s.split_sum(m, part, "partial");
    s.place(partial_.buffer, shared_memory()).bind(part, cluster_columns);
  }
  s.defer(m, em).rename({k, em}, ek).reorder({step, m, k, c});
  a = s.gather("data", step, {{m}, {c}}, {"a", staging});
}

void Gemm::arrange(Layout around, Layout layout, int64_t run) {
  const std::vector<Var> in_run = take_run(around, layout, run);
  around_ = around;
  fragment = layout;
  const Layout all = concatenated<TileAxis>({around, layout});
  Layout of_run;
  for (const TileAxis& axis : all) {
    const bool is_warps_row =
        axis.side == TileAxis::row && axis.workers.empty() && std::ranges::count(layout, axis.var, &TileAxis::var) > 0;
    (spans_cluster(axis.workers)                ? of_cluster
     : std::ranges::count(in_run, axis.var) > 0 ? of_run
     : axis.workers == lanes || is_warps_row    ? of_box
                                                : of_block)
        .push_back(axis);
  }
  of_box.insert(of_box.end(), of_run.begin(), of_run.end());

  const Layout by_channel = concatenated<TileAxis>({of_cluster, of_block, of_box});
  std::vector<AxisPart> axes;
  for (const TileAxis& axis : all) {
    const Layout faster{std::ranges::find(by_channel, axis.var, &TileAxis::var) + 1, by_channel.end()};
    axes.push_back({static_cast<size_t>(axis.side), extent_of(faster, axis.side), axis.extent});
  }
  split_into(s, m, side_of(by_channel, TileAxis::row));
  split_into(s, k, side_of(by_channel, TileAxis::column));
  s.lay_out("sum", axes).split(c, kk, c, product.instruction_depth);
  std::vector<Var> loops = concatenated<Var>({vars_of(all), {c}});
  loops.insert(
      loops.begin() + std::ranges::count_if(around, [](const TileAxis& axis) { return !axis.workers.empty(); }), kk);
  s.reorder(loops);

  const std::vector<Var> columns = vars_of(side_of(all, TileAxis::column));
  s.pack("kernel",
         concatenated<Var>(
             {tile.split_k > 1 ? std::vector{part, g, ko, step} : std::vector{g, ko, step}, columns, {kk, c}}),
         {"weights", arena_memory, product.weights});
  b = s.gather("weights", step, {columns, {kk, c}}, {"b", staging_});
  for (const TileAxis& axis : around) axis.workers.empty() ? s.unroll({axis.var}) : s.bind(axis.var, axis.workers);
}

std::vector<Var> Gemm::repeats(TileAxis::Side side) const {
  Layout axes = side_of(around_, side);
  std::erase_if(axes, [](const TileAxis& axis) { return !axis.workers.empty(); });
  return vars_of(axes);
}

void Gemm::tensorize(Instruction product_instruction, Instruction clear) {
  const Var& first = fragment.front().var;
  s.tensorize({first, step}, std::make_shared<const Instruction>(std::move(product_instruction)));
  s.tensorize(first, std::make_shared<const Instruction>(std::move(clear))).unroll({kk});
}

void Gemm::share_copy(const std::vector<Var>& loops) {
  const Var element{loops.back().name + "_element"};
  s.split(loops.back(), loops.back(), element, product.elements_in(widest_move));
  for (const Var& loop : loops) s.bind(loop, threads);
  s.widen(element);
}

/// A swizzle keeps no more than one move together, and narrower stores to shared memory would conflict. Where
/// registers are scarcer it counts for more that a quantised layer reads four tables for each element.
void Gemm::store_run(const Var& run, int64_t length) {
  const Var element{"v"};
  const int64_t most = tile.uses_tma || gpu.runs_epilogue ? 16 : 8;
  const int64_t piece = std::min({length, most, widest_move / size_of(result_type())});
  s.split(run, run, element, tile.reduces_in_cluster ? piece : std::gcd(piece, product.columns()))
      .unroll({run})
      .widen(element);
}

Buffer Gemm::residual() const {
  for (const auto& [name, value] : lowered_.values)
    if (value == product.residual && name.starts_with("in")) return s.buffer(name);
  throw InternalError{"{} has no residual", lowered_.kernel.name};
}

Expr Gemm::whole_step() const { return tile.split_k > 1 ? part * steps + step : Expr{step}; }

int64_t Gemm::reduced_run() const {
  const int64_t most = gpu.runs_epilogue ? 16 : 8;
  return std::gcd(std::min(most, widest_move / size_of(product.out)), product.columns());
}

void Gemm::reduce_in_cluster() {
  const std::vector<Var>& adder = partial_.loops;
  const Var &from = adder[0], &row = adder[1], &column = adder[2], share{"share"}, element{"added"};
  const int64_t rows = tile.rows / tile.split_k;
  s.lay_out(partial_.buffer, {{1, rows, tile.split_k}, {0, 1, tile.split_k}, {1, 1, rows}, {2, 1, tile.columns}});
  s.tensorize({WideLoops{}.write, part}, send_to_block(product.sum), {{"block", 0}, {"barrier", 0}});
  s.split(row, share, row, rows).split(column, column, element, reduced_run()).reorder({from, element});
  s.bind(share, cluster_columns).bind(row, threads).bind(column, threads).unroll({from}).widen(element);
}

Scheduled Gemm::finish(KernelPlan plan) {
  if (tile.reduces_in_cluster) {
    reduce_in_cluster();
    plan.rings[partial_.buffer] = {.writer = Engine::st_async, .reader = Engine::threads, .span = Ring::Span::cluster};
    plan.launch.is_persistent = false;
  }
  tensorize_moves(s, tile.stages > 1);
  lowered_.kernel = s.kernel();
  return launched(gpu, std::move(lowered_), plan);
}

void split_off(Schedule& schedule, const Var& loop, const Layout& axes, int64_t rest) {
  rest *= element_count(extents_of(axes));
  for (const TileAxis& axis : axes) schedule.split(loop, axis.var, loop, rest /= axis.extent, Tail::refuse);
}

void split_into(Schedule& schedule, const Var& loop, Layout axes) {
  const TileAxis last = axes.back();
  axes.pop_back();
  split_off(schedule, loop, axes, last.extent);
  schedule.rename(loop, last.var);
}

}  // namespace convmill::cuda
