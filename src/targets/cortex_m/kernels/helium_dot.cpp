#include "targets/cortex_m/kernels/helium_dot.h"

#include "targets/cortex_m/asm/pipes.h"

namespace convmill::cortex_m {
namespace {

using namespace ir;

Instruction helium_dot_meaning(const HeliumDot& dot) {
  const Tiling& t = dot.tiling;
  const Operand x = operand(Role::in, "x", dot.dtype, {t.rows(), dot.depth}).strided({t.pitch, 1});
  const Operand table =
      operand(Role::in, "table", DType::int8, {t.channel_tiles, dot.vectors(), t.channels, dot.lanes});
  const Operand out = operand(Role::out, "out", DType::int32, {t.rows(), t.filters()}).strided({t.out_pitch, 1});
  const Var p{"p"}, k{"k"};
  const Walk walk = HeliumDot::walk(dot.depth, dot.lanes);
  const Expr weight = cast(DType::int32, table(k / t.channels, walk.loops[0], k % t.channels, walk.loops[1]));
  const Expr product = cast(DType::int32, x(p, walk.offset)) * (weight + dot.offset);
  return {.name = "helium.dot",
          .mnemonic = "vmladav",
          .operands = {x, table, out},
          .meaning = nest({{p, k}}, out.buffer->shape, summed_in(out.at(p, k), 0, walk.loops, walk.extents, product))};
}

/// Sums must lie in even registers. So the rows' pointers are r1, r3 and r5, the table's is r7 and the result's r9.
class HeliumDotWriter {
 public:
  explicit HeliumDotWriter(const HeliumDot& dot)
      : dot_{dot},
        size_{size_of(dot.dtype)},
        tile_bytes_{dot.vectors() * dot.tiling.channels * dot.lanes},
        most_vectors_{
            std::max<int64_t>(dot.loop_bytes / (4 * (dot.tiling.pixels * dot.tiling.channels + dot.tiling.pixels +
                                                     dot.tiling.channels * (dot.offset != 0 ? 2 : 1))),
                              4)},
        resident_{is_looped()                              ? 0
                  : dot.tiling.pixels * dot.vectors() <= 6 ? dot.vectors()
                  : dot.tiling.pixels == 1                 ? 6
                                                           : 0} {}

  const Assembly& write() {
    a_.line("str r3, {}", Assembly::slot(0));
    a_.line("mov r9, r2");
    a_.line("mov r7, r1");
    a_.trail("r7");
    if (dot_.offset != 0) a_.set("r12", dot_.offset);
    Assembly::Steps down{{"r9", 4 * t_.out_pitch * t_.pixels}};
    for (int64_t p = 0; p < t_.pixels; ++p) {
      a_.line("mov {}, r0", row_pointer(p));
      a_.trail(row_pointer(p));
      down[row_pointer(p)] = size_ * t_.pitch * t_.pixels;
    }
    a_.repeat_counted(Assembly::slot(0), down, [&] {
      Pipes code{a_};
      for (int64_t at = 0; at < resident_ * t_.pixels; ++at)
        load_x(code, vector_register(at), at % t_.pixels, at / t_.pixels);
      const int64_t most_tiles = std::min<int64_t>(most_vectors_ / (dot_.vectors() + 1), 8);
      if (t_.channel_tiles > most_tiles) code.flush();
      a_.unroll(t_.channel_tiles, most_tiles, is_looped() ? "r11" : "lr",
                {{"r7", tile_bytes_}, {"r9", 4 * t_.channels}}, [&](int64_t tile, int64_t count) {
                  while (count-- > 0) write_tile(code, tile++);
                  code.flush();
                });
    });
    return a_;
  }

 private:
  bool is_looped() const { return dot_.vectors() > most_vectors_; }
  static std::string row_pointer(int64_t pixel) { return fmt::format("r{}", 2 * pixel + 1); }
  /// Small tiles take turns among the registers, so that one can start while the last is being stored.
  std::string sum(int64_t tile, int64_t pixel, int64_t channel) const {
    return fmt::format("r{}", ((tile * t_.pixels + pixel) * t_.channels + channel) % 6 * 2);
  }

  void load_x(Pipes& code, const std::string& target, int64_t pixel, int64_t vector) const {
    const int64_t start = std::min(vector * dot_.lanes, dot_.depth - dot_.lanes);
    code.load(vector_load_of(dot_.dtype, dot_.lanes), target, {row_pointer(pixel), size_ * (pixel * t_.pitch + start)});
  }

  void write_tile(Pipes& code, int64_t tile) {
    const auto write = [&](int64_t vector, int64_t count) {
      while (count-- > 0) write_vector(code, tile, vector++);
      if (is_looped()) code.flush();
    };
    if (is_looped()) {
      // The first vector starts the sums, and the last may overlap.
      Assembly::Steps steps{{"r7", t_.channels * dot_.lanes}};
      for (int64_t p = 0; p < t_.pixels; ++p) steps[row_pointer(p)] = size_ * dot_.lanes;
      write(0, 1);
      a_.unroll(dot_.vectors() - 2, most_vectors_ - 2, "lr", steps,
                [&](int64_t first, int64_t count) { write(first + 1, count); });
      write_vector(code, tile, dot_.vectors() - 1);
    } else {
      write(0, dot_.vectors());
    }
    for (int64_t p = 0; p < t_.pixels; ++p) {
      for (int64_t k = 0; k < t_.channels; k += 2) {
        const Address out{"r9", 4 * (p * t_.out_pitch + tile * t_.channels + k)};
        if (k + 1 < t_.channels)
          code.store("strd", {sum(tile, p, k), sum(tile, p, k + 1)}, out);
        else
          code.store("str", {sum(tile, p, k)}, out);
      }
    }
  }

  void write_vector(Pipes& code, int64_t tile, int64_t vector) {
    const int64_t first_free = resident_ * t_.pixels;
    const int64_t x_registers = resident_ == dot_.vectors() ? 0 : resident_ > 0 ? 1 : 4;
    std::vector<std::string> x, weights;
    for (int64_t p = 0; p < t_.pixels; ++p) {
      for (int64_t k = 0; k < t_.channels; ++k) {
        if (p == 0) {
          const int64_t first = first_free + x_registers;
          const std::string& loaded = weights.emplace_back(vector_register(first + weights_turn_++ % (8 - first)));
          code.load(vector_load_of(DType::int8, dot_.lanes), loaded,
                    {"r7", tile * tile_bytes_ + (vector * t_.channels + k) * dot_.lanes});
          if (dot_.offset != 0) code.compute("vadd.i16", {loaded, loaded, "r12"});
        }
        if (k == 0) {
          x.push_back(
              vector_register(vector < resident_ ? vector * t_.pixels + p : first_free + x_turn_++ % x_registers));
          if (vector >= resident_) load_x(code, x[p], p, vector);
        }
        code.compute(fmt::format("vmladav{}.s{}", vector > 0 ? "a" : "", 128 / dot_.lanes),
                     {sum(tile, p, k), x[p], weights[k]});
      }
    }
  }

  const HeliumDot& dot_;
  const Tiling& t_ = dot_.tiling;
  int64_t size_, tile_bytes_, most_vectors_;
  /// So many of each row's vectors stay in registers for all the tiles. Other loads take registers in turn.
  int64_t resident_, x_turn_ = 0, weights_turn_ = 0;
  Assembly a_{Isa::helium, "r0", 1};
};

}  // namespace

Walk HeliumDot::walk(int64_t depth, int64_t lanes) {
  const Var vector{"vector"}, lane{"lane"};
  return {{vector, lane}, {ceil_div(depth, lanes), lanes}, min(vector * lanes, depth - lanes) + lane};
}

std::vector<int64_t> HeliumDot::table(const Matrix& weights) const {
  std::vector<int64_t> bytes;
  for (int64_t first = 0; first < tiling.filters(); first += tiling.channels) {
    for (int64_t start = 0; start < depth; start += lanes)
      for (int64_t at = 0; at < tiling.channels * lanes; ++at)
        bytes.push_back(weights(first + at / lanes, start + at % lanes) - offset);
  }
  return bytes;
}

MicroKernel HeliumDot::kernel() const {
  return HeliumDotWriter{*this}.write().finish(helium_dot_meaning(*this), tiling.pixel_tiles);
}

}  // namespace convmill::cortex_m
