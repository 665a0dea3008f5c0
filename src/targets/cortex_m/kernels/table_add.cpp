#include "targets/cortex_m/kernels/table_add.h"

#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction table_add_meaning(const TableAdd& add) {
  const Operand shifted = operand(Role::in, "shifted", add.dtype, {add.count});
  const Operand looked_up = operand(Role::in, "looked_up", add.dtype, {add.count});
  const Operand table = operand(Role::in, "table", DType::int32, {256 + add.finish.words()});
  const Operand out = operand(Role::out, "out", add.finish.dtype, {add.count});
  const Var at{"at"};
  const Expr sum = table(cast(DType::int32, cast(DType::uint8, looked_up(at)))) +
                   cast(DType::int32, shifted(at)) * ((add.subtracts ? -1 : 1) * (1 << TableAdd::shift));
  const Expr result = add.finish.meaning(sum, 0, [&](int index) { return table(256 + index); });
  return {.name = "table_add",
          .mnemonic = add.isa == Isa::helium ? "vmla"
                      : add.isa == Isa::dsp  ? "smmla"
                                             : "adds",
          .operands = {shifted, looked_up, table, out},
          .meaning = {For{at, add.count, {Store{out.at(at), result}}}}};
}

/// Three elements at a time, so that each look-up follows its index at a distance.
void write_dsp_sums(Assembly& a, const TableAdd& add, int64_t first, int64_t count) {
  const std::vector<std::string> sums = registers(8, 10), others = registers(11, 13);
  for (const int64_t end = first + count; first < end; first += 3) {
    const int64_t some = std::min<int64_t>(3, end - first);
    for (int64_t k = 0; k < some; ++k) a.transfer("ldrb", sums[k], {"r1", first + k});
    for (int64_t k = 0; k < some; ++k) a.transfer(load_of(add.dtype), others[k], {"r0", first + k});
    for (int64_t k = 0; k < some; ++k) a.line("ldr {0}, [r2, {0}, lsl #2]", sums[k]);
    LoadRuns code{a, {}};
    for (int64_t k = 0; k < some; ++k) {
      code.line("{0} {1}, {1}, {2}, lsl #{3}", add.subtracts ? "sub" : "add", sums[k], others[k], TableAdd::shift);
      add.finish.emit(code, sums[k], false, registers(4, 6));
      code.store(store_of(add.finish.dtype), sums[k], {"r3", size_of(add.finish.dtype) * (first + k)});
    }
    code.flush();
  }
}

void write_thumb_sums(Assembly& a, const TableAdd& add, int64_t first, int64_t count) {
  for (int64_t at = first; at < first + count; ++at) {
    a.transfer("ldrb", "r4", {"r1", at});
    a.transfer("ldrb", "r5", {"r0", at});
    if (add.dtype == DType::int8) a.line("sxtb r5, r5");
    a.line("lsls r5, r5, #{}", TableAdd::shift);
    a.line("lsls r4, r4, #2");
    a.line("ldr r4, [r2, r4]");
    a.line("{} r4, r4, r5", add.subtracts ? "subs" : "adds");
    a.transfer("str", "r4", {"r3", 4 * at});
  }
}

void write_helium_sums(Assembly& a, const TableAdd& add, int64_t first, int64_t count) {
  for (int64_t at = 4 * first; at < 4 * (first + count); at += 4) {
    a.transfer("vldrb.u32", "q0", {"r1", at});
    a.line("vldrw.u32 q1, [r2, q0, uxtw #2]");
    a.transfer(vector_load_of(add.dtype, 4), "q2", {"r0", at});
    a.line("vmla.s32 q1, q2, r12");
    a.transfer("vstrw.32", "q1", {"r3", 4 * at});
  }
}

}  // namespace

MicroKernel TableAdd::kernel() const {
  Assembly a{isa, "r6"};
  const auto steps = [&](int64_t each) {
    return Assembly::Steps{{"r0", each}, {"r1", each}, {"r3", each * size_of(finish.dtype)}};
  };
  const auto with = [&](auto write) { return std::bind_front(write, std::ref(a), *this); };
  if (isa == Isa::helium) {
    a.set("r12", (subtracts ? -1 : 1) * (1 << shift));
    for (const char* pointer : {"r0", "r1", "r3"}) a.trail(pointer);
    a.repeat(count / 4, "lr", steps(4), [&] { write_helium_sums(a, *this, 0, 1); });
    write_thumb_sums(a, *this, count - count % 4, count % 4);
  } else if (isa == Isa::dsp) {
    for (int64_t k = 0; k < finish.words(); ++k) a.transfer("ldr", fmt::format("r{}", 4 + k), {"r2", 4 * (256 + k)});
    a.repeat(count / 12, "r7", steps(12), [&] { write_dsp_sums(a, *this, 0, 12); });
    write_dsp_sums(a, *this, count - count % 12, count % 12);
  } else {
    a.unroll(count, 8, "r7", steps(1), with(write_thumb_sums));
  }
  return a.finish(table_add_meaning(*this));
}

}  // namespace convmill::cortex_m
