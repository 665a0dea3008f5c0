#include <fmt/format.h>

#include <algorithm>

#include "lower/implicit_gemm.h"
#include "targets/x86/amx.h"

namespace convmill::x86 {
namespace {

using namespace ir;
using enum DType;

constexpr int64_t tile_rows = GemmShape::tile_rows, row_bytes = GemmShape::row_bytes, side = GemmShape::side;

/// The instructions on the sums of 32 pixels by one or two `halves` of 16 channels. The sums of the pixels' half p and
/// the channels' half h are in tile 2 * p + h, the pixels in 4 + p, and the weights in 6 + h.
class TileInstructions {
 public:
  explicit TileInstructions(int64_t halves) : halves_{halves} {}

  /// gcc does not know that a tile's load reads memory, so the copies before it must be fenced off.
  Instruction clear(DType dtype) const {
    const Operand sum = sums(Role::out, dtype);
    return {.name = name("clear", dtype),
            .operands = {sum},
            .meaning = each_sum({Store{at(sum), constant(dtype, 0)}}),
            .text = "(void)$sum;\n__asm__ __volatile__(\"\" : : : \"memory\");\n" +
                    for_each_tile([](int64_t p, int64_t h) { return fmt::format("_tile_zero({});\n", 2 * p + h); })};
  }

  Instruction store(DType dtype) const {
    const Operand sum = sums(Role::in, dtype), to = operand(Role::out, "to", dtype, {side, side});
    return {.name = name("store", dtype),
            .operands = {to, sum},
            .meaning = each_sum({Store{at(to), load(at(sum))}}),
            .text = for_each_tile([](int64_t p, int64_t h) {
              return fmt::format("_tile_stored({}, $to + {}, {});\n", 2 * p + h, (p * side + h) * tile_rows, side * 4);
            })};
  }

  /// For data of this type. Each float32 has come as two bfloat16, and three of their four products count.
  Instruction multiply(DType data) const {
    const bool is_split = data == float32;
    const DType narrow = is_float(data) ? bfloat16 : data, wide = is_float(data) ? float32 : int32;
    const int64_t block = row_bytes / size_of(narrow), depth = block / tile_rows;
    const Shape of_weights{2, tile_rows, tile_rows, depth};
    const Operand sum = sums(Role::inout, wide), pixels = operand(Role::in, "pixels", narrow, {side, block}),
                  low_pixels = operand(Role::in, "low_pixels", narrow, {side, block}),
                  weights = operand(Role::in, "weights", is_float(data) ? bfloat16 : int8, of_weights),
                  low_weights = operand(Role::in, "low_weights", bfloat16, of_weights);
    const Var word{"word"}, j{"j"};
    const auto product = [&](const Operand& a, const Operand& b) {
      return cast(wide, a(row_, word * depth + j)) * cast(wide, b(half_, word, column_, j));
    };
    Expr products = product(pixels, weights);
    if (is_split) products = product(pixels, low_weights) + products + product(low_pixels, weights);
    const Ref dot = scalar("dot", wide);
    const Block step = with_sum(dot, 0, nest({{word, j}}, {tile_rows, depth}, {Reduce{Op::add, dot, products}}),
                                Reduce{Op::add, at(sum), load(dot)});

    const std::string operation = is_float(data) ? "dpbf16ps" : data == int8 ? "dpbssd" : "dpbusd";
    const auto pass = [&](std::string_view a, std::string_view b) {
      return one_pass(operation, tile_rows * block, a, b);
    };
    return {.name = name("multiply", data),
            .mnemonic = "t" + operation,
            .operands = is_split ? std::vector{sum, pixels, weights, low_pixels, low_weights}
                                 : std::vector{sum, pixels, weights},
            .meaning = each_sum(step),
            .text = is_split ? pass("pixels", "low_weights") + pass("", "weights") + pass("low_pixels", "")
                             : pass("pixels", "weights")};
  }

 private:
  std::string name(std::string_view verb, DType dtype) const {
    return fmt::format("amx.{}_{}_32x{}", verb, name_of(dtype), halves_ * tile_rows);
  }
  static Operand sums(Role role, DType dtype) { return operand(role, "sum", dtype, {side, side}, tile_memory); }
  Ref at(const Operand& tile) const { return tile.at(row_, half_ * tile_rows + column_); }
  Block each_sum(Block body) const {
    return nest({{row_, half_, column_}}, {side, halves_, tile_rows}, std::move(body));
  }

  std::string for_each_tile(const std::function<std::string(int64_t, int64_t)>& statement) const {
    std::string text;
    for (int64_t p = 0; p < 2; ++p)
      for (int64_t h = 0; h < halves_; ++h) text += statement(p, h);
    return text;
  }

  /// A product for each tile of sums. It loads the operands that are named, each just before
  /// its first use, and otherwise keeps those of the last pass. Weights go by once, so they are kept out of L1.
  std::string one_pass(const std::string& operation, int64_t tile_elements, std::string_view pixels,
                       std::string_view weights) const {
    return for_each_tile([&](int64_t p, int64_t h) {
      std::string text;
      if (h == 0 && !pixels.empty())
        text += fmt::format("_tile_loadd({}, ${} + {}, {});\n", 4 + p, pixels, p * tile_elements, row_bytes);
      if (p == 0 && !weights.empty())
        text += fmt::format("_tile_stream_loadd({}, ${} + {}, {});\n", 6 + h, weights, h * tile_elements, row_bytes);
      return text + fmt::format("_tile_{}({}, {}, {});\n", operation, 2 * p + h, 4 + p, 6 + h);
    });
  }

  int64_t halves_;
  Var row_{"row"}, half_{"half"}, column_{"column"};
};

/// The first `count` of `size` elements come from memory, and the rest are zero.
Expr element_or_zero(const Operand& from, const Var& at, int64_t size) {
  const int64_t count = from.buffer->shape[0];
  return count == size ? from(at) : select(less(at, count), from(at), constant(from.buffer->dtype, 0));
}

Instruction fill_row(DType dtype, int64_t count) {
  const int64_t size = row_bytes / size_of(dtype);
  const Operand to = operand(Role::out, "to", dtype, {size}), from = operand(Role::in, "from", dtype, {count});
  const Var at{"at"};
  const std::string value = count == size ? "_mm512_loadu_si512($from)"
                                          : fmt::format("_mm512_maskz_loadu_epi{}({:#x}u, $from)", 8 * size_of(dtype),
                                                        (uint64_t{1} << count) - 1);
  return {.name = fmt::format("amx.fill_row_{}_x{}", name_of(dtype), count),
          .operands = {to, from},
          .meaning = {For{at, size, {Store{to.at(at), element_or_zero(from, at, size)}}}},
          .text = fmt::format("_mm512_storeu_si512($to, {});", value)};
}

constexpr const char* split_helper = R"(static inline __m512 @within_bfloat16(__m512 x) {
  const __mmask16 is_finite = _mm512_cmp_ps_mask(_mm512_sub_ps(x, x), _mm512_setzero_ps(), _CMP_EQ_OQ);
  return _mm512_maskz_min_ps(is_finite, _mm512_max_ps(x, _mm512_set1_ps(-3.38953139e38f)), _mm512_set1_ps(3.38953139e38f));
}
static inline __m512 @less_bfloat16(__m512 x, __m256i high) {
  return _mm512_sub_ps(x, _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(high), 16)));
}
static inline void @split_row(uint16_t *high, uint16_t *low, __m512 first, __m512 second) {
  const __m512i both = (__m512i)_mm512_cvtne2ps_pbh(@within_bfloat16(second), @within_bfloat16(first));
  _mm512_storeu_si512(high, both);
  _mm512_storeu_si512(low, (__m512i)_mm512_cvtne2ps_pbh(@less_bfloat16(second, _mm512_extracti64x4_epi64(both, 1)),
                                                        @less_bfloat16(first, _mm512_castsi512_si256(both))));
})";

Instruction split_row(int64_t count) {
  constexpr int64_t size = 32, lanes = 16;
  const Operand high = operand(Role::out, "high", bfloat16, {size}), low = operand(Role::out, "low", bfloat16, {size}),
                from = operand(Role::in, "from", float32, {count});
  const Var at{"at"};
  const Expr value = element_or_zero(from, at, size);
  const auto vector = [&](int64_t first) -> std::string {
    if (count <= first) return "_mm512_setzero_ps()";
    if (count >= first + lanes) return fmt::format("_mm512_loadu_ps($from + {})", first);
    return fmt::format("_mm512_maskz_loadu_ps({:#x}, $from + {})", (1 << (count - first)) - 1, first);
  };
  return {.name = fmt::format("amx.split_row_x{}", count),
          .operands = {high, low, from},
          .meaning = {For{at, size, {Store{high.at(at), high_part(value)}, Store{low.at(at), low_part(value)}}}},
          .text = fmt::format("@split_row($high, $low, {}, {});", vector(0), vector(lanes)),
          .helpers = {split_helper}};
}

/// The palette, the row to start at, 14 zeros, 16 bits for each of 16 tiles' widths in bytes, and 8 for their rows.
constexpr const char* configuration_helper =
    R"(static const uint8_t @tile_configuration[64] __attribute__((aligned(64))) = {
    1,  0,  0,  0,  0,  0,  0,  0,  0,  0, 0,  0, 0,  0, 0,  0,
    64, 0,  64, 0,  64, 0,  64, 0,  64, 0, 64, 0, 64, 0, 64, 0,
    0,  0,  0,  0,  0,  0,  0,  0,  0,  0, 0,  0, 0,  0, 0,  0,
    16, 16, 16, 16, 16, 16, 16, 16, 0,  0, 0,  0, 0,  0, 0,  0};)";

}  // namespace

const std::vector<Instruction>& amx_instructions() {
  static const std::vector<Instruction> instructions = [] {
    std::vector<Instruction> all{
        {.name = "amx.configure", .text = "_tile_loadconfig(@tile_configuration);", .helpers = {configuration_helper}},
        {.name = "amx.release", .text = "_tile_release();"}};
    for (const int64_t halves : {1, 2}) {
      const TileInstructions tiles{halves};
      for (const DType dtype : {int32, float32}) all.insert(all.end(), {tiles.clear(dtype), tiles.store(dtype)});
      for (const DType data : {int8, uint8, bfloat16, float32}) all.push_back(tiles.multiply(data));
    }
    for (const DType dtype : {int8, uint8, bfloat16})
      for (int64_t count = row_bytes / size_of(dtype); count > 0; --count) all.push_back(fill_row(dtype, count));
    for (int64_t count = row_bytes / size_of(bfloat16); count > 0; --count) all.push_back(split_row(count));
    return all;
  }();
  return instructions;
}

void configure_tiles(Kernel& kernel) {
  const auto call = [](std::string_view name) {
    return Call{&*std::ranges::find(amx_instructions(), name, &Instruction::name)};
  };
  kernel.body.insert(kernel.body.begin(), call("amx.configure"));
  kernel.body.emplace_back(call("amx.release"));
}

}  // namespace convmill::x86
