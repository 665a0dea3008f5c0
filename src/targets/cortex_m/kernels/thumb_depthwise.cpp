#include "targets/cortex_m/kernels/thumb_depthwise.h"

namespace convmill::cortex_m {

using namespace ir;

MicroKernel ThumbDepthwise::kernel() const {
  using Entry = PlaneFilter::Arithmetic::Entry;
  const PlaneFilter& f = filter;
  const PlaneFilter::Arithmetic arithmetic{
      .table_type = DType::int16,
      .table_length = f.taps_down * f.taps_across,
      .weight = [&](const Entry& entry, const Expr&, const Expr& ry,
                    const Expr& rx) { return cast(DType::int32, entry(ry * f.taps_across + rx)); },
      .word = [](const Entry&, int) { return Expr{0}; }};
  const bool is_signed = f.dtype == DType::int16;
  const int64_t size = size_of(f.dtype);
  Assembly a{Isa::thumb, "r4", 6};
  const std::vector<std::string> sums = registers(5, 10);
  const int64_t tap_code = 4 + PlaneFilter::tile * (is_signed ? 8 : 6), most_taps = f.loop_bytes / tap_code;
  const bool is_looped = arithmetic.table_length > most_taps;
  const auto write_tile = [&](int64_t x, int64_t out, int64_t width) {
    const auto write_taps = [&](int64_t ry, int64_t first, int64_t count) {
      for (int64_t rx = first; rx < first + count; ++rx) {
        a.transfer("ldrh", "r3", {"r1", 2 * (ry * f.taps_across + rx)});
        a.line("sxth r3, r3");
        for (int64_t j = 0; j < width; ++j) {
          a.transfer(is_signed ? "ldrh" : "ldrb", "r4",
                     {"r0", x + ry * f.row_bytes() + size * (j * f.stride_across + rx)});
          if (is_signed) a.line("sxth r4, r4");
          a.line("muls r4, r3, r4");
          a.line("{} {}, r4", !is_looped && ry + rx == 0 ? "mov" : "add", sums[j]);
        }
      }
    };
    for (int64_t ry = 0; ry < f.taps_down && !is_looped; ++ry) write_taps(ry, 0, f.taps_across);
    if (is_looped) {
      a.set("r4", 0);
      for (int64_t j = 0; j < width; ++j) a.line("mov {}, r4", sums[j]);
      a.repeat(f.taps_down, Assembly::slot(4), {{"r0", f.row_bytes()}, {"r1", 2 * f.taps_across}}, [&] {
        a.unroll(f.taps_across, most_taps, Assembly::slot(5), {{"r0", size}, {"r1", 2}},
                 std::bind_front(write_taps, 0));
      });
    }
    for (int64_t j = 0; j < width; ++j) {
      if (j >= 3) a.line("mov r3, {}", sums[j]);
      a.transfer("str", j >= 3 ? "r3" : sums[j], {"r2", out + 4 * f.out_pitch * j});
    }
  };
  f.write_loops(a, arithmetic, is_looped ? f.loop_bytes : arithmetic.table_length * tap_code, write_tile);
  return a.finish(f.meaning("thumb.depthwise", "muls", arithmetic), f.channels);
}

}  // namespace convmill::cortex_m
