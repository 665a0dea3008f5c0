#include "targets/cortex_m/asm/pipes.h"
#include "targets/cortex_m/kernels/scale.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// Three rows go side by side, so that they share each load from the table. VLD2 parts even channels from odd ones, and
/// narrowing into the bottom and top halves of lanes joins them again. The shift is a second multiplication, which also
/// adds the zero point and leaves the integer pipe to the rest. If the narrowing can take most of the shift, that
/// multiplication has 8 lanes.
class HeliumScaleWriter {
 public:
  explicit HeliumScaleWriter(const Scale& scale) : s_{scale}, scaling_{scale.form}, size_{size_of(scaling_.dtype)} {}

  const Assembly& write() {
    if (const int64_t rest = s_.channels % Scale::group; rest > 0) {
      a_.set("r12", rest);
      a_.line("vctp.16 r12");
    }
    a_.set("r8", s_.zero_point);
    if (has_limits()) a_.set("r10", scaling_.limits.low);
    if (has_limits()) a_.set("r11", scaling_.limits.high);
    for (int64_t row = 1; row < std::min<int64_t>(s_.pixels, 3); ++row) {
      a_.line("mov {}, r0", sums_.at(row));
      a_.line("mov {}, r2", outs_.at(row));
    }
    for (const char* pointer : {"r0", "r1", "r2", "r3", "r4", "r5", "r6"}) a_.trail(pointer);
    const int64_t third = s_.pixels / 3;
    write_rows(third, {0, third, 2 * third});
    if (s_.pixels % 3 == 1) write_rows(1, {3 * third});
    if (s_.pixels % 3 == 2) write_rows(1, {3 * third, 3 * third + 1});
    return a_;
  }

 private:
  bool has_limits() const { return !scaling_.limits.contains(Interval::of(scaling_.dtype)); }

  /// `count` rows from each of `starts`.
  void write_rows(int64_t count, const std::vector<int64_t>& starts) {
    Assembly::Steps down, across{{"r1", 4 * s_.group_words()}};
    for (size_t row = 0; row < starts.size(); ++row) {
      down.insert({{sums_.at(row), 4 * s_.pitch}, {outs_.at(row), size_ * s_.out_pitch}});
      across.insert({{sums_.at(row), 4 * Scale::group}, {outs_.at(row), size_ * Scale::group}});
    }
    const int64_t whole = s_.channels / Scale::group, groups = ceil_div(s_.channels, Scale::group);
    const int64_t most = std::max<int64_t>(s_.loop_bytes / (scaling_.lowers_negatives ? 300 : 250), 1);
    a_.unroll(count, most / groups, groups <= most ? "lr" : "r9", down, [&](int64_t first, int64_t rows) {
      Pipes code{a_};
      for (int64_t down_by = first; down_by < first + rows; ++down_by) {
        const auto write = [&](int64_t group, int64_t some) {
          while (some-- > 0) write_group(code, starts, down_by, group++);
          if (groups > most) code.flush();
        };
        a_.unroll(whole, most, "lr", across, write);
        write(whole, groups - whole);
      }
      code.flush();
    });
  }

  void write_group(Pipes& code, const std::vector<int64_t>& starts, int64_t down_by, int64_t group) const {
    const int64_t rows = std::ssize(starts), first = group * Scale::group, table = 4 * group * s_.group_words();
    const bool narrows = scaling_.narrows_by > 0;
    // With fewer rows there are registers enough for neighbouring groups to overlap.
    const int64_t bank = rows == 1 ? group % 2 * 4 : 0, spare = rows == 1 ? bank + 2 : 6;
    const auto vector = [&](int64_t row, int64_t half) { return vector_register(bank + 2 * row + half); };
    for (int64_t row = 0; row < rows; ++row)
      code.shuffle("vld2.32", {vector(row, 0), vector(row, 1)},
                   {sums_.at(row), 4 * ((starts[row] + down_by) * s_.pitch + first)});
    for (int64_t step = 0; step < (narrows ? 4 : 6); ++step) {
      const int64_t half = step % 2;
      const std::string numbers = vector_register(spare + half);
      for (int64_t row = 0; row < rows && step >= 4 && scaling_.lowers_negatives; ++row) {
        code.compute("vshr.s32", {numbers, vector(row, half), "#31"});
        code.compute("vadd.i32", {vector(row, half), vector(row, half), numbers});
      }
      code.load("vldrw.u32", numbers, {"r1", table + 16 * step});
      for (int64_t row = 0; row < rows; ++row) {
        const std::string v = vector(row, half);
        if (step < 4)
          code.compute(step < 2 ? "vadd.i32" : scaling_.truncates ? "vqdmulh.s32" : "vqrdmulh.s32", {v, v, numbers});
        else
          code.compute("vqrdmlash.s32", {v, numbers, "r8"});
      }
    }
    if (narrows) code.load("vldrw.u32", vector_register(spare), {"r1", table + 64});
    for (int64_t row = 0; row < rows; ++row) {
      const std::string v = vector(row, 0);
      for (const int half : {0, 1}) {
        if (narrows)
          code.narrow(half == 1, v, vector(row, half), scaling_.narrows_by);
        else
          code.compute(half == 1 ? "vqmovnt.s32" : "vqmovnb.s32", {v, vector(row, half)});
      }
      if (narrows) code.compute("vqrdmlash.s16", {v, vector_register(spare), "r8"});
    }
    if (has_limits()) code.compute("vdup.16", {vector_register(spare), "r10"});
    if (has_limits()) code.compute("vdup.16", {vector_register(spare + 1), "r11"});
    for (int64_t row = 0; row < rows; ++row) {
      const std::string v = vector(row, 0);
      if (has_limits()) code.compute("vmax.s16", {v, v, vector_register(spare)});
      if (has_limits()) code.compute("vmin.s16", {v, v, vector_register(spare + 1)});
      if (!has_limits() && size_ == 1)
        code.compute(scaling_.dtype == DType::int8 ? "vqmovnb.s16" : "vqmovunb.s16", {v, v});
      code.store(fmt::format("vstr{}{}.16", size_ == 1 ? 'b' : 'h', first + Scale::group > s_.channels ? "t" : ""), {v},
                 {outs_.at(row), size_ * ((starts[row] + down_by) * s_.out_pitch + first)});
    }
  }

  const Scale& s_;
  const ScalingForm& scaling_;
  int64_t size_;
  std::array<std::string, 3> sums_{"r0", "r3", "r4"}, outs_{"r2", "r5", "r6"};
  Assembly a_{Isa::helium, "r12"};
};

}  // namespace

MicroKernel helium_scale(const Scale& scale) {
  const bool narrows = scale.form.narrows_by > 0;
  const auto entry = [&](const Expr& k, int n) {
    return k / Scale::group * scale.group_words() + n * Scale::group + k % 2 * (narrows && n == 2 ? 0 : 4) +
           k % Scale::group / 2;
  };
  const auto divider = [&](const Expr& word, const Expr& k) {
    return narrows ? cast(DType::int64, cast(DType::int16, apply(Op::shift_right, {word, k % 2 * 16}))) * (1 << 17)
                   : cast(DType::int64, word) * 2;
  };
  return HeliumScaleWriter{scale}.write().finish(scale.meaning("helium.scale", entry, divider));
}

}  // namespace convmill::cortex_m
