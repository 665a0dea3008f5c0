#include "targets/cortex_m/kernels/helium_interleave.h"

#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction helium_interleave_meaning(const HeliumInterleave& spec) {
  const int64_t before = spec.across.before * spec.channels, length = spec.across.count * spec.channels;
  const Operand x =
      operand(Role::in, "x", DType::int8, {std::max<int64_t>(spec.down.count, 1), std::max<int64_t>(length, 1)})
          .strided({spec.row_pitch, 1});
  const Operand out = operand(Role::out, "out", DType::int8, {spec.across.columns() * spec.channels, 4});
  const Var at{"at"}, row{"row"};
  const auto within = [](const Var& index, int64_t first, int64_t count) {
    return both(less_equal(first, index), less(index, first + count));
  };
  const Expr value = select(both(within(at, before, length), within(row, spec.down.before, spec.down.count)),
                            x(row - spec.down.before, at - before), integer(DType::int8, spec.padding));
  return {.name = "helium.interleave",
          .operands = {x, out},
          .meaning = nest({{at, row}}, out.buffer->shape, {Store{out.at(at, row), value}})};
}

}  // namespace

MicroKernel HeliumInterleave::kernel() const {
  Assembly a{Isa::helium, "r4"};
  const std::array<std::string, 4> pointers{"r0", "r2", "r3", "r5"};
  a.set("r12", replicated(DType::int8, padding));
  for (int64_t row = 0; row < 4; ++row) {
    if (row == 0 || row < down.before || row >= down.before + down.count) a.line("vdup.32 q{}, r12", row);
    if (row > 0 && row < down.count) a.line("mov {}, r0", pointers.at(row));
  }
  a.trail("r1");
  const int64_t length = down.count > 0 ? across.count * channels : 0, start = across.before * channels;
  const auto write_padding = [&](int64_t first, int64_t end) {
    a.unroll((end - first) / 4, 8, "lr", {{"r1", 16}}, [&](int64_t k, int64_t count) {
      while (count-- > 0) a.transfer("vstrw.32", "q0", {"r1", 4 * first + 16 * k++});
    });
    for (int64_t at = end - (end - first) % 4; at < end; ++at) a.transfer("str", "r12", {"r1", 4 * at});
  };
  write_padding(0, start);
  write_padding(start + length, across.columns() * channels);

  Assembly::Steps steps{{"r1", 64}};
  for (int64_t row = 0; row < down.count; ++row) {
    a.trail(pointers.at(row));
    steps[pointers.at(row)] = 16;
  }
  const auto write_vector = [&](int64_t at) {
    for (int64_t row = 0; row < down.count; ++row)
      a.transfer("vldrb.u8", vector_register(down.before + row), {pointers.at(row), row * row_pitch + at});
    Pipes code{a};
    code.shuffle("vst4.8", {"q0", "q1", "q2", "q3"}, {"r1", 4 * (start + at)});
    code.flush();
  };
  a.repeat(length / 16, "lr", steps, [&] { write_vector(0); });
  if (length > 16 && length % 16 != 0) write_vector(length - 16);
  for (int64_t at = 0; at < length && length < 16; ++at) {
    a.transfer("str", "r12", {"r1", 4 * (start + at)});
    for (int64_t row = 0; row < down.count; ++row) {
      a.transfer("ldrb", "r4", {pointers.at(row), row * row_pitch + at});
      a.transfer("strb", "r4", {"r1", 4 * (start + at) + down.before + row});
    }
  }
  return a.finish(helium_interleave_meaning(*this));
}

}  // namespace convmill::cortex_m
