#include "targets/cortex_m/kernels/fold.h"

#include "targets/cortex_m/asm/load_runs.h"
#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction fold_meaning(const Fold& fold) {
  const Operand x =
      operand(Role::in, "x", fold.dtype, {fold.windows, fold.down.count, fold.across.count, fold.channels})
          .strided({fold.strides[0], fold.strides[1], fold.strides[2], 1});
  const Operand out = operand(Role::out, "out", fold.result_type(), {fold.windows, fold.channels});
  const Var j{"j"}, ry{"ry"}, rx{"rx"}, c{"c"};
  const int64_t neutral = fold.is_max ? lowest(fold.dtype) : 0;
  const Expr tap = Conversion{fold.dtype, DType::int32, neutral, fold.origin}.of(
      both(fold.down.holds(ry), fold.across.holds(rx)), x.at(j, ry - fold.down.before, rx - fold.across.before, c));
  const Shape taps{fold.down.length(), fold.across.length()};
  const Ref largest = scalar("sum", DType::int32);
  Block one = fold.is_max ? with_sum(largest, neutral, nest({{ry, rx}}, taps, {Reduce{Op::max, largest, tap}}),
                                     Store{out.at(j, c), cast(fold.dtype, load(largest))})
                          : summed_in(out.at(j, c), 0, {{ry, rx}}, taps, tap);
  const bool is_vector = fold.isa == Isa::helium;
  return {.name = "fold",
          .mnemonic = fold.is_max ? (is_vector ? "vmax" : "sel") : (is_vector ? "vadd" : "sxtab"),
          .operands = {x, out},
          .meaning = nest({{j, c}}, out.buffer->shape, std::move(one))};
}

/// Takes the channels by vectors, then by words, then one by one. The results gather in q0, or from r8 on.
class FoldWriter {
 public:
  explicit FoldWriter(const Fold& fold)
      : f_{fold},
        size_{size_of(fold.dtype)},
        out_size_{size_of(fold.result_type())},
        sign_{fold.dtype == DType::uint8 ? 'u' : 's'} {}

  const Assembly& write() {
    const int64_t channels = f_.channels;
    a_.repeat(f_.windows, "r2", {{"r0", size_ * f_.strides[0]}, {"r1", out_size_ * channels}}, [&] {
      int64_t first = 0;
      for (const Unit unit : {Unit::vector, Unit::word, Unit::element}) {
        if (unit == Unit::vector && f_.isa != Isa::helium) continue;
        const int64_t lanes = unit == Unit::vector ? 16 / out_size_ : unit == Unit::word ? 4 / size_ : 1;
        const int64_t times = (channels - first) / lanes;
        a_.repeat(times, "r3", {{"r0", size_ * lanes}, {"r1", out_size_ * lanes}},
                  [&] { write_window(unit, first, lanes); });
        first += times * lanes;
      }
    });
    return a_;
  }

 private:
  enum class Unit : uint8_t { vector, word, element };

  void write_window(Unit unit, int64_t channel, int64_t lanes) {
    const std::vector<std::string> results =
        registers(8, f_.is_max ? 8 : 7 + static_cast<int>(std::min<int64_t>(lanes, 4)));
    if (f_.origin != 0)
      a_.set("r8", -f_.origin * f_.down.count * f_.across.count);
    else
      a_.line("mov r8, #{}", f_.is_max ? replicated(f_.dtype, lowest(f_.dtype)) : 0);
    for (size_t k = 1; k < results.size() && unit != Unit::vector; ++k) a_.line("mov {}, r8", results[k]);
    if (unit == Unit::vector) a_.line("vdup.32 q0, r8");

    const int64_t down = size_ * f_.strides[1], across = size_ * f_.strides[2];
    constexpr int64_t most = 16;
    a_.unroll(f_.down.count, most / f_.across.count, "r12", {{"r0", down}}, [&](int64_t ry, int64_t rows) {
      LoadRuns code{a_, registers(5, 7)};
      for (const int64_t end = ry + rows; ry < end; ++ry) {
        a_.unroll(f_.across.count, most, "lr", {{"r0", across}}, [&](int64_t rx, int64_t columns) {
          for (; columns > 0; ++rx, --columns)
            write_tap(code, unit, results, {"r0", ry * down + rx * across + size_ * channel});
          if (f_.across.count > most) code.flush();
        });
      }
      code.flush();
    });

    const Address out{"r1", out_size_ * channel};
    if (unit == Unit::vector) a_.transfer("vstrb.8", "q0", out);
    for (int64_t k = 0; k < std::ssize(results) && unit != Unit::vector; ++k)
      a_.transfer(unit == Unit::word ? "str" : store_of(f_.result_type()), results[k], {"r1", out.offset + 4 * k});
  }

  void write_tap(LoadRuns& code, Unit unit, const std::vector<std::string>& results, const Address& tap) {
    const char width = size_ == 1 ? 'b' : 'h';
    if (unit == Unit::vector) {
      a_.transfer(vector_load_of(f_.dtype, 16 / out_size_), "q1", tap);
      a_.line("{} q0, q0, q1", f_.is_max ? fmt::format("vmax.{}{}", sign_, 8 * size_) : "vadd.i32");
      return;
    }
    const std::string value = code.load(unit == Unit::word ? "ldr" : load_of(f_.dtype), tap);
    if (f_.is_max) {
      code.line("{}sub{} r4, {}, r8", sign_, 8 * size_, value);
      code.line("sel r8, {}, r8", value);
    }
    for (int64_t k = 0; k < std::ssize(results) && !f_.is_max; ++k)
      code.line("{0}xta{1} {2}, {2}, {3}, ror #{4}", sign_, width, results[k], value, 8 * size_ * k);
  }

  const Fold& f_;
  int64_t size_, out_size_;
  char sign_;
  Assembly a_{f_.isa, "r4"};
};

}  // namespace

MicroKernel Fold::kernel() const { return FoldWriter{*this}.write().finish(fold_meaning(*this)); }

}  // namespace convmill::cortex_m
