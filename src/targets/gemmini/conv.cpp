#include <algorithm>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/schedule.h"
#include "targets/gemmini/schedules.h"
#include "targets/gemmini/shared_scale.h"

namespace convmill::gemmini {
namespace {

using namespace ir;

/// The largest value of a run's sizes, and of its 8-bit fields.
constexpr int64_t most_size = 32767, most_step = 255;

const Var group{"group"}, n_tile{"n_tile"}, y_tile{"y_tile"}, x_tile{"x_tile"}, k_tile{"k_tile"};

/// The value of an 8-bit type that the array sees as 0.
int32_t origin_of(DType dtype) { return static_cast<int32_t>(lowest(dtype) - INT8_MIN); }

/// Joins as many groups as fill the array's rows.
Job job_of(const Hardware& hardware, const ConvShape& shape) {
  const int64_t groups = shape.op.groups, joined = std::clamp<int64_t>(hardware.dim / shape.in_channels, 1, groups);
  Job job{shape, groups * shape.in_channels, groups * shape.out_channels};
  job.op.groups = ceil_div(groups, joined);
  job.in_channels *= joined;
  job.out_channels *= joined;
  return job;
}

/// The accelerator reads int8 and pads with 0, and each window of a run must hold a real pixel.
bool reads_in_place(const Job& job, const graph::Element& data) {
  const auto is_shallow = [&](const graph::Slide& slide, int64_t taps) {
    return std::max(slide.pad_before, slide.pad_after) < std::min(slide.span(taps), most_step + 2 - job.stride());
  };
  return data.dtype == DType::int8 &&
         (!job.is_padded() || (data.zero_point() == 0 && is_shallow(job.op.rows, job.taps_down_per_run()) &&
                               is_shallow(job.op.columns, job.taps_across)));
}

/// Has the core copy the input, as int8 and with its padding, and makes the job read that.
void copy_input(Schedule& schedule, Job& job) {
  const Var n = ConvLoops{}.n, once{"once"};
  schedule.split(n, once, n, job.batch);
  const Staged padded = schedule.stage("data", once, {.name = "padded", .dtype = DType::int8});
  schedule.guard(padded.loops[1]).guard(padded.loops[2]);
  const Shape shape = schedule.buffer(padded.buffer)->shape;
  job.in_rows = shape[1];
  job.in_columns = shape[2];
  job.in_pitch = shape[3];
  for (graph::Slide* slide : {&job.op.rows, &job.op.columns}) slide->pad_before = slide->pad_after = 0;
}

void require_fields_fit(const Job& job) {
  const int64_t size = std::max({job.in_rows, job.in_columns, job.in_pitch, job.rows, job.columns, job.out_pitch});
  if (size > most_size) throw ScheduleError{"tile", "an axis has {} elements, and the limit is {}", size, most_size};
  if (std::max(job.stride(), job.dilation()) > most_step)
    throw ScheduleError{"tile", "its stride or dilation is over {}", most_step};
}

/// Lowering leaves a bias whose values are all equal as a number, but the accelerator reads it from memory.
Kernel with_bias_in_memory(Kernel kernel, int64_t filters) {
  if (touches(kernel.body, "bias")) return kernel;
  Stmt* start = &kernel.body.front();
  while (!blocks_of(*start).empty()) start = &blocks_of(*start).front()->front();
  Expr& value = std::get<Store>(start->kind).value;
  const std::vector<double> values(filters, static_cast<double>(as_integer(value).value()));
  value = load({kernel.parameters.emplace_back(make_constant("bias", Array::of(DType::int32, {filters}, values))),
                {ConvLoops{}.k}});
  return kernel;
}

/// Where each call stands among the tiles. Pieces take the scratchpad's halves in turn, so that none is loaded over
/// the one that the run before is using.
std::map<std::string, Expr> advice_for(const Job& job, const Tiling& tiling) {
  const Expr pixels =
      (n_tile * ceil_div(job.rows, tiling.rows) + y_tile) * ceil_div(job.columns, tiling.columns) + x_tile;
  const auto id = [&](bool is_kept, const Expr& tile) { return is_kept ? tile * tiling.pieces % 2 + 1 : 0; };
  const Expr steps = group + pixels + k_tile;
  return {{"input_id", id(tiling.keeps_input, group * tiling.pixel_tiles + pixels)},
          {"loads_input", tiling.keeps_input ? is_zero(k_tile) : 1},
          {"weights_id", id(tiling.keeps_weights, group * tiling.filter_tiles + k_tile)},
          {"loads_weights", tiling.keeps_weights ? is_zero(pixels) : 1},
          {"is_first", is_zero(steps)},
          {"is_last", is_zero(job.op.groups + tiling.pixel_tiles + tiling.filter_tiles - 3 - steps)}};
}

/// With no `read_out`, the core finishes each tile from its int32 sums.
Scheduled schedule_tiles(const Hardware& hardware, const graph::Graph& graph, const graph::Layer& layer,
                         const std::optional<ReadOut>& read_out) {
  const ConvShape shape = ConvShape::of(graph, layer.head());
  const graph::Element& data = graph.type(layer.head().inputs[0]);
  Job job = job_of(hardware, shape);
  LowerOptions form{.data_origin = origin_of(data.dtype), .joined_groups = job.in_channels / shape.in_channels};
  if (read_out) form.scaling = std::bind_front(&ReadOut::scaled, *read_out);
  Scheduled result{lower(graph, layer, form)};
  require_sum(result.kernel);
  Schedule s{with_bias_in_memory(std::move(result.kernel), job.out_pitch)};

  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  if (!reads_in_place(job, data)) {
    copy_input(s, job);
    result.remarks.on_host = "a copy of the input, since the accelerator reads only int8 and pads only with 0";
  }
  require_fields_fit(job);
  s.split(k, group, k, job.out_channels)
      .pack("kernel", {group, ry, rx, c, k}, {.name = "weights", .dtype = DType::int8});

  const Tiling tiling = choose_tiling(hardware, job);
  s.split(n, n_tile, n, tiling.batch).split(y, y_tile, y, tiling.rows);
  s.split(x, x_tile, x, tiling.columns).split(k, k_tile, k, tiling.filters);
  s.reorder(tiling.pixels_first ? std::vector{group, n_tile, y_tile, x_tile, k_tile, n, y, x, k}
                                : std::vector{group, k_tile, n_tile, y_tile, x_tile, n, y, x, k});
  if (!read_out) s.defer(n, Var{"image"}).place("sum", arena_memory);
  s.tensorize(n, conv_instruction(hardware, job, tiling, read_out), advice_for(job, tiling));
  result.kernel = s.kernel();
  result.kernel.body = expand_unrolled(std::move(result.kernel.body));
  return result;
}

}  // namespace

Scheduled schedule_conv(const Hardware& hardware, bool requantizes, const graph::Graph& graph,
                        const graph::Layer& layer) {
  const DType dtype = graph.type(layer.head().inputs[0]).dtype;
  if (size_of(dtype) != 1) throw ScheduleError{"conv", "the array multiplies int8, not {}", name_of(dtype)};
  if (!has_constant_weights(graph, layer.head())) throw ScheduleError{"conv", "its weights are not constant"};
  const graph::Element& filter = graph.type(layer.head().inputs[1]);
  if (!fits_int8(filter))
    throw ScheduleError{"conv", "its {} weights, less their zero point {}, do not fit int8", name_of(filter.dtype),
                        filter.zero_point()};
  std::string why_exact = "the accelerator's scaler is not exact";
  try {
    if (requantizes) {
      const SharedScale recast = SharedScale::of(graph, layer);
      Scheduled scaled = schedule_tiles(hardware, recast.graph, recast.layer, recast.read_out);
      scaled.remarks.is_approximate = true;
      scaled.remarks.warning = recast.warning;
      return scaled;
    }
  } catch (const ScheduleError& refusal) {
    why_exact = refusal.message();
  }
  Scheduled exact = schedule_tiles(hardware, graph, layer, {});
  std::optional<std::string>& on_host = exact.remarks.on_host;
  on_host = fmt::format("{}scaling and what follows, since {}", on_host ? *on_host + "; " : "", why_exact);
  return exact;
}

}  // namespace convmill::gemmini
