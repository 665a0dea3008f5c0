#include "targets/cortex_m/kernels/thumb_dot.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction thumb_dot_meaning(const ThumbDot& dot) {
  const Tiling& t = dot.tiling;
  const Operand x = operand(Role::in, "x", dot.dtype, {t.rows(), dot.depth}).strided({t.pitch, 1});
  const Operand table = operand(Role::in, "table", DType::uint8, {t.channel_tiles, dot.depth, t.channels});
  const Operand out = operand(Role::out, "out", DType::int32, {t.rows(), t.filters()}).strided({t.out_pitch, 1});
  const Var p{"p"}, k{"k"}, c{"c"};
  const Expr weight = cast(DType::int32, table(k / t.channels, c, k % t.channels)) + dot.offset;
  const Block sum = summed_in(out.at(p, k), 0, {{c}}, {dot.depth}, cast(DType::int32, x(p, c)) * weight);
  return {.name = "thumb.dot",
          .mnemonic = "muls",
          .operands = {x, table, out},
          .meaning = nest({{p, k}}, out.buffer->shape, sum)};
}

}  // namespace

std::vector<int64_t> ThumbDot::table(const Matrix& weights) const {
  std::vector<int64_t> bytes;
  for (int64_t first = 0; first < tiling.filters(); first += tiling.channels)
    for (int64_t at = 0; at < depth * tiling.channels; ++at)
      bytes.push_back(weights(first + at % tiling.channels, at / tiling.channels) - offset);
  return bytes;
}

MicroKernel ThumbDot::kernel() const {
  // r2 holds an input and r3 a product. r12 has the sum of the inputs.
  Assembly a{Isa::thumb, "r3", 4};
  const std::vector<std::string> sums = registers(4, 11);
  const std::string out_slot = Assembly::slot(3);
  const int64_t channels = tiling.channels, gap = tiling.out_pitch - tiling.filters();
  const int64_t size = size_of(dtype), most_steps = loop_bytes / (6 * channels + 7);
  const auto write_steps = [&](int64_t first, int64_t count) {
    for (int64_t c = first; c < first + count; ++c) {
      const char* join = c == 0 && count == depth ? "mov" : "add";
      a.transfer(size == 1 ? "ldrb" : "ldrh", "r2", {"r0", size * c});
      if (dtype != DType::uint8) a.line("sxt{} r2, r2", size == 1 ? 'b' : 'h');
      a.line("{} r12, r2", join);
      for (int64_t k = 0; k < channels; ++k) {
        a.transfer("ldrb", "r3", {"r1", c * channels + k});
        a.line("muls r3, r2, r3");
        a.line("{} {}, r3", join, sums[k]);
      }
    }
  };
  const auto write_tile = [&] {
    if (depth > most_steps) {
      a.set("r3", 0);
      for (int64_t k = 0; k <= channels; ++k) a.line("mov {}, r3", k < channels ? sums[k] : "r12");
    }
    a.unroll(depth, most_steps, Assembly::slot(2), {{"r0", size}, {"r1", channels}}, write_steps);
    a.set("r3", offset);
    a.line("mov r2, r12");
    a.line("muls r3, r2, r3");
    a.line("ldr r2, {}", out_slot);
    for (int64_t k = 0; k < channels; ++k) {
      if (k >= 4) a.line("mov {}, {}", sums[k - 4], sums[k]);
      a.line("add {}, r3", sums[k % 4]);
      if (k % 4 == 3 || k + 1 == channels) a.line("stmia r2!, {{{}}}", k % 4 == 0 ? "r4" : "r4-" + sums[k % 4]);
    }
    a.line("str r2, {}", out_slot);
  };
  a.line("str r2, {}", out_slot);
  a.line("str r3, {}", Assembly::slot(0));
  a.repeat_counted(Assembly::slot(0), {{"r0", size * tiling.pitch}}, [&] {
    a.repeat(tiling.channel_tiles, Assembly::slot(1), {{"r1", depth * channels}}, write_tile);
    a.add("r2", 4 * gap);
    if (gap != 0) a.line("str r2, {}", out_slot);
  });
  return a.finish(thumb_dot_meaning(*this), tiling.pixel_tiles);
}

}  // namespace convmill::cortex_m
