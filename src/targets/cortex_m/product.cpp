#include "targets/cortex_m/product.h"

#include "schedule/schedule.h"
#include "targets/cortex_m/kernels/dsp_dot.h"
#include "targets/cortex_m/kernels/helium_dot.h"
#include "targets/cortex_m/kernels/thumb_dot.h"
#include "targets/cortex_m/scaler.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Calls of micro-kernels on (first window, pixels, group, first result, elements between the results' rows).
using Calls = std::function<Block(const Ref&, int64_t, const Expr&, const Ref&, int64_t)>;
using Weight = std::function<int64_t(int64_t, int64_t)>;

/// Covers the pixels and one group's filters with whole tiles, and then with what is left of each. `dot` is the whole
/// tile, and `table_of` gets each kind with its first filter.
template <class Dot>
Calls in_tiles(KernelBuilder& builder, const std::string& name, DType table_type, const ConvShape& shape,
               int64_t filters, const Dot& dot,
               const std::function<std::vector<int64_t>(const Dot&, int64_t)>& table_of) {
  std::vector<Dot> kinds{dot, dot};
  kinds[0].tiles = filters / dot.channels;
  kinds[1].tiles = filters % dot.channels > 0 ? 1 : 0;
  kinds[1].channels = filters % dot.channels;
  std::erase_if(kinds, [](const Dot& kind) { return kind.tiles == 0; });
  std::vector<int64_t> starts;
  const Rows table = constant_rows(builder, name, table_type, shape.op.groups, [&](int64_t group) {
    std::vector<int64_t> row;
    starts.clear();
    int64_t first = group * shape.out_channels;
    for (const Dot& kind : kinds) {
      starts.push_back(std::ssize(row));
      const std::vector<int64_t> more = table_of(kind, std::exchange(first, first + kind.tiles * kind.channels));
      row.insert(row.end(), more.begin(), more.end());
    }
    return row;
  });
  return [=](const Ref& x, int64_t pixels, const Expr& group, const Ref& out, int64_t out_pitch) {
    Block calls;
    for (int64_t p = 0; p < pixels;) {
      const int64_t tile = std::min(dot.pixels, pixels - p), count = (pixels - p) / tile;
      for (size_t k = 0; k < kinds.size(); ++k) {
        Dot piece = kinds[k];
        piece.pixels = tile;
        piece.out_pitch = out_pitch;
        piece.most = count;
        calls.emplace_back(
            call(piece.kernel(), {advanced(x, p * dot.pitch), table.at(group, starts[k]),
                                  advanced(out, p * out_pitch + (k > 0 ? filters - piece.channels : 0)), Expr{count}}));
      }
      p += tile * count;
    }
    return calls;
  };
}

/// Weights of the filters from `first`. Those past the end of its group are zeros.
Weight weights_from(const Windows& windows, const ConvShape& shape, int64_t first) {
  return [&, first](int64_t k, int64_t at) {
    return first % shape.out_channels + k < shape.out_channels ? windows.weight(first + k, at) : 0;
  };
}

bool can_pair(const QuantizedConv& conv) {
  return size_of(conv.data.dtype) == 1 && Interval{-127, 127}.contains(conv.weight_range);
}

/// 2 pixels by 4 channels take 15 cycles for 16 products. Unpaired weights need more registers, which leaves 3 by 2.
DspDot dsp_tile(const Machine& machine, const Engine& engine, const Windows& windows, bool is_paired,
                const DspFinish& finish) {
  const int64_t pixels = windows.is_single ? 1 : is_paired ? 2 : 3;
  const Packing packing = is_paired ? Packing::paired : engine.offset ? Packing::bytes : Packing::halves;
  return {pixels,
          (is_paired ? 8 : 6) / pixels,
          0,
          windows.depth,
          windows.pitch,
          0,
          packing,
          engine.offset.value_or(0),
          finish,
          0,
          machine.loop_bytes};
}

Calls dsp_calls(KernelBuilder& builder, const std::string& name, const ConvShape& shape, const Windows& windows,
                const DspDot& dot, const FinishPlan& plan) {
  return in_tiles<DspDot>(
      builder, name, DType::int32, shape, shape.out_channels, dot, [&](const DspDot& kind, int64_t first) {
        return kind.table(weights_from(windows, shape, first), std::span{plan.channels}.subspan(first));
      });
}

/// Calls that leave bare sums, with their tile's pixels and what they add to each value of a window.
struct SumCalls {
  Calls calls;
  int64_t tile, lift = 0;
};

SumCalls sum_calls(KernelBuilder& builder, const std::string& name, const Machine& machine, const Engine& engine,
                   const QuantizedConv& conv, const Windows& windows) {
  const ConvShape& shape = conv.shape;
  const auto table_of = [&](const auto& kind, int64_t first) {
    return kind.table(weights_from(windows, shape, first));
  };
  if (engine.isa == Isa::dsp) {
    const DspDot dot = dsp_tile(machine, engine, windows, false, {});
    return {dsp_calls(builder, name, shape, windows, dot, FinishPlan::bare(conv.filters())), dot.pixels};
  }
  if (engine.isa == Isa::thumb) {
    const ThumbDot dot{engine.dtype,      1, 8, 0, windows.depth, windows.pitch, 0, engine.offset.value() - 128, 0,
                       machine.loop_bytes};
    return {in_tiles<ThumbDot>(builder, name, DType::uint8, shape, shape.out_channels, dot, table_of), 1};
  }
  // 3 pixels by 2 channels need 5 loads for 6 multiplications, so the loads hide behind those.
  const HeliumDot dot{engine.dtype,
                      windows.is_single ? 1 : 3,
                      windows.is_single ? 4 : 2,
                      0,
                      windows.depth,
                      windows.pitch,
                      0,
                      engine.lanes(windows.depth),
                      engine.offset.value(),
                      0,
                      machine.loop_bytes};
  return {in_tiles<HeliumDot>(builder, name, DType::int8, shape, round_up(shape.out_channels, 2), dot, table_of),
          dot.pixels, dot.lift()};
}

/// Where to cut the windows so that no part's sum can overflow 32 bits, if the whole is to have 64.
std::vector<int64_t> safe_cuts(const QuantizedConv& conv, const Windows& windows) {
  const int64_t largest = std::max(-lowest(conv.data.dtype), highest(conv.data.dtype));
  if (!conv.scaling.is_wide) return {0, windows.depth};
  for (int64_t parts = 1; parts == 1 || windows.depth / parts >= 16; parts += 1 + parts / 4) {
    std::vector<int64_t> cuts;
    for (int64_t part = 0; part < parts; ++part) cuts.push_back(windows.depth * part / parts / 2 * 2);
    cuts.push_back(windows.depth);
    bool fits = true;
    for (int64_t at = 0; at < conv.filters() * parts && fits; ++at) {
      int64_t size = 0;
      for (int64_t c = cuts[at % parts]; c < cuts[at % parts + 1]; ++c) size += std::abs(windows.weight(at / parts, c));
      fits = size * largest <= INT32_MAX;
    }
    if (fits) return cuts;
  }
  throw ScheduleError{"conv", "a few of its products can overflow 32 bits"};
}

}  // namespace

Engine Engine::of(Isa isa, const QuantizedConv& conv) {
  const auto [low, high] = conv.weight_range;
  std::optional<int64_t> offset;
  if (high - low < 256) offset = Interval::of(DType::int8).contains(conv.weight_range) ? 0 : low + 128;
  if (isa == Isa::thumb && !offset) throw ScheduleError{"conv", "its weights span more than 8 bits"};
  if (isa == Isa::dsp || !offset) return {Isa::dsp, DType::int16, offset};
  return {isa, conv.data.dtype, offset};
}

int64_t Engine::padded(int64_t depth) const {
  return isa == Isa::helium ? std::max(depth, lanes(depth)) : round_up(depth, alignment());
}

Product Product::of(KernelBuilder& builder, const Machine& machine, const Engine& engine, const QuantizedConv& conv,
                    const Windows& windows) {
  const int64_t filters = conv.shape.out_channels;
  for (const bool is_paired : {true, false}) {
    if (engine.isa != Isa::dsp || (is_paired && !can_pair(conv))) continue;
    const auto plan = FinishPlan::of(conv.scaling, [&](int64_t k) { return is_paired && k % filters % 2 == 1; });
    if (!plan) continue;
    const DspDot dot = dsp_tile(machine, engine, windows, is_paired, plan->finish);
    return {dot.pixels, 0,
            [filters, calls = dsp_calls(builder, "weights", conv.shape, windows, dot, *plan)](
                const Ref& x, int64_t pixels, const Expr& group, const Rows& out) {
              return calls(x, pixels, group, out.at(0, group * filters), out.pitch());
            }};
  }

  const std::vector<int64_t> cuts = safe_cuts(conv, windows);
  std::vector<SumCalls> parts;
  for (size_t part = 0; part + 1 < cuts.size(); ++part) {
    const Windows cut{cuts[part + 1] - cuts[part], windows.pitch, windows.is_single,
                      [&](int64_t k, int64_t at) { return windows.weight(k, cuts[part] + at); }};
    parts.push_back(sum_calls(builder, fmt::format("weights{}", part), machine, engine, conv, cut));
  }
  const Scaler scaler{builder, machine, conv.scaling_with(parts[0].lift), filters, std::ssize(parts), ""};
  return {parts[0].tile, scaler.bytes(), [=](const Ref& x, int64_t pixels, const Expr& group, const Rows& out) {
            return scaler(
                pixels, group, filters, out.at(0, group * filters), out.pitch(), [&](const Rows& sums, int64_t part) {
                  return parts[part].calls(advanced(x, cuts[part]), pixels, group, sums.at(0, 0), sums.pitch());
                });
          }};
}

}  // namespace convmill::cortex_m
