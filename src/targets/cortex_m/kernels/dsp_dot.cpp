#include "targets/cortex_m/kernels/dsp_dot.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// A tile's part of the table, in words: where each sum starts, the weights of each step, each channel's constants.
struct TileWords {
  explicit TileWords(const DspDot& dot)
      : sharing{dot.packing == Packing::halves ? 1 : 2},
        step{ceil_div(dot.tiling.channels, sharing)},
        weights{dot.tiling.channels},
        constants{weights + dot.depth / 2 * step},
        all{constants + dot.tiling.channels * dot.finish.words()} {}

  /// The channels in a word, and the words in a step of two inputs.
  int64_t sharing, step;
  int64_t weights, constants, all;
};

Instruction dsp_dot_meaning(const DspDot& dot) {
  const TileWords words{dot};
  const Tiling& t = dot.tiling;
  const Operand x = operand(Role::in, "x", DType::int16, {t.rows(), dot.depth}).strided({t.pitch, 1});
  const Operand table = operand(Role::in, "table", DType::int32, {t.channel_tiles, words.all});
  const Operand out = operand(Role::out, "out", dot.finish.dtype(), {t.rows(), t.filters()}).strided({t.out_pitch, 1});
  const Walk walk = DspDot::walk(dot.depth, dot.runs);
  const Var p{"p"}, k{"k"}, &c = walk.loops[0];
  const Expr tile = k / t.channels, own = k % t.channels;
  const Expr word = table(tile, words.weights + c / 2 * words.step + own / words.sharing);
  const auto part = [&](DType dtype, const Expr& bits) {
    return cast(DType::int32, cast(dtype, apply(Op::shift_right, {word, c % 2 * 16 + bits})));
  };
  const Expr is_raised = dot.packing == Packing::paired ? own % 2 : 0;
  Expr weight = dot.packing == Packing::bytes ? part(DType::int8, own % 2 * 8) + dot.offset : part(DType::int16, 0);
  if (dot.packing == Packing::paired)
    weight =
        select(less(0, is_raised), apply(Op::shift_right, {weight - part(DType::int8, 0), 8}), part(DType::int8, 0));
  const auto number = [&](int index) {
    return index == 0 ? table(tile, own) - is_raised * table(tile, own - is_raised)
                      : table(tile, words.constants + own * dot.finish.words() + index - 1);
  };
  const Block one = dot.finish.meaning(out.at(p, k), {{c}}, {dot.depth}, cast(DType::int32, x(p, walk.offset)) * weight,
                                       is_raised, number);
  return {.name = "dsp.dot",
          .mnemonic = "smlad",
          .operands = {x, table, out},
          .meaning = nest({{p, k}}, out.buffer->shape, one)};
}

/// With two pointers and eight sums, four registers are left. So the counters and the result's pointer stay in memory.
class DspDotWriter {
 public:
  explicit DspDotWriter(const DspDot& dot) : dot_{dot}, words_{dot}, free_{registers(2, 13)} {
    const auto take = [&] {
      std::string name = free_.back();
      free_.pop_back();
      return name;
    };
    for (int64_t k = 0; k < dot.tiling.pixels * dot.tiling.channels; ++k) sums_.push_back(take());
    if (dot.packing == Packing::bytes) extended_ = take();
    if (dot.packing == Packing::bytes && dot.offset != 0) offset_ = take();

    // The first step is never in the loop, since it also starts the sums.
    const int64_t steps = dot.depth / 2 / dot.runs,
                  step_bytes =
                      dot.runs * (4 * std::ssize(sums_) + (dot.packing == Packing::bytes ? 14 : 7) * words_.step) +
                      (dot.runs > 1 ? 4 : 3) * (t_.pixels + dot.runs - 1);
    const int64_t finish_bytes =
        (6 + dot.finish.code_bytes()) * std::ssize(sums_) + 4 * (1 + dot.finish.words()) * dot.tiling.channels + 32;
    const int64_t most_steps = std::max<int64_t>((dot.loop_bytes - finish_bytes) / step_bytes, dot.runs > 1 ? 2 : 3);
    each_ = steps <= most_steps ? 0 : items_per_pass(steps - 1, most_steps - 1);
    passes_ = each_ > 0 ? (steps - 1) / each_ : 0;
    peeled_ = steps - passes_ * each_;
    unrolled_ = passes_ > 0 ? 1
                            : std::clamp<int64_t>(dot.loop_bytes / (steps * step_bytes + finish_bytes), 1,
                                                  dot.tiling.channel_tiles);
    while (dot.tiling.channel_tiles % unrolled_ != 0) --unrolled_;
  }

  const Assembly& write() {
    a_.line("str r2, {}", out_slot_);
    a_.line("str r3, {}", count_slot_);
    if (!offset_.empty()) a_.set(offset_, replicated(DType::int16, dot_.offset));
    if (passes_ > 0) {
      // From here, a pass's last load through each pointer can also step it.
      a_.move({"r0", 4 * peeled_ - 4});
      a_.move({"r1", 4 * (words_.weights + peeled_ * dot_.runs * words_.step) - 4});
    }
    if (t_.channel_tiles > unrolled_) set_end(table_end_slot_, "r1", 4 * words_.all * t_.channel_tiles);
    const int64_t size = size_of(dot_.finish.dtype());
    a_.repeat_counted(count_slot_, {{"r0", 2 * t_.pitch * t_.pixels}}, [&] {
      if (passes_ > 1) set_end(x_end_slot_, "r0", 4 * passes_ * each_);
      a_.repeat_until(t_.channel_tiles / unrolled_, "r1", table_end_slot_, {{"r1", 4 * words_.all * unrolled_}}, [&] {
        for (int64_t tile = 0; tile < unrolled_; ++tile) write_tile(tile);
      });
      a_.line("ldr r2, {}", out_slot_);
      a_.add("r2", size * (t_.out_pitch * t_.pixels - t_.channel_tiles * t_.channels));
      a_.line("str r2, {}", out_slot_);
    });
    return a_;
  }

 private:
  const std::string& sum(int64_t pixel, int64_t channel) const { return sums_[channel * t_.pixels + pixel]; }

  void set_end(const std::string& slot, const std::string& pointer, int64_t bytes) {
    a_.line("mov r2, {}", pointer);
    a_.add("r2", bytes);
    a_.line("str r2, {}", slot);
  }

  void write_tile(int64_t tile) {
    const int64_t start = 4 * words_.all * tile;
    for (int64_t k = 0; k < t_.channels; ++k) a_.transfer("ldr", sum(0, k), {"r1", start + 4 * k});
    write_steps(start, 0, peeled_);
    if (passes_ > 1) a_.move({"r0", 4 * peeled_ - 4});  // its end was counted from here
    a_.repeat_until(passes_, "r0", x_end_slot_, {{"r0", 4 * each_}, {"r1", 4 * each_ * dot_.runs * words_.step}},
                    [&] { write_steps(start, peeled_, each_); });

    const int64_t size = size_of(dot_.finish.dtype()), first = size * t_.channels * tile;
    a_.line("ldr r2, {}", out_slot_);
    a_.assume({"r2", 0});
    std::vector<std::string> free{free_.begin() + 1, free_.end()};
    if (!extended_.empty()) free.push_back(extended_);
    LoadRuns code{a_, free};
    for (int64_t k = 0; k < t_.channels; ++k) {
      std::vector<std::string> constants;
      for (int64_t index = 0; index < dot_.finish.words(); ++index)
        constants.push_back(code.load("ldr", {"r1", start + 4 * (words_.constants + k * dot_.finish.words() + index)}));
      for (int64_t p = 0; p < t_.pixels; ++p) {
        if (k + 1 < t_.channels && dot_.is_raised(k + 1)) code.line("sub {0}, {0}, {1}", sum(p, k + 1), sum(p, k));
        dot_.finish.emit(code, sum(p, k), dot_.is_raised(k), constants);
        code.store(store_of(dot_.finish.dtype()), sum(p, k), {"r2", first + size * (p * t_.out_pitch + k)});
      }
    }
    code.flush();
    if (tile + 1 == unrolled_) {
      a_.move({"r2", size * t_.channels * unrolled_});
      a_.line("str r2, {}", out_slot_);
    }
    a_.assume({"r2", 0});
  }

  void write_steps(int64_t start, int64_t first, int64_t count) {
    LoadRuns code{a_, free_};
    std::map<int64_t, std::string> loaded;
    for (int64_t step = first * dot_.runs; step < (first + count) * dot_.runs; ++step) {
      std::vector<std::string> x;
      if (step % dot_.runs == 0) loaded.clear();
      for (int64_t p = 0; p < t_.pixels; ++p) {
        const int64_t at = 2 * (p * t_.pitch + step % dot_.runs * (dot_.depth / dot_.runs)) + 4 * (step / dot_.runs);
        if (!loaded.contains(at)) loaded[at] = code.load("ldr", {"r0", at});
        x.push_back(loaded[at]);
      }
      // Pixel 0 comes last, since in the first step its register holds the start of every pixel's sum.
      const auto multiply = [&](int64_t k, const std::string& weights) {
        for (int64_t p = t_.pixels; p-- > 0;)
          code.line("smlad {}, {}, {}, {}", sum(p, k), x[p], weights, sum(step == 0 ? 0 : p, k));
      };
      const auto extend = [&](const std::string& target, const std::string& word, const char* rotation) {
        if (offset_.empty())
          code.line("sxtb16 {}, {}{}", target, word, rotation);
        else
          code.line("sxtab16 {}, {}, {}{}", target, offset_, word, rotation);
      };
      for (int64_t k = 0; k < t_.channels; k += words_.sharing) {
        const std::string word =
            code.load("ldr", {"r1", start + 4 * (words_.weights + step * words_.step + k / words_.sharing)});
        if (words_.sharing == 2 && k + 1 < t_.channels) {
          if (dot_.packing == Packing::bytes) extend(extended_, word, ", ror #8");
          multiply(k + 1, dot_.packing == Packing::bytes ? extended_ : word);
        }
        if (words_.sharing == 2) extend(word, word, "");
        multiply(k, word);
      }
    }
    code.flush();
  }

  const DspDot& dot_;
  const Tiling& t_ = dot_.tiling;
  TileWords words_;
  std::vector<std::string> free_, sums_;
  std::string extended_, offset_;
  /// The reduction is `peeled_` steps and then `passes_` of `each_`. The loop over tiles does `unrolled_` in a pass.
  int64_t peeled_, passes_, each_, unrolled_;
  std::string out_slot_ = Assembly::slot(0), count_slot_ = Assembly::slot(1), x_end_slot_ = Assembly::slot(2),
              table_end_slot_ = Assembly::slot(3);
  Assembly a_{Isa::dsp, "r2", 4};
};

}  // namespace

Walk DspDot::walk(int64_t depth, int64_t runs) {
  const Var at{"at"};
  return {{at}, {depth}, runs == 1 ? Expr{at} : at / 2 % runs * (depth / runs) + at / (2 * runs) * 2 + at % 2};
}

std::vector<int64_t> DspDot::table(const Matrix& weights, const Matrix& numbers) const {
  const auto half = [&](int64_t k, bool is_alone, int64_t c) {
    const int64_t a = weights(k, c), b = is_alone || packing == Packing::halves ? 0 : weights(k + 1, c);
    return (packing == Packing::bytes ? ((b - offset) & 0xff) * 256 + ((a - offset) & 0xff) : 256 * b + a) & 0xffff;
  };
  const int64_t sharing = TileWords{*this}.sharing, channels = tiling.channels;
  std::vector<int64_t> words;
  for (int64_t first = 0; first < tiling.filters(); first += channels) {
    for (int64_t k = first; k < first + channels; ++k)
      words.push_back(finish.start(numbers, k) + (is_raised(k - first) ? finish.start(numbers, k - 1) : 0));
    for (int64_t c = 0; c < depth; c += 2) {
      for (int64_t k = 0; k < channels; k += sharing)
        words.push_back(half(first + k, k + 1 == channels, c) | half(first + k, k + 1 == channels, c + 1) << 16);
    }
    for (int64_t k = first; k < first + channels; ++k) finish.add_constants(numbers, k, words);
  }
  return words;
}

MicroKernel DspDot::kernel() const {
  return DspDotWriter{*this}.write().finish(dsp_dot_meaning(*this), tiling.pixel_tiles);
}

}  // namespace convmill::cortex_m
