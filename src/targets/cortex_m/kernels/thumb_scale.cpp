#include "targets/cortex_m/kernels/scale.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// r3 = (r3 * r4 + rounding) >> 31, from four products of halves, since MULS gives only a product's low word.
void write_high_product(Assembly& a, bool rounds) {
  a.line("uxth r5, r3");
  a.line("asrs r3, r3, #16");
  a.line("uxth r6, r4");
  a.line("asrs r4, r4, #16");
  a.line("movs r7, r5");
  a.line("muls r7, r6, r7");
  a.line("lsrs r7, r7, #16");
  a.line("muls r6, r3, r6");
  a.line("muls r5, r4, r5");
  a.line("muls r3, r4, r3");
  a.line("adds r6, r6, r7");
  // The sum of the two middle products may not fit, so the top of one goes straight to the result.
  a.line("uxth r7, r6");
  a.line("asrs r6, r6, #16");
  a.line("adds r3, r3, r6");
  a.line("adds r5, r5, r7");
  if (rounds) a.line("add r5, r8");
  a.line("asrs r5, r5, #15");
  a.line("adds r3, r3, r3");
  a.line("adds r3, r3, r5");
}

}  // namespace

MicroKernel thumb_scale(const Scale& scale) {
  const ScalingForm& scaling = scale.form;
  const int64_t size = size_of(scaling.dtype);
  Assembly a{Isa::thumb, "r4", 2};
  for (const auto& [name, value] : {std::pair<const char*, int64_t>{"r8", 1 << 14},
                                    {"r9", scaling.limits.low - scale.zero_point},
                                    {"r10", scaling.limits.high - scale.zero_point},
                                    {"r11", scale.zero_point}}) {
    a.set("r4", value);
    a.line("mov {}, r4", name);
  }
  const auto write_one = [&](int64_t k) {
    a.move({"r1", 12 * k});
    a.transfer("ldr", "r5", {"r0", 4 * k});
    a.line("ldmia r1!, {{r3, r4}}");
    a.line("adds r3, r3, r5");
    write_high_product(a, !scaling.truncates);
    if (scaling.lowers_negatives) a.line("asrs r4, r3, #31");
    if (scaling.lowers_negatives) a.line("adds r3, r3, r4");
    // The last bit to be shifted out is left in the carry, and adding that rounds.
    a.line("ldmia r1!, {{r4}}");
    a.assume({"r1", 12 * (k + 1)});
    a.line("lsrs r5, r7, #32");  // clears the carry too
    a.line("asrs r3, r4");
    a.line("adcs r3, r5");
    for (const auto& [limit, within] : {std::pair{"r9", "ge"}, {"r10", "le"}}) {
      a.line("cmp r3, {}", limit);
      a.line("b{} 0f", within);
      a.line("mov r3, {}", limit);
      a.line("0:");
    }
    a.line("add r3, r11");
    a.transfer(store_of(scaling.dtype), "r3", {"r2", size * k});
  };
  a.repeat(scale.pixels, Assembly::slot(0), {{"r0", 4 * scale.pitch}, {"r2", size * scale.out_pitch}}, [&] {
    a.unroll(scale.channels, scale.loop_bytes / 250, Assembly::slot(1), {{"r0", 4}, {"r1", 12}, {"r2", size}},
             [&](int64_t k, int64_t count) {
               while (count-- > 0) write_one(k++);
             });
  });

  const auto divider = [](const Expr& word, const Expr&) {
    const Expr bits = cast(DType::int64, min(cast(DType::int32, cast(DType::uint8, word)), 32));
    return apply(Op::shift_right, {integer(DType::int64, int64_t{1} << 32), bits});
  };
  return a.finish(scale.meaning("thumb.scale", [](const Expr& k, int n) { return k * 3 + n; }, divider));
}

}  // namespace convmill::cortex_m
