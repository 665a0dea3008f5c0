#include "targets/cortex_m/kernels/dsp_dot.h"

#include "lower/builder.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// A tile's part of the table, in words: where each sum starts, the weights of each step, each channel's constants.
struct TileWords {
  explicit TileWords(const DspDot& dot)
      : sharing{dot.packing == Packing::halves ? 1 : 2},
        step{ceil_div(dot.channels, sharing)},
        weights{dot.channels},
        constants{weights + dot.depth / 2 * step},
        all{constants + dot.channels * dot.finish.words()} {}

  /// The channels in a word, and the words in a step of two inputs.
  int64_t sharing, step;
  int64_t weights, constants, all;
};

Instruction dsp_dot_meaning(const DspDot& dot) {
  const TileWords words{dot};
  const int64_t rows = dot.most * dot.pixels;
  const Operand x = operand(Role::in, "x", DType::int16, {rows, dot.depth}).strided({dot.pitch, 1});
  const Operand table = operand(Role::in, "table", DType::int32, {dot.tiles, words.all});
  const Operand out =
      operand(Role::out, "out", dot.finish.dtype, {rows, dot.tiles * dot.channels}).strided({dot.out_pitch, 1});
  const Operand count = number("count").within({1, dot.most});
  const Var p{"p"}, tile{"tile"}, k{"k"}, c{"c"};

  const Expr word = table(tile, words.weights + c / 2 * words.step + k / words.sharing);
  const auto part = [&](DType dtype, const Expr& bits) {
    return cast(DType::int32, cast(dtype, apply(Op::shift_right, {word, c % 2 * 16 + bits})));
  };
  const Expr is_raised = dot.packing == Packing::paired ? k % 2 : 0;
  Expr weight = dot.packing == Packing::bytes ? part(DType::int8, k % 2 * 8) + dot.offset : part(DType::int16, 0);
  if (dot.packing == Packing::paired)
    weight = select(less(0, is_raised), weight - part(DType::int8, 0), part(DType::int8, 0));
  const Ref sum = scalar("sum", DType::int32);
  const Expr result = dot.finish.meaning(
      load(sum), is_raised, [&](int index) { return table(tile, words.constants + k * dot.finish.words() + index); });
  const Block one = with_sum(sum, table(tile, k) - is_raised * table(tile, k - is_raised),
                             {For{c, dot.depth, {Reduce{Op::add, sum, cast(DType::int32, x(p, c)) * weight}}}},
                             Store{out.at(p, tile * dot.channels + k), result});
  return {.name = "dsp.dot",
          .mnemonic = "smlad",
          .operands = {x, table, out, count},
          .meaning = {For{p, count() * dot.pixels, nest({{tile, k}}, {dot.tiles, dot.channels}, one)}}};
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
    for (int64_t k = 0; k < dot.pixels * dot.channels; ++k) sums_.push_back(take());
    if (dot.packing == Packing::bytes) extended_ = take();
    if (dot.packing == Packing::bytes && dot.offset != 0) offset_ = take();

    // The first step is never in the loop, since it also starts the sums.
    const int64_t steps = dot.depth / 2, step_bytes = 4 * std::ssize(sums_) + 3 * dot.pixels +
                                                      (dot.packing == Packing::bytes ? 14 : 7) * words_.step;
    const int64_t finish_bytes =
        (6 + dot.finish.code_bytes()) * std::ssize(sums_) + 4 * (1 + dot.finish.words()) * dot.channels + 32;
    const int64_t most_steps = std::max<int64_t>((dot.loop_bytes - finish_bytes) / step_bytes, 3);
    each_ = steps <= most_steps ? 0 : items_per_pass(steps - 1, most_steps - 1);
    passes_ = each_ > 0 ? (steps - 1) / each_ : 0;
    peeled_ = steps - passes_ * each_;
    unrolled_ =
        passes_ > 0 ? 1 : std::clamp<int64_t>(dot.loop_bytes / (steps * step_bytes + finish_bytes), 1, dot.tiles);
    while (dot.tiles % unrolled_ != 0) --unrolled_;
  }

  const Assembly& write() {
    a_.line("str r2, {}", out_slot_);
    a_.line("str r3, {}", count_slot_);
    if (!offset_.empty()) a_.set(offset_, replicated(DType::int16, dot_.offset));
    if (passes_ > 0) {
      // From here, a pass's last load through each pointer can also step it.
      a_.move({"r0", 4 * peeled_ - 4});
      a_.move({"r1", 4 * (words_.weights + peeled_ * words_.step) - 4});
    }
    if (dot_.tiles > unrolled_) set_end(table_end_slot_, "r1", 4 * words_.all * dot_.tiles);
    const int64_t size = size_of(dot_.finish.dtype);
    a_.repeat_counted(count_slot_, {{"r0", 2 * dot_.pitch * dot_.pixels}}, [&] {
      if (passes_ > 1) set_end(x_end_slot_, "r0", 4 * passes_ * each_);
      a_.repeat_until(dot_.tiles / unrolled_, "r1", table_end_slot_, {{"r1", 4 * words_.all * unrolled_}}, [&] {
        for (int64_t tile = 0; tile < unrolled_; ++tile) write_tile(tile);
      });
      a_.line("ldr r2, {}", out_slot_);
      a_.add("r2", size * (dot_.out_pitch * dot_.pixels - dot_.tiles * dot_.channels));
      a_.line("str r2, {}", out_slot_);
    });
    return a_;
  }

 private:
  const std::string& sum(int64_t pixel, int64_t channel) const { return sums_[channel * dot_.pixels + pixel]; }

  void set_end(const std::string& slot, const std::string& pointer, int64_t bytes) {
    a_.line("mov r2, {}", pointer);
    a_.add("r2", bytes);
    a_.line("str r2, {}", slot);
  }

  void write_tile(int64_t tile) {
    const int64_t start = 4 * words_.all * tile;
    for (int64_t k = 0; k < dot_.channels; ++k) a_.transfer("ldr", sum(0, k), {"r1", start + 4 * k});
    write_steps(start, 0, peeled_);
    a_.repeat_until(passes_, "r0", x_end_slot_, {{"r0", 4 * each_}, {"r1", 4 * each_ * words_.step}},
                    [&] { write_steps(start, peeled_, each_); });

    const int64_t size = size_of(dot_.finish.dtype), first = size * dot_.channels * tile;
    a_.line("ldr r2, {}", out_slot_);
    a_.assume({"r2", 0});
    std::vector<std::string> free{free_.begin() + 1, free_.end()};
    if (!extended_.empty()) free.push_back(extended_);
    LoadRuns code{a_, free};
    for (int64_t k = 0; k < dot_.channels; ++k) {
      std::vector<std::string> constants;
      for (int64_t index = 0; index < dot_.finish.words(); ++index)
        constants.push_back(code.load("ldr", {"r1", start + 4 * (words_.constants + k * dot_.finish.words() + index)}));
      for (int64_t p = 0; p < dot_.pixels; ++p) {
        if (k + 1 < dot_.channels && dot_.is_raised(k + 1)) code.line("sub {0}, {0}, {1}", sum(p, k + 1), sum(p, k));
        dot_.finish.emit(code, sum(p, k), dot_.is_raised(k), constants);
        code.store(store_of(dot_.finish.dtype), sum(p, k), {"r2", first + size * (p * dot_.out_pitch + k)});
      }
    }
    code.flush();
    if (tile + 1 == unrolled_) {
      a_.move({"r2", size * dot_.channels * unrolled_});
      a_.line("str r2, {}", out_slot_);
    }
    a_.assume({"r2", 0});
  }

  void write_steps(int64_t start, int64_t first, int64_t count) {
    LoadRuns code{a_, free_};
    for (int64_t step = first; step < first + count; ++step) {
      std::vector<std::string> x;
      for (int64_t p = 0; p < dot_.pixels; ++p) x.push_back(code.load("ldr", {"r0", 2 * p * dot_.pitch + 4 * step}));
      // Pixel 0 comes last, since in the first step its register holds the start of every pixel's sum.
      const auto multiply = [&](int64_t k, const std::string& weights) {
        for (int64_t p = dot_.pixels; p-- > 0;)
          code.line("smlad {}, {}, {}, {}", sum(p, k), x[p], weights, sum(step == 0 ? 0 : p, k));
      };
      const auto extend = [&](const std::string& target, const std::string& word, const char* rotation) {
        if (offset_.empty())
          code.line("sxtb16 {}, {}{}", target, word, rotation);
        else
          code.line("sxtab16 {}, {}, {}{}", target, offset_, word, rotation);
      };
      for (int64_t k = 0; k < dot_.channels; k += words_.sharing) {
        const std::string word =
            code.load("ldr", {"r1", start + 4 * (words_.weights + step * words_.step + k / words_.sharing)});
        if (words_.sharing == 2 && k + 1 < dot_.channels) {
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

std::vector<int64_t> DspDot::table(const std::function<int64_t(int64_t, int64_t)>& weight,
                                   std::span<const std::vector<int64_t>> numbers) const {
  const auto half = [&](int64_t k, bool is_alone, int64_t c) {
    const int64_t a = weight(k, c), b = is_alone || packing == Packing::halves ? 0 : weight(k + 1, c);
    return (packing == Packing::bytes ? ((b - offset) & 0xff) * 256 + ((a - offset) & 0xff) : 256 * b + a) & 0xffff;
  };
  const int64_t sharing = TileWords{*this}.sharing;
  std::vector<int64_t> words;
  for (int64_t first = 0; first < tiles * channels; first += channels) {
    for (int64_t k = first; k < first + channels; ++k)
      words.push_back(numbers[k][0] + (is_raised(k - first) ? numbers[k - 1][0] : 0));
    for (int64_t c = 0; c < depth; c += 2) {
      for (int64_t k = 0; k < channels; k += sharing)
        words.push_back(half(first + k, k + 1 == channels, c) | half(first + k, k + 1 == channels, c + 1) << 16);
    }
    for (int64_t k = first; k < first + channels; ++k)
      words.insert(words.end(), numbers[k].begin() + 1, numbers[k].end());
  }
  return words;
}

MicroKernel DspDot::kernel() const { return DspDotWriter{*this}.write().finish(dsp_dot_meaning(*this)); }

}  // namespace convmill::cortex_m
