#include "targets/cortex_m/kernels/spread.h"

#include "targets/cortex_m/asm/load_runs.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction spread_meaning(const Spread& spread) {
  const Strip& strip = spread.strip;
  const Conversion& conversion = spread.conversion;
  const Operand x = operand(Role::in, "x", conversion.from, {std::max<int64_t>(strip.count, 1), spread.channels})
                        .strided({spread.pitch, 1});
  const Operand out =
      operand(Role::out, "out", conversion.to, {strip.length(), spread.channels}).strided({spread.out_pitch, 1});
  const Var j{"j"}, c{"c"};
  const Store copy{
      out.at(j, Spread::place_of(c, spread.channels, conversion.widens())),
      conversion.of(strip.holds(j), strip.count > 0 ? std::optional{x.at(j - strip.before, c)} : std::nullopt)};
  return {.name = "spread", .operands = {x, out}, .meaning = nest({{j, c}}, out.buffer->shape, {copy})};
}

/// r0 and r1 are the pointers, r2 and r3 count, and r7 and q0 hold the padding.
class SpreadWriter {
 public:
  explicit SpreadWriter(const Spread& spread)
      : s_{spread},
        from_{size_of(spread.conversion.from)},
        to_{size_of(spread.conversion.to)},
        is_vector_{spread.isa == Isa::helium && from_ == to_ && from_ * spread.channels >= 16},
        piece_{spread.isa == Isa::thumb ? 1 : (is_vector_ ? 16 : 4) / from_} {}

  const Assembly& write() {
    if (s_.strip.count < s_.strip.length()) {
      a_.set("r7", s_.isa == Isa::thumb ? s_.conversion.padding : replicated(s_.conversion.to, s_.conversion.padding));
      if (is_vector_) a_.line("vdup.32 q0, r7");
    }
    if (is_vector_ && flips()) a_.line("vmov.i8 q2, #128");
    if (is_vector_) a_.trail("r0");
    if (is_vector_) a_.trail("r1");
    write_columns(0, s_.strip.before, false);
    write_columns(s_.strip.before, s_.strip.count, true);
    write_columns(s_.strip.before + s_.strip.count, s_.strip.after, false);
    return a_;
  }

 private:
  /// Whether it is worth saving more registers, for longer runs of loads.
  bool is_long() const { return s_.isa != Isa::thumb && !is_vector_ && s_.channels * from_ >= 512; }
  bool flips() const { return s_.conversion.origin != 0; }

  void write_columns(int64_t first, int64_t count, bool is_real) {
    const int64_t most = !is_real ? 4 : is_long() ? 32 : 12;
    const int64_t pieces = s_.channels / piece_, step = is_real ? from_ : 0;
    const int64_t together = most / ceil_div(s_.channels, piece_);
    a_.unroll(count, together, "r2", {{"r0", step * s_.pitch}, {"r1", to_ * s_.out_pitch}},
              [&](int64_t start, int64_t columns) {
                LoadRuns code{a_, free_};
                for (int64_t j = start; j < start + columns; ++j) {
                  const auto copy = [&](LoadRuns& into, int64_t c, int64_t elements) {
                    const Address source{"r0", from_ * (j * s_.pitch + c)};
                    write_piece(into, is_real ? std::optional{source} : std::nullopt,
                                {"r1", to_ * ((first + j) * s_.out_pitch + c)}, elements);
                  };
                  if (together > 0) {
                    for (int64_t k = 0; k < pieces; ++k) copy(code, k * piece_, piece_);
                  } else {
                    a_.unroll(pieces, most, "r3", {{"r0", step * piece_}, {"r1", to_ * piece_}},
                              [&](int64_t k, int64_t some) {
                                LoadRuns pass{a_, free_};
                                while (some-- > 0) copy(pass, k++ * piece_, piece_);
                                pass.flush();
                              });
                  }
                  int64_t c = pieces * piece_;
                  if (is_vector_ && c < s_.channels) copy(code, s_.channels - piece_, piece_);
                  for (; !is_vector_ && to_ == 1 && c + 2 <= s_.channels; c += 2) copy(code, c, 2);
                  for (; !is_vector_ && c < s_.channels; ++c) copy(code, c, 1);
                }
                code.flush();
              });
  }

  void write_piece(LoadRuns& code, const std::optional<Address>& source, const Address& target, int64_t elements) {
    const int64_t bytes = from_ * elements;
    if (is_vector_) {
      if (source) a_.transfer("vldrb.u8", "q1", *source);
      if (source && flips()) a_.line("veor q1, q1, q2");
      a_.transfer("vstrb.8", source ? "q1" : "q0", target);
    } else if (from_ == to_ || elements == 1) {
      const std::string size = bytes == 1 ? "b" : bytes == 2 ? "h" : "";
      const std::string value =
          source ? code.load(from_ == to_ ? "ldr" + size : load_of(s_.conversion.from), *source) : "r7";
      if (source && flips()) code.line("eor {0}, {0}, #0x80808080", value);
      code.store(from_ == to_ ? "str" + size : "strh", value, target);
    } else {
      const std::string word = source ? code.load("ldr", *source) : "r7";
      const char sign = s_.conversion.from == DType::int8 ? 's' : 'u';
      if (source) code.line("{}xtb16 lr, {}", sign, word);
      if (source) code.line("{0}xtb16 {1}, {1}, ror #8", sign, word);
      code.store("str", source ? "lr" : word, target);
      code.store("str", word, {target.pointer, target.offset + 4});
    }
  }

  const Spread& s_;
  /// The bytes in an element, on each side.
  int64_t from_, to_;
  bool is_vector_;
  /// The elements that one load takes.
  int64_t piece_;
  std::vector<std::string> free_ = s_.isa == Isa::thumb ? registers(4, 5)
                                   : is_long()
                                       ? std::vector<std::string>{"r4", "r5", "r6", "r8", "r9", "r10", "r11", "r12"}
                                       : std::vector<std::string>{"r4", "r5", "r6", "r12"};
  Assembly a_{s_.isa, "r6"};
};

}  // namespace

Spread Spread::of(Isa isa, DType from, int64_t origin, const SiteNest& nest, const Var& channel) {
  const Var& column = nest.loop().var;
  return {.isa = isa,
          .conversion = {from, nest.target()->dtype, as_integer(nest.padding()).value(), origin},
          .strip = nest.strip(column),
          .channels = nest.extent(channel),
          .pitch = nest.stride(nest.source(), column),
          .out_pitch = nest.stride(nest.target(), column)};
}

Expr Spread::place_of(const Expr& channel, int64_t channels, bool widens) {
  const Expr in_word = min(channel, channels / 4 * 4);
  return widens ? channel + in_word - in_word / 2 * 3 + in_word / 4 * 2 : channel;
}

MicroKernel Spread::kernel() const { return SpreadWriter{*this}.write().finish(spread_meaning(*this)); }

}  // namespace convmill::cortex_m
