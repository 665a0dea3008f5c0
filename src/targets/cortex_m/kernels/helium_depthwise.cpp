#include "targets/cortex_m/kernels/helium_depthwise.h"

#include "support/lists.h"
#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

/// The tap across that a lane of a patch reads. The last patch starts early rather than end late, and a narrow window
/// reads its last column again.
int64_t tap_in_lane(const HeliumDepthwise& spec, int64_t patch, int64_t lane) {
  return std::min(4 * patch, std::max<int64_t>(spec.taps_across - 4, 0)) + std::min(lane, spec.taps_across - 1);
}

Instruction helium_depthwise_meaning(const HeliumDepthwise& spec) {
  const int64_t filters = spec.channels * spec.multiplier, rows = spec.patch_rows();
  const Walk walk = spec.walk();
  const Operand x = operand(Role::in, "x", spec.dtype, {spec.patches_down() * spec.in_columns * spec.channels * rows});
  const Operand table = operand(Role::in, "table", spec.dtype, concatenated<int64_t>({{filters}, walk.extents}));
  const Operand out = operand(Role::out, "out", DType::int32, {spec.rows, spec.columns, filters})
                          .strided({spec.out_row_pitch, spec.out_pitch, 1});
  const Var y{"y"}, j{"j"}, k{"k"}, &row = walk.loops.back();
  const Expr weight = cast(DType::int32, table(k, walk.loops[0], walk.loops[1], walk.loops[2], row - y));
  const Expr product =
      cast(DType::int32, x((j * spec.stride * spec.channels + k / spec.multiplier) * rows + walk.offset)) *
      select(less(row, y), 0, weight);
  return {.name = "helium.depthwise",
          .mnemonic = "vmladav",
          .operands = {x, table, out},
          .meaning =
              nest({{y, j, k}}, out.buffer->shape, summed_in(out.at(y, j, k), 0, walk.loops, walk.extents, product))};
}

/// q7 holds the addresses of a patch's four words. The table's pointer is r1 and the result's r3.
class HeliumDepthwiseWriter {
 public:
  explicit HeliumDepthwiseWriter(const HeliumDepthwise& spec)
      : s_{spec}, patches_{spec.patches_down() * spec.patches_across()}, column_bytes_{4 * spec.channels} {}

  const Assembly& write() {
    a_.line("mov r3, r2");
    if (s_.rows > 1) a_.line("mov r5, r2");
    if (s_.rows > 1) a_.trail("r5");
    for (int64_t lane = 0; lane < 4; ++lane) {
      a_.line("vmov.32 q7[{}], r0", lane);
      a_.add("r0", (tap_in_lane(s_, 0, std::min<int64_t>(lane + 1, 3)) - tap_in_lane(s_, 0, lane)) * s_.dilation *
                       column_bytes_);
    }
    for (const char* pointer : {"q7", "r1", "r3"}) a_.trail(pointer);
    // A gather reaches 508 bytes. Columns that are further apart cost an addition, which four filters share.
    const bool is_far = column_bytes_ * s_.stride > 500;
    const int64_t together = patches_ * s_.rows == 1 && (is_far || s_.columns <= 12) && s_.columns <= 24 ? 4 : 2;
    const auto write_all = [&](int64_t filters, int64_t x_step) {
      const auto write = [&](int64_t first, int64_t count) {
        if (s_.rows > 1)
          write_two_rows(first, count);
        else
          write_filters(first, count, x_step);
      };
      Assembly::Steps steps{{"q7", x_step * together}, {"r1", 16 * patches_ * together}, {"r3", 4 * together}};
      if (s_.rows > 1) steps["r5"] = 4 * together;
      a_.repeat(filters / together, "lr", steps, [&] { write(0, together); });
      if (filters % together > 0) write(filters - filters % together, filters % together);
    };
    if (s_.multiplier == 1)
      write_all(s_.channels, 4);
    else
      a_.repeat(s_.channels, "r5", {{"q7", 4}, {"r1", 16 * patches_ * s_.multiplier}, {"r3", 4 * s_.multiplier}},
                [&] { write_all(s_.multiplier, 0); });
    return a_;
  }

 private:
  /// Up to four vectors of weights stay in registers for the whole row. More are loaded for every three columns.
  void write_filters(int64_t first, int64_t count, int64_t x_step) {
    Pipes code{a_};
    const auto sum = [&](int64_t j, int64_t k) { return fmt::format("r{}", (j * round_up(count, 2) + k) % 6 * 2); };
    const int64_t width = patches_ == 1 ? s_.columns : 3;
    const bool is_resident = count * patches_ <= 4;
    const int64_t held = is_resident ? count * patches_ : count;
    int64_t turn = 0;
    for (int64_t start = 0; start < s_.columns; start += width) {
      for (int64_t patch = 0; patch < patches_; ++patch) {
        const int64_t corner =
            patch / s_.patches_across() * s_.in_columns + tap_in_lane(s_, patch % s_.patches_across(), 0) * s_.dilation;
        for (int64_t j = start; j < std::min(start + width, s_.columns); ++j) {
          for (int64_t k = 0; k < count; ++k) {
            const std::string weights = vector_register(is_resident ? patch * count + k : k),
                              taps = vector_register(held + turn++ % 3);
            if (j == (is_resident ? 0 : start))
              code.load("vldrb.u8", weights, {"r1", 16 * ((first + k) * patches_ + patch)});
            code.load("vldrw.u32", taps, {"q7", (corner + j * s_.stride) * column_bytes_ + (first + k) * x_step});
            code.compute(fmt::format("vmladav{}.s{}", patch > 0 ? "a" : "", 8 * size_of(s_.dtype)),
                         {sum(j, k), taps, weights});
            if (patch + 1 < patches_) continue;
            // STRD needs only a word's alignment.
            const int64_t out = 4 * (j * s_.out_pitch + first + k / 2 * 2);
            if (k % 2 == 1)
              code.store("strd", {sum(j, k - 1), sum(j, k)}, {"r3", out});
            else if (k + 1 == count)
              code.store("str", {sum(j, k)}, {"r3", out});
          }
        }
      }
    }
    code.flush();
  }

  /// One filter or two, whose weights for the upper row are in q0 and q1, and for the lower in q2 and q3.
  void write_two_rows(int64_t first, int64_t count) {
    Pipes code{a_};
    for (int64_t k = 0; k < count; ++k) {
      code.load("vldrb.u8", vector_register(k), {"r1", 16 * (first + k)});
      code.compute("vshl.i32", {vector_register(2 + k), vector_register(k), "#8"});
    }
    for (int64_t j = 0; j < s_.columns; ++j) {
      const auto taps = [&](int64_t k) { return vector_register(4 + (j * count + k) % 3); };
      for (int64_t k = 0; k < count; ++k)
        code.load("vldrw.u32", taps(k), {"q7", j * s_.stride * column_bytes_ + 4 * (first + k)});
      for (int64_t y = 0; y < 2; ++y) {
        std::vector<std::string> sums;
        for (int64_t k = 0; k < count; ++k) {
          sums.push_back(fmt::format("r{}", (4 * j + 2 * y + k) % 6 * 2));
          code.compute("vmladav.s8", {sums[k], taps(k), vector_register(2 * y + k)});
        }
        code.store(count > 1 ? "strd" : "str", sums,
                   {y == 0 ? "r3" : "r5", 4 * (y * s_.out_row_pitch + j * s_.out_pitch + first)});
      }
    }
    code.flush();
  }

  const HeliumDepthwise& s_;
  int64_t patches_, column_bytes_;
  Assembly a_{Isa::helium, "r12"};
};

}  // namespace

Walk HeliumDepthwise::walk() const {
  const Var down{"down"}, across{"across"}, lane{"lane"}, row{"row"};
  const Expr tap = min(across * 4, std::max<int64_t>(taps_across - 4, 0)) + min(lane, taps_across - 1);
  return {.loops = {down, across, lane, row},
          .extents = {patches_down(), patches_across(), 4, patch_rows()},
          .offset = (down * in_columns + tap * dilation) * (channels * patch_rows()) + row};
}

MicroKernel HeliumDepthwise::kernel() const {
  return HeliumDepthwiseWriter{*this}.write().finish(helium_depthwise_meaning(*this));
}

}  // namespace convmill::cortex_m
