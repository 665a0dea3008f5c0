#include "targets/cortex_m/kernels/helium_interleave.h"

#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction helium_interleave_meaning(const HeliumInterleave& spec) {
  const Strip &down = spec.down, &across = spec.across;
  const Operand x = operand(Role::in, "x", spec.conversion.from,
                            {std::max<int64_t>(down.count, 1), std::max<int64_t>(across.count, 1), spec.channels})
                        .strided({spec.row_pitch, spec.channels, 1});
  const Operand out = operand(Role::out, "out", spec.conversion.to, {across.length(), spec.channels, down.length()});
  const Var j{"j"}, c{"c"}, row{"row"};
  const Expr value = spec.conversion.of(
      both(across.holds(j), down.holds(row)),
      down.count * across.count > 0 ? std::optional{x.at(row - down.before, j - across.before, c)} : std::nullopt);
  return {.name = "helium.interleave",
          .operands = {x, out},
          .meaning = nest({{j, c, row}}, out.buffer->shape, {Store{out.at(j, c, row), value}})};
}

}  // namespace

MicroKernel HeliumInterleave::kernel() const {
  Assembly a{Isa::helium, "r4"};
  const DType from = conversion.from, to = conversion.to;
  const std::array<std::string, 4> pointers{"r0", "r2", "r3", "r5"};
  const int64_t size = size_of(from), lanes = 16 / size_of(to);
  std::vector<std::string> vectors;
  a.set("r12", replicated(to, conversion.padding));
  for (int64_t row = 0; row < down.length(); ++row) {
    vectors.push_back(vector_register(row));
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
  write_padding(start + length, across.length() * channels);

  Assembly::Steps steps{{"r1", 4 * lanes}};
  for (int64_t row = 0; row < down.count; ++row) {
    a.trail(pointers.at(row));
    steps[pointers.at(row)] = size * lanes;
  }
  const auto write_vector = [&](int64_t at) {
    for (int64_t row = 0; row < down.count; ++row)
      a.transfer(vector_load_of(from, lanes), vectors[down.before + row],
                 {pointers.at(row), size * (row * row_pitch + at)});
    Pipes code{a};
    code.shuffle(lanes == 16 ? "vst4.8" : "vst2.16", vectors, {"r1", 4 * (start + at)});
    code.flush();
  };
  a.repeat(length / lanes, "lr", steps, [&] { write_vector(0); });
  if (length > lanes && length % lanes != 0) write_vector(length - lanes);
  for (int64_t at = 0; at < length && length < lanes; ++at) {
    a.transfer("str", "r12", {"r1", 4 * (start + at)});
    for (int64_t row = 0; row < down.count; ++row) {
      a.transfer(load_of(from), "r4", {pointers.at(row), size * (row * row_pitch + at)});
      a.transfer(store_of(to), "r4", {"r1", 4 * (start + at) + size_of(to) * (down.before + row)});
    }
  }
  return a.finish(helium_interleave_meaning(*this));
}

}  // namespace convmill::cortex_m
