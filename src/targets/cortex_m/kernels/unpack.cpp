#include "targets/cortex_m/kernels/unpack.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction unpack_meaning(const NibbleTable& form) {
  const Operand table = operand(Role::in, "table", DType::int32, {form.tiles * form.stored_words()});
  const Operand out = operand(Role::out, "out", form.dtype, {form.length});
  const Var once{"once"}, i{"i"};
  const Store element{out.at(i), form.unpacked(i, [&](const Expr& at) { return table(at); })};
  return {.name = "unpack", .operands = {table, out}, .meaning = nest({{once, i}}, {1, form.length}, {element})};
}

/// Adds the bias in r7 to the k-th nibbles of r4 or q0, under the mask in r6 or q2, and stores them.
void write_unpacked(Assembly& a, Isa isa, const NibbleTable& form, int64_t k, bool wraps, const Address& to) {
  if (form.width > 1) {
    if (k > 0) a.line("vshr.u{} q1, q0, #{}", form.field_bits, 4 * k);
    if (k + 1 < form.expansion()) a.line("vand q1, q{:d}, q2", k > 0);
    a.line("vadd.i{} q1, q1, r7", form.lane_bits);
  } else if (isa != Isa::thumb) {
    a.line("and r5, r6, r4{}", k > 0 ? fmt::format(", lsr #{}", 4 * k) : "");
    a.line("uadd{} r5, r5, r7", form.lane_bits);
  } else {
    a.line("{}", k > 0 ? fmt::format("lsrs r5, r4, #{}", 4 * k) : "movs r5, r4");
    a.line("ands r5, r6");
    a.line("adds r5, r7");
    if (wraps) a.line("eors r5, r2");
  }
  a.transfer(form.width > 1 ? "vstrb.8" : "str", form.width > 1 ? "q1" : "r5", to);
}

}  // namespace

MicroKernel unpack_kernel(Isa isa, const NibbleTable& form) {
  Assembly a{isa, "r5", 1};
  const DType lane = form.lane_bits == 8 ? DType::uint8 : DType::int16;
  const int64_t top = 1 << (form.lane_bits - 1), odd_bytes = form.length * size_of(form.dtype) % 4;
  // Without additions by lanes, a carry is kept in its lane by flipping the top bit before and after.
  const bool wraps = isa == Isa::thumb && form.bias >= top;
  if (wraps) a.set("r2", replicated(lane, top));
  a.set("r6", form.mask());
  a.set("r7", replicated(lane, wraps ? form.bias - top : form.bias));
  if (form.width > 1) a.line("vdup.32 q2, r6");
  const auto copy = [&](int64_t from, int64_t to, int64_t words) {
    a.unroll(words, 4, "r3", {{"r0", 4}, {"r1", 4}}, [&](int64_t first, int64_t count) {
      for (int64_t at = first; at < first + count; ++at) {
        a.transfer("ldr", "r4", {"r0", 4 * (from + at)});
        a.transfer("str", "r4", {"r1", 4 * (to + at)});
      }
    });
  };
  const int64_t step = 4 * form.width, parts = form.expansion(), units = form.count / form.width;
  const auto expand = [&](int64_t at, int64_t count) {
    a.transfer(form.width > 1 ? "vldrb.u8" : "ldr", form.width > 1 ? "q0" : "r4", {"r0", 4 * form.before + step * at});
    for (int64_t k = 0; k < count; ++k)
      write_unpacked(a, isa, form, k, wraps, {"r1", 4 * form.before + step * (at * parts + k)});
  };
  const int64_t stored = form.stored_words(), words = form.before + form.count + form.after;
  a.repeat(form.tiles, Assembly::slot(0), {{"r0", 4 * stored}, {"r1", 4 * words}}, [&] {
    copy(0, 0, form.before);
    a.unroll(units / parts, 8 / parts, "r3", {{"r0", step}, {"r1", step * parts}}, [&](int64_t at, int64_t count) {
      while (count-- > 0) expand(at++, parts);
    });
    if (units % parts > 0) expand(units / parts, units % parts);
    copy(stored - form.after, words - form.after, form.after - (odd_bytes > 0 ? 1 : 0));
  });
  for (int64_t at = 0; at < odd_bytes; ++at) {
    a.transfer("ldrb", "r4", {"r0", 4 * stored - 4 + at});
    a.transfer("strb", "r4", {"r1", 4 * words - 4 + at});
  }
  return a.finish(unpack_meaning(form));
}

}  // namespace convmill::cortex_m
