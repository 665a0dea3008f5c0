#include "targets/cortex_m/kernels/helium_sigmoid.h"

#include <initializer_list>
#include <string_view>

#include "lower/sigmoid.h"

namespace convmill::cortex_m {
namespace {

/// The steps of `sigmoid_loops`, from q0 to q2. q1 holds |x| - 1, and q3 one in Q13.
void write_sigmoid(Assembly& a, const graph::Sigmoid& op) {
  const int bits = fraction_bits(op);
  const auto with = [&](std::string_view instruction, int64_t number) {
    a.set("r2", number & 0xffff);
    a.line("{}, r2", instruction);
  };
  const auto steps = [&](std::initializer_list<std::string_view> lines) {
    for (const std::string_view line : lines) a.line("{}", line);
  };
  a.line("vabs.s16 q1, q0");
  with("vqsub.u16 q1, q1", 1);
  a.line("vshl.i16 q4, q1, #{}", 18 - bits);
  steps({"vshr.u16 q4, q4, #3", "vneg.s16 q4, q4"});
  with("vadd.i16 q4, q4", (1 << 12) - (1 << (15 - bits)));
  steps({"vqrdmulh.s16 q5, q4, q4", "vqrdmulh.s16 q2, q5, q5", "vrshr.s16 q2, q2, #2", "vqrdmulh.s16 q6, q5, q4",
         "vadd.i16 q2, q2, q6"});
  with("vqrdmulh.s16 q2, q2", q15::third);
  steps({"vrhadd.s16 q2, q2, q5", "vadd.i16 q2, q2, q4"});
  with("vqrdmulh.s16 q2, q2", q15::exp_of_minus_eighth);
  with("vqadd.s16 q2, q2", q15::exp_of_minus_eighth);
  for (int bit = 0; bit <= 16 - bits; ++bit) {
    a.set("r2", bit < std::ssize(q15::factors) ? q15::factors.at(bit) : 0);
    a.line("vshl.i16 q4, q1, #{}", 17 - bits - bit);
    steps({"vpt.s16 lt, q4, zr", "vqrdmulht.s16 q2, q2, r2"});
  }
  a.line("vshr.s16 q1, q2, #1");
  with("vadd.i16 q1, q1", 1 << 14);
  with("vqrdmulh.s16 q2, q1", q15::guess_slope);
  with("vadd.i16 q2, q2", q15::guess_start);
  for (int step = 0; step < 3; ++step)
    steps({"vqrdmulh.s16 q4, q1, q2", "vsub.i16 q4, q3, q4", "vqrdmulh.s16 q4, q2, q4", "vshl.i16 q4, q4, #2",
           "vadd.i16 q2, q2, q4"});
  if (op.is_tanh) a.line("vsub.i16 q2, q2, q3");
  a.line("vqshl.s16 q2, q2, #{}", op.is_tanh ? 2 : 1);
  a.set("r2", op.is_tanh ? 0 : INT16_MAX);
  steps({"vdup.16 q4, r2", "vpt.s16 lt, q0, zr", "vsubt.i16 q2, q4, q2"});
  a.set("r2", op.is_tanh ? 0 : 1 << 14);
  steps({"vpt.i16 eq, q0, zr", "vdupt.16 q2, r2"});
}

}  // namespace

/// The last vector starts early rather than end late: r3 counts the bytes before it.
MicroKernel helium_sigmoid(const graph::Sigmoid& op, int64_t count) {
  Assembly a{Isa::helium, "r2"};
  a.line("vmov.i16 q3, #{}", 1 << 13);
  a.set("r3", 2 * count - 16);
  a.repeat(ceil_div(count, 8), "lr", {}, [&] {
    a.line("vldrh.u16 q0, [r0]");
    write_sigmoid(a, op);
    for (const char* line : {"vstrh.16 q2, [r1]", "cmp r3, #16", "ite lt", "movlt r2, r3", "movge r2, #16",
                             "add r0, r2", "add r1, r2", "sub r3, r2"})
      a.line("{}", line);
  });
  const ir::Operand x = operand(ir::Role::in, "x", DType::int16, {count}),
                    out = operand(ir::Role::out, "out", DType::int16, {count});
  return a.finish({.name = "helium.sigmoid",
                   .mnemonic = "vqrdmulh",
                   .operands = {x, out},
                   .meaning = sigmoid_loops(op, x.buffer, out.buffer)});
}

}  // namespace convmill::cortex_m
