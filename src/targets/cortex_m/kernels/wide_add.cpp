#include "targets/cortex_m/kernels/wide_add.h"

#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction wide_add_meaning(const WideAdd& add) {
  const Operand shifted = operand(Role::in, "shifted", DType::int16, {add.count});
  const Operand scaled = operand(Role::in, "scaled", DType::int16, {add.count});
  const Operand table = operand(Role::in, "table", DType::int32, {1 + add.finish.words()});
  const Operand out = operand(Role::out, "out", add.finish.dtype, {add.count});
  const Var at{"at"};
  const Expr sum = cast(DType::int32, shifted(at)) * (add.shifted_sign * (1 << WideAdd::shift)) +
                   rescale(cast(DType::int32, scaled(at)) * (2 << WideAdd::shift), add.multiplier) * add.scaled_sign;
  const Expr result = add.finish.meaning(sum, 0, [&](int index) { return table(1 + index); });
  return {.name = "wide_add",
          .mnemonic = add.isa == Isa::helium ? "vqrdmulh" : "smmlar",
          .operands = {shifted, scaled, table, out},
          .meaning = {For{at, add.count, {Store{out.at(at), result}}}}};
}

/// The steps that follow the multiplication need a shift of at least 1, which a half and a zero do not have.
struct WideAddSteps {
  explicit WideAddSteps(const Multiplier& multiplier)
      : lift{WideAdd::shift + (multiplier.exponent == 0 && multiplier.fraction > 0 ? 2 : 1)},
        fraction{std::max<int64_t>(multiplier.fraction, 1 << 30)},
        shift{multiplier.fraction == 0 ? 31 : std::max<int64_t>(multiplier.shift_after(), 1)} {}

  int64_t lift, fraction, shift;
};

}  // namespace

MicroKernel WideAdd::kernel() const {
  const WideAddSteps steps{multiplier};
  const int64_t size = size_of(finish.dtype);
  Assembly a{isa, "r10"};
  for (int64_t k = 0; k < finish.words(); ++k) a.transfer("ldr", fmt::format("r{}", 4 + k), {"r2", 4 + 4 * k});
  const auto steps_of = [&](int64_t each) {
    return Assembly::Steps{{"r0", 2 * each}, {"r1", 2 * each}, {"r3", size * each}};
  };

  const int64_t vectors = isa == Isa::helium ? count / 4 : 0;
  if (vectors > 0) {
    a.set("r7", steps.fraction);
    a.set("r8", -steps.shift);
    a.set("r9", shifted_sign * (1 << shift));
    for (const char* pointer : {"r0", "r1", "r3"}) a.trail(pointer);
  }
  a.unroll(vectors, 4, "lr", steps_of(4), [&](int64_t first, int64_t some) {
    Pipes code{a};
    for (int64_t k = first; k < first + some; ++k) {
      const std::string sum = vector_register(k % 4 * 2), other = vector_register(k % 4 * 2 + 1);
      code.load("vldrh.s32", sum, {"r1", 8 * k});
      code.compute("vshl.i32", {sum, sum, fmt::format("#{}", steps.lift)});
      code.compute("vqrdmulh.s32", {sum, sum, "r7"});
      code.compute("vshr.s32", {other, sum, "#31"});
      code.compute("vadd.i32", {sum, sum, other});
      code.compute("vrshl.s32", {sum, "r8"});
      if (scaled_sign < 0) code.compute("vneg.s32", {sum, sum});
      code.load("vldrh.s32", other, {"r0", 8 * k});
      code.compute("vmla.s32", {sum, other, "r9"});
      code.store("vstrw.32", {sum}, {"r3", 16 * k});
    }
    code.flush();
  });

  a.set("r7", 2 * steps.fraction);
  a.set("r8", int64_t{1} << (steps.shift - 1));
  a.unroll(count - 4 * vectors, 8, "r2", steps_of(1), [&](int64_t first, int64_t some) {
    LoadRuns code{a, registers(10, 13)};
    for (int64_t at = 4 * vectors + first; some > 0; ++at, --some) {
      const std::string sum = code.load("ldrsh", {"r1", 2 * at});
      code.line("lsl {0}, {0}, #{1}", sum, steps.lift);
      code.line("smmlar {0}, {0}, r7, {0}", sum);
      code.line("add {0}, {0}, {0}, asr #31", sum);
      code.line("add {0}, {0}, r8", sum);
      code.line("asr {0}, {0}, #{1}", sum, steps.shift);
      code.line("{0} {1}, {1}, {2}, lsl #{3}",
                scaled_sign < 0    ? "rsb"
                : shifted_sign < 0 ? "sub"
                                   : "add",
                sum, code.load("ldrsh", {"r0", 2 * at}), shift);
      finish.emit(code, sum, false, registers(4, 6));
      code.store(store_of(finish.dtype), sum, {"r3", size * at});
    }
    code.flush();
  });
  return a.finish(wide_add_meaning(*this));
}

}  // namespace convmill::cortex_m
