#include "targets/cortex_m/kernels/spread.h"

#include "targets/cortex_m/asm/load_runs.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction spread_meaning(const Spread& spread) {
  const Strip& strip = spread.strip;
  const Operand x = operand(Role::in, "x", spread.from, {std::max<int64_t>(strip.count, 1), spread.channels})
                        .strided({spread.pitch, 1});
  const Operand out =
      operand(Role::out, "out", spread.to, {strip.columns(), spread.channels}).strided({spread.out_pitch, 1});
  const Var j{"j"}, c{"c"};
  const Expr channel =
      spread.from == spread.to ? c : select(less(c, spread.channels / 4 * 4), c + c % 2 - c / 2 % 2, c);
  Block all;
  const auto add = [&](int64_t first, int64_t count, const Expr& value) {
    all.emplace_back(For{j, count, {For{c, spread.channels, {Store{out.at(first + j, c), value}}}}});
  };
  add(0, strip.before, integer(spread.to, spread.padding));
  add(strip.before, strip.count, cast(spread.to, x(j, channel)));
  add(strip.before + strip.count, strip.after, integer(spread.to, spread.padding));
  return {.name = "spread", .operands = {x, out}, .meaning = all};
}

/// r0 and r1 are the pointers, r2 and r3 count, and r7 and q0 hold the padding.
class SpreadWriter {
 public:
  explicit SpreadWriter(const Spread& spread)
      : s_{spread},
        from_{size_of(spread.from)},
        to_{size_of(spread.to)},
        is_vector_{spread.isa == Isa::helium && from_ == to_ && from_ * spread.channels >= 16},
        piece_{spread.isa == Isa::thumb ? 1 : (is_vector_ ? 16 : 4) / from_} {}

  const Assembly& write() {
    if (s_.strip.count < s_.strip.columns()) {
      a_.set("r7", s_.isa == Isa::thumb ? s_.padding : replicated(s_.to, s_.padding));
      if (is_vector_) a_.line("vdup.32 q0, r7");
    }
    if (is_vector_) a_.trail("r0");
    if (is_vector_) a_.trail("r1");
    write_columns(0, s_.strip.before, false);
    write_columns(s_.strip.before, s_.strip.count, true);
    write_columns(s_.strip.before + s_.strip.count, s_.strip.after, false);
    return a_;
  }

 private:
  void write_columns(int64_t first, int64_t count, bool is_real) {
    const int64_t most = is_real ? 12 : 4;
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
                  for (; !is_vector_ && from_ == to_ && c + 2 <= s_.channels; c += 2) copy(code, c, 2);
                  for (; !is_vector_ && c < s_.channels; ++c) copy(code, c, 1);
                }
                code.flush();
              });
  }

  void write_piece(LoadRuns& code, const std::optional<Address>& source, const Address& target, int64_t elements) {
    const int64_t bytes = from_ * elements;
    if (is_vector_) {
      if (source) a_.transfer("vldrb.u8", "q1", *source);
      a_.transfer("vstrb.8", source ? "q1" : "q0", target);
    } else if (from_ == to_ || elements == 1) {
      const std::string size = bytes == 1 ? "b" : bytes == 2 ? "h" : "";
      const std::string value = source ? code.load(from_ == to_ ? "ldr" + size : load_of(s_.from), *source) : "r7";
      code.store(from_ == to_ ? "str" + size : "strh", value, target);
    } else {
      const std::string word = source ? code.load("ldr", *source) : "r7";
      const char sign = s_.from == DType::int8 ? 's' : 'u';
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
  std::vector<std::string> free_ =
      s_.isa == Isa::thumb ? registers(4, 5) : std::vector<std::string>{"r4", "r5", "r6", "r12"};
  Assembly a_{s_.isa, "r6"};
};

}  // namespace

int64_t Spread::channel_at(int64_t place) const {
  return from != to && place < channels / 4 * 4 ? place + place % 2 - place / 2 % 2 : place;
}

MicroKernel Spread::kernel() const { return SpreadWriter{*this}.write().finish(spread_meaning(*this)); }

}  // namespace convmill::cortex_m
