#include <fmt/format.h>

#include "targets/arm64/texts.h"

namespace convmill::arm64 {
namespace {

using cpu::for_each_register;

/// `@NAME(sum, a, b)` is one instruction. A pixel's few values come as a `float`, which is a plain load with any
/// offset; the intrinsics would load and then broadcast.
std::string assembly_helper(std::string_view name, std::string_view sum, std::string_view b, std::string_view assembly,
                            char b_registers = 'w') {
  return fmt::format(R"(@INLINE {1} @{0}({1} sum, int8x16_t a, {2} b) {{
  __asm__("{3}" : "+w"(sum) : "w"(a), "{4}"(b));
  return sum;
}})",
                     name, sum, b, assembly, b_registers);
}

/// The weights of one step for the lanes from `first`, as many as fill a register.
std::string weights_from(const VectorOp& op, int64_t first, int64_t step = 0) {
  const int64_t lane_bytes = op.dot.depth * size_of(op.dot.weights);
  const std::string offset =
      fmt::format("{}{}", first * op.dot.depth, step > 0 ? fmt::format(" + {} * $weights.0", step) : "");
  return register_at("$weights", offset, std::min<int64_t>((op.count - first) * lane_bytes, 16));
}

Text float_products(const VectorOp& op) {
  return {for_each_register(op.count, "$sum# = @fmla($sum#, (int8x16_t)@load_float32($weights + %o, %n), $pixel);"),
          {assembly_helper("fmla", "@floats", "float", "fmla %0.4s, %1.4s, %2.s[0]")},
          "fmla"};
}

/// smlal and fmlal widen half of a register of weights, by one of the pixel's two values.
Text widening_products(const VectorOp& op) {
  const bool is_real = is_float(op.dot.data);
  Text text{.mnemonic = is_real ? "fmlal" : "smlal"};
  for (int64_t step = 0; step < op.dot.steps; ++step) {
    for (int64_t first = 0; first < op.count; first += 4) {
      const bool is_upper = first % 8 != 0;
      const std::string mnemonic = text.mnemonic + (is_upper ? "2" : ""), name = fmt::format("{}_{}", mnemonic, step);
      text.code += fmt::format("$sum[{0}] = @{1}($sum[{0}], {2}, @bytes($pixel, 4));\n", first / 4, name,
                               weights_from(op, first / 8 * 8, step));
      text.helpers.push_back(assembly_helper(
          name, is_real ? "@floats" : "@ints", "int8x16_t",
          fmt::format("{} %0.4s, %1.{}h, %2.h[{}]", mnemonic, is_upper && !is_real ? 8 : 4, step), 'x'));
    }
  }
  return text;
}

/// Without sdot: two products of bytes fit 16 bits, and sadalp adds neighbouring such sums to a lane.
Text paired_products(const VectorOp& op) {
  Text text{"const int8x16_t first = @pair_0(@word($pixel)), second = @pair_1(@word($pixel));", {}, "smull"};
  for (const int step : {0, 1})
    text.helpers.push_back(fmt::format(R"(@INLINE int8x16_t @pair_{0}(float word) {{
  int8x16_t all;
  __asm__("dup %0.8h, %1.h[{0}]" : "=w"(all) : "w"(word));
  return all;
}})",
                                       step));
  for (int64_t first = 0; first < op.count; first += 4) {
    const bool is_upper = first % 8 != 0;
    const std::string name = is_upper ? "upper_pairs" : "lower_pairs";
    text.code += fmt::format("\n$sum[{0}] = vpadalq_s16($sum[{0}], @{1}({2}, first, {3}, second));", first / 4, name,
                             weights_from(op, first / 8 * 8), weights_from(op, first / 8 * 8, 1));
    text.helpers.push_back(fmt::format(R"(@INLINE int16x8_t @{0}(int8x16_t a, int8x16_t b, int8x16_t c, int8x16_t d) {{
  int16x8_t sums;
  __asm__("smull{1} %0.8h, %1.{2}b, %2.{2}b\n\tsmlal{1} %0.8h, %3.{2}b, %4.{2}b" : "=&w"(sums) : "w"(a), "w"(b), "w"(c), "w"(d));
  return sums;
}})",
                                       name, is_upper ? "2" : "", is_upper ? 16 : 8));
  }
  return text;
}

Text quad_products(const VectorOp& op) {
  const std::string name = op.dot.data == DType::uint8 ? "sudot" : "sdot";
  Text text{"", {assembly_helper(name, "@ints", "float", name + " %0.4s, %1.16b, %2.4b[0]")}, name};
  for (int64_t first = 0; first < op.count; first += 4)
    text.code +=
        fmt::format("$sum[{0}] = @{1}($sum[{0}], {2}, @word($pixel));\n", first / 4, name, weights_from(op, first));
  return text;
}

/// A register of sums has two channels of two pixels. A pixel on its own stands in for its neighbour, which has zeros.
Text matrix_products(const VectorOp& op) {
  Text text{fmt::format("const int8x16_t pixels = vcombine_s8(vld1_s8($pixel), {});",
                        op.times > 1 ? "vld1_s8($pixel + $pixel.0)" : "vdup_n_s8(0)"),
            {assembly_helper("smmla", "@ints", "int8x16_t", "smmla %0.4s, %1.16b, %2.16b")},
            "smmla"};
  for (int64_t first = 0; first < op.count; first += 2)
    text.code += fmt::format("\n$sum[{0}] = @smmla($sum[{0}], {1}, pixels);", first / 2, weights_from(op, first));
  return text;
}

Text pair_moves(const VectorOp& op) {
  std::string code;
  for (int64_t first = 0; first < op.count; first += 4) {
    const int64_t part = first / 4, upper = op.count - first > 2 ? 2 * part + 1 : 2 * part;
    for (int64_t k = 0; op.kind == VectorOp::Kind::interleave && 2 * part + k <= upper; ++k)
      code += fmt::format("$to[{0}] = vzip{1}q_s32($from:0[{2}], $from:{3}[{2}]);\n", 2 * part + k, k + 1, part,
                          op.times - 1);
    for (int64_t k = 0; op.kind == VectorOp::Kind::deinterleave && k < op.times; ++k)
      code += fmt::format("$to:{}[{}] = vuzp{}q_s32($from[{}], $from[{}]);\n", k, part, k + 1, 2 * part, upper);
  }
  return {code};
}

/// Four rows of eight channels are two registers, from which tbl takes each channel's column to its lane.
Text column_products(const VectorOp& op) {
  Text text{"",
            {assembly_helper("sdot_lanes", "@ints", "int8x16_t", "sdot %0.4s, %1.16b, %2.16b"),
             R"(@INLINE int8x16_t @columns(const int8_t *rows, int depth, uint32_t channel) {
  const uint32_t first = (uint32_t)(0x18100800 | UINT64_C(0x80808080) >> 8 * depth << 8 * depth), next = 0x01010101;
  const @words channels = {0, 1, 2, 3};
  return vqtbl2q_s8(vld1q_s8_x2(rows), (uint8x16_t)(first + (channels + channel) * next));
})"},
            "sdot"};
  for (int64_t first = 0; first < op.count; first += 4)
    text.code += fmt::format("$sum[{0}] = @sdot_lanes($sum[{0}], {1}, @columns($rows, {2}, {3}));\n", first / 4,
                             weights_from(op, first), op.times, first);
  return text;
}

/// Without sdot: the products of two rows are added in 16 bits.
Text row_products(const VectorOp& op) {
  const auto factors = [&](int64_t row) {
    return fmt::format("vld1_s8($rows + {}), vget_low_s8({})", 8 * row, weights_from(op, 0, row));
  };
  Text text{"int16x8_t products;", {}, "smull"};
  for (int64_t row = 0; row < op.times; row += 2) {
    text.code += fmt::format("\nproducts = vmull_s8({});", factors(row));
    if (row + 1 < op.times) text.code += fmt::format("\nproducts = vmlal_s8(products, {});", factors(row + 1));
    text.code += "\n$sum[0] = vaddw_s16($sum[0], vget_low_s16(products));";
    if (op.count > 4) text.code += "\n$sum[1] = vaddw_high_s16($sum[1], products);";
  }
  return text;
}

}  // namespace

Text product_text(const VectorOp& op) {
  if (op.kind == VectorOp::Kind::dot_down) return op.dot.depth == 4 ? column_products(op) : row_products(op);
  if (op.kind != VectorOp::Kind::dot) return pair_moves(op);
  if (op.dot.data == DType::float32) return float_products(op);
  switch (op.dot.depth) {
    case 1: return widening_products(op);
    case 2: return paired_products(op);
    case 4: return quad_products(op);
    default: return matrix_products(op);
  }
}

}  // namespace convmill::arm64
