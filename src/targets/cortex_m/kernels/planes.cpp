#include "targets/cortex_m/kernels/planes.h"

#include "targets/cortex_m/asm/load_runs.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction planes_meaning(const Planes& planes) {
  const Strip& strip = planes.strip;
  const Operand x = operand(Role::in, "x", planes.conversion.from, {std::max<int64_t>(strip.count, 1), planes.channels})
                        .strided({planes.pitch, 1});
  const Operand out = operand(Role::out, "out", planes.conversion.to, {planes.channels, strip.length()});
  const Var c{"c"}, j{"j"};
  const Expr value =
      planes.conversion.of(strip.holds(j), strip.count > 0 ? std::optional{x.at(j - strip.before, c)} : std::nullopt);
  return {.name = "planes",
          .operands = {x, out},
          .meaning = nest({{c, j}}, out.buffer->shape, {Store{out.at(c, j), value}})};
}

/// r0 and r1 are the pointers, and r2 and r3 count. r7 holds the padding as it is stored, and r12 as it is read.
class PlanesWriter {
 public:
  explicit PlanesWriter(const Planes& planes)
      : p_{planes},
        size_{size_of(planes.conversion.from)},
        pair_{2 * size_of(planes.conversion.to)},
        line_{pair_ * planes.strip.length() / 2} {}

  const Assembly& write() {
    const bool is_thumb = p_.isa == Isa::thumb;
    a_.set("r7", is_thumb ? p_.conversion.padding : replicated(DType::int16, p_.conversion.padding));
    if (p_.conversion.origin != 0) a_.set("r5", 128);
    if (!is_thumb && p_.strip.count > 0) a_.set("r12", replicated(p_.conversion.from, p_.conversion.padding));
    const int64_t lanes = is_thumb ? 1 : 4 / size_, whole = p_.channels / lanes * lanes;
    a_.repeat(whole / lanes, "r2", {{"r0", size_ * lanes}, {"r1", line_ * lanes}}, [&] { write_lines(0, lanes); });
    a_.repeat(p_.channels - whole, "r2", {{"r0", size_}, {"r1", line_}}, [&] { write_lines(whole, 1); });
    return a_;
  }

 private:
  /// A word that is half padding is on its own, between the loops.
  void write_lines(int64_t channel, int64_t lanes) {
    const int64_t start = p_.strip.before, end = start + p_.strip.count;
    int64_t first = 0;
    for (const int64_t last : {start / 2, ceil_div(start, 2), end / 2, ceil_div(end, 2), p_.strip.length() / 2}) {
      if (last <= first) continue;
      const int64_t step = 2 * first >= start && 2 * first < end ? 2 * size_ * p_.pitch : 0;
      a_.unroll(last - first, 8, "r3", {{"r0", step}, {"r1", pair_}}, [&](int64_t word, int64_t count) {
        LoadRuns code{a_, {"r4", "r5", "r8", "r9"}};
        for (word += first; count > 0; ++word, --count) {
          const std::array sources{source(2 * word, channel), source(2 * word + 1, channel)};
          const int64_t target = channel * line_ + pair_ * word;
          if (p_.isa == Isa::thumb)
            write_halves(sources, target);
          else
            write_words(code, sources, target, lanes);
        }
        code.flush();
      });
      first = last;
    }
  }

  using Sources = std::array<std::optional<Address>, 2>;

  std::optional<Address> source(int64_t column, int64_t channel) const {
    const int64_t j = column - p_.strip.before;
    return j >= 0 && j < p_.strip.count ? std::optional{Address{"r0", size_ * (j * p_.pitch + channel)}} : std::nullopt;
  }

  void write_halves(const Sources& sources, int64_t target) {
    for (const std::optional<Address>& from : sources) {
      if (from) a_.transfer(size_ == 1 ? "ldrb" : "ldrh", "r4", *from);
      if (from && p_.conversion.origin != 0) a_.line("eors r4, r5");
      a_.transfer(store_of(p_.conversion.to), from ? "r4" : "r7", {"r1", std::exchange(target, target + pair_ / 2)});
    }
  }

  void write_words(LoadRuns& code, const Sources& sources, int64_t target, int64_t lanes) const {
    const auto store = [&](const char* word, int64_t lane) { code.store("str", word, {"r1", target + lane * line_}); };
    if (!sources[0] && !sources[1]) {
      for (int64_t lane = 0; lane < lanes; ++lane) store("r7", lane);
      return;
    }
    const auto load = [&](const std::optional<Address>& from) {
      return from ? code.load(lanes > 1 ? "ldr" : load_of(p_.conversion.from), *from) : lanes > 1 ? "r12" : "r7";
    };
    const std::string left = load(sources[0]), right = load(sources[1]);
    for (int64_t lane = 0; lane < lanes; lane += size_ == 1 ? 2 : 1) {
      if (lane == 0)
        code.line("pkhbt r6, {}, {}, lsl #16", left, right);
      else
        code.line("pkhtb r6, {}, {}, asr #16", right, left);
      if (lanes == 4) {
        const char sign = p_.conversion.from == DType::int8 ? 's' : 'u';
        code.line("{}xtb16 lr, r6, ror #8", sign);
        code.line("{}xtb16 r6, r6", sign);
        store("lr", lane + 1);
      }
      store("r6", lane);
    }
  }

  const Planes& p_;
  /// The bytes in an element of x, in two of the result, and in a line.
  int64_t size_, pair_, line_;
  Assembly a_{p_.isa, "r6"};
};

}  // namespace

MicroKernel Planes::kernel() const { return PlanesWriter{*this}.write().finish(planes_meaning(*this)); }

}  // namespace convmill::cortex_m
