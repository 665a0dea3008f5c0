#include "targets/cortex_m/kernels/dsp_depthwise.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// A row's taps are taken so many at a time, since their words and one of x then fit the five free registers.
constexpr int64_t taps_together = 5;

/// The last tap needs a word of its own only if it is also the first of its group.
int64_t words_in_row(int64_t taps) { return (taps - 1) % taps_together == 0 ? taps : taps - 1; }

/// A filter's row of the table has where the sum starts, the words of each row of taps, and the finish's constants.
PlaneFilter::Arithmetic dsp_arithmetic(const DspDepthwise& kernel) {
  using Entry = PlaneFilter::Arithmetic::Entry;
  const PlaneFilter& f = kernel.filter;
  const int64_t words = words_in_row(f.taps_across), constants = 1 + f.taps_down * words;
  const auto weight = [&f, words](const Entry& entry, const Expr& column, const Expr& ry, const Expr& rx) {
    const Expr is_last = max(rx % taps_together / (taps_together - 1), rx / std::max<int64_t>(f.taps_across - 1, 1));
    const Expr is_top = min(rx % taps_together, max((column * f.stride_across + rx) % 2, is_last));
    return cast(DType::int32,
                cast(DType::int16, apply(Op::shift_right, {entry(1 + ry * words + rx - is_top), is_top * 16})));
  };
  const auto word = [constants](const Entry& entry, int index) {
    return entry(index == 0 ? 0 : constants + index - 1);
  };
  return {DType::int32, constants + kernel.finish.words(), kernel.finish, weight, word};
}

class DspDepthwiseWriter {
 public:
  explicit DspDepthwiseWriter(const DspDepthwise& kernel) : f_{kernel.filter}, finish_{kernel.finish} {}

  const Assembly& write(const PlaneFilter::Arithmetic& arithmetic) {
    const int64_t row_code =
        4 * PlaneFilter::tile * (f_.taps_across / 2 + 1) + 4 * (3 * f_.stride_across + f_.taps_across);
    const int64_t finish_code = PlaneFilter::tile * (4 + finish_.code_bytes());
    is_looped_ = f_.taps_down * row_code + finish_code > f_.loop_bytes;
    f_.write_loops(a_, arithmetic, (is_looped_ ? 1 : f_.taps_down) * row_code + finish_code,
                   std::bind_front(&DspDepthwiseWriter::write_tile, this));
    return a_;
  }

 private:
  void write_tile(int64_t x, int64_t out, int64_t width) {
    // The last sum is the last to take a product, so the others can start from it.
    const int64_t words = words_in_row(f_.taps_across);
    a_.transfer("ldr", sums_[width - 1], {"r1", 0});
    addends_.assign(width, sums_[width - 1]);
    LoadRuns code{a_, registers(3, 7)};
    if (is_looped_) {
      for (int64_t j = 0; j + 1 < width; ++j) a_.line("mov {}, {}", addends_[j] = sums_[j], sums_[width - 1]);
      a_.repeat(f_.taps_down, Assembly::slot(4), {{"r0", f_.row_bytes()}, {"r1", 4 * words}}, [&] {
        write_taps(code, x, 4);
        code.flush();
      });
    }
    for (int64_t ry = 0; ry < f_.taps_down && !is_looped_; ++ry)
      write_taps(code, x + ry * f_.row_bytes(), 4 + 4 * ry * words);
    std::vector<std::string> constants;
    for (int64_t k = 0; k < finish_.words(); ++k)
      constants.push_back(code.load("ldr", {"r1", 4 * (1 + f_.taps_down * words + k)}));
    for (int64_t j = 0; j < width; ++j) {
      finish_.emit(code, sums_[j], false, constants);
      code.store(store_of(finish_.dtype()), sums_[j], {"r2", out + size_of(finish_.dtype()) * f_.out_pitch * j});
    }
    code.flush();
  }

  /// One row of taps. Each word of x is used up before the next.
  void write_taps(LoadRuns& code, int64_t x, int64_t table) {
    const int64_t width = std::ssize(addends_);
    for (int64_t first = 0; first < f_.taps_across; first += taps_together) {
      const int64_t taps = std::min(taps_together, f_.taps_across - first);
      std::vector<std::string> weights;
      for (int64_t k = 0; k < taps; ++k) weights.push_back(code.load("ldr", {"r1", table + 4 * (first + k)}));
      for (int64_t column = first / 2 * 2; column < (width - 1) * f_.stride_across + first + taps; column += 2) {
        const std::string pixels = code.load("ldr", {"r0", x + 2 * column});
        for (int64_t j = 0; j < width; ++j) {
          const int64_t tap = column - j * f_.stride_across - first;  // that of the word's bottom half
          if (tap < -1 || tap >= taps) continue;
          const bool is_last = tap > 0 && tap == taps - 1;
          const char* mnemonic = tap < 0 ? "smlatb" : is_last ? "smlabt" : taps == 1 ? "smlabb" : "smlad";
          code.line("{} {}, {}, {}, {}", mnemonic, sums_[j], pixels,
                    weights[tap < 0   ? 0
                            : is_last ? tap - 1
                                      : tap],
                    std::exchange(addends_[j], sums_[j]));
        }
      }
    }
  }

  const PlaneFilter& f_;
  const DspFinish& finish_;
  /// Whether the rows of taps are a loop.
  bool is_looped_ = false;
  std::vector<std::string> sums_ = registers(8, 13), addends_;
  Assembly a_{Isa::dsp, "r3", 5};
};

}  // namespace

std::vector<int64_t> DspDepthwise::table(const Matrix& weights, const Matrix& numbers) const {
  const int64_t taps = filter.taps_across;
  std::vector<int64_t> words;
  for (int64_t k = 0; k < filter.channels * filter.multiplier; ++k) {
    words.push_back(finish.start(numbers, k));
    for (int64_t first = 0; first < filter.taps_down * taps; first += taps) {
      for (int64_t rx = 0; rx < words_in_row(taps); ++rx)
        words.push_back((weights(k, first + rx) & 0xffff) + (rx + 1 < taps ? weights(k, first + rx + 1) : 0) * 0x10000);
    }
    finish.add_constants(numbers, k, words);
  }
  return words;
}

MicroKernel DspDepthwise::kernel() const {
  const PlaneFilter::Arithmetic arithmetic = dsp_arithmetic(*this);
  return DspDepthwiseWriter{*this}
      .write(arithmetic)
      .finish(filter.meaning("dsp.depthwise", filter.taps_across > 1 ? "smlad" : "smlabb", arithmetic),
              filter.channels);
}

}  // namespace convmill::cortex_m
