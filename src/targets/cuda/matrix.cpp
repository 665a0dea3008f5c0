#include "targets/cuda/matrix.h"

#include <fmt/format.h>

#include "emit/c_expr.h"
#include "targets/cuda/moves.h"

namespace convmill::cuda {

const char* const wmma_fragments = R"(
template <class Word, int count>
struct @fragment {
  Word word[count];
};
)";

namespace {

using namespace ir;

constexpr const char* descriptor_helper =
    R"(/* How wgmma reads the rows of a swizzled tile. tcgen05.mma wants bit 46 set too. */
template <int row_bytes>
static __device__ inline uint64_t @descriptor(const void *first) {
  constexpr uint64_t swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3, eight_rows = 8 * row_bytes / 16;
  return swizzle << 62 | eight_rows << 32 | 1 << 16 | (@shared_address(first) & 0x3ffff) >> 4;
})";

constexpr const char* ldmatrix_helper =
    R"(/* Loads 16 rows of 32 bytes, given the start of the first. Each lane names one 16-byte piece, in the order that the
   factor's registers have. The rows are swizzled, and the first is a multiple of 16. */
template <int row_bytes, bool is_b, bool is_tf32>
static __device__ inline uint4 @ldmatrix(const void *first) {
  const uint32_t lane = threadIdx.x % 32, row = is_b ? lane % 8 + lane / 16 * 8 : lane % 16;
  const uint32_t piece = (is_b ? lane / 8 % 2 : lane / 16) * 16 ^ (row * row_bytes >> 3 & (row_bytes - 16));
  uint32_t r[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"((@shared_address(first) + row * row_bytes) ^ piece) : "memory");
  for (int k = 0; is_tf32 && k < 4; ++k) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[k]) : "f"(__uint_as_float(r[k])));
  return make_uint4(r[0], r[1], r[2], r[3]);
})";

/// PTX's name for a type of sum; and of factor, where float32 is tf32.
std::string_view sum_type(DType dtype) { return is_float(dtype) ? "f32" : "s32"; }
std::string_view factor_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return "f16";
    case DType::bfloat16: return "bf16";
    case DType::float32: return "tf32";
    case DType::uint8: return "u8";
    default: return "s8";
  }
}

/// Some elements of an array as operands of an `asm`: `{%0, %1}` for its text, and `"+f"(d[0]), "+f"(d[1])`.
struct Registers {
  Registers(std::string_view constraint, std::string_view array, int64_t count, int64_t first = 0) {
    for (int64_t k = 0; k < count; ++k) {
      places += fmt::format("{}%{}", k == 0 ? "{" : k % 16 == 0 ? ",\"\n      \"" : ", ", first + k);
      operands += fmt::format("{}\"{}\"({}[{}])", k == 0 ? "" : k % 8 == 0 ? ",\n      " : ", ", constraint, array, k);
    }
    places += '}';
  }
  std::string places, operands;
};

std::string constraint_for(std::string_view access, DType sum) {
  return fmt::format("{}{}", access, is_float(sum) ? 'f' : 'r');
}

Instruction moving(std::string name, const Operand& to, const Operand& from, std::string text,
                   std::vector<std::string> helpers) {
  return {.name = std::move(name),
          .operands = {to, from},
          .meaning = copying(to, from),
          .text = std::move(text),
          .helpers = std::move(helpers)};
}

/// Each lane has two neighbouring columns of every eight, in two of a warp's 16 rows.
Layout warp_fragment() {
  return {{.var = {"hi"}, .side = TileAxis::row, .extent = 2},
          {.var = {"quad"}, .side = TileAxis::row, .extent = 8, .workers = lanes},
          {.var = {"t"}, .side = TileAxis::column, .extent = 4, .workers = lanes},
          {.var = {"odd"}, .side = TileAxis::column, .extent = 2}};
}

int64_t sums_of_a_thread(const Layout& layout) {
  int64_t count = 1;
  for (const TileAxis& axis : layout) count *= axis.workers.empty() ? axis.extent : 1;
  return count;
}

int64_t wmma_words(DType factor) { return is_float(factor) ? 8 : 2; }

/// The types and the shape, as tcgen05.mma takes them in a register.
uint32_t instruction_descriptor(const Factors& factors, const Layout& layout) {
  const auto format = [](DType dtype) {
    return dtype == DType::float32 ? 2 : dtype == DType::bfloat16 || dtype == DType::int8 ? 1 : 0;
  };
  return (is_float(factors.sum) ? 1 : 2) << 4 | format(factors.data) << 7 | format(factors.weights) << 10 |
         extent_of(layout, TileAxis::column) / 8 << 17 | extent_of(layout, TileAxis::row) / 16 << 24;
}

}  // namespace

Layout wmma_layout() {
  return {{.var = {"mi"}, .side = TileAxis::row, .extent = wmma_side},
          {.var = {"ni"}, .side = TileAxis::column, .extent = wmma_side}};
}

Instruction wmma_mma(const Factors& factors) {
  const int64_t words = wmma_words(factors.data);
  const Registers d{constraint_for("+", factors.sum), "d.word", 8}, a{"r", "a.word", words, 8},
      b{"r", "b.word", words, 8 + words};
  Instruction multiply = multiplying(factors, wmma_layout(), wmma_sums, wmma_rows, wmma_columns, wmma_side);
  multiply.name = multiply.mnemonic = "wmma::mma_sync";
  multiply.text = "@wmma($sum, $a, $b);";
  multiply.helpers = {fmt::format(
      R"(static __device__ inline void @wmma(@fragment<{0}, 8> &d, const @fragment<uint32_t, {1}> &a, const @fragment<uint32_t, {1}> &b) {{
  asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.{2} {3}, "
      "{4}, {5}, {3};"
      : {6}
      : {7},
      {8});
}})",
      c_type(factors.sum), words, is_float(factors.sum) ? "f32.f32" : "s32.s8.s8.s32", d.places, a.places, b.places,
      d.operands, a.operands, b.operands)};
  return multiply;
}

Instruction wmma_clear(const Factors& factors) {
  Instruction clear = clearing(factors, wmma_layout(), wmma_sums);
  clear.text = "$sum = {};";
  return clear;
}

Instruction wmma_load(DType dtype, Memory memory, int64_t pitch) {
  const int64_t words = wmma_words(dtype);
  const Registers to{"=r", "to.word", words};
  const char factor = memory == wmma_rows ? 'a' : 'b';
  const std::string helper = fmt::format(
      R"(static __device__ inline void @wmma_load_{0}(@fragment<uint32_t, {1}> &to, const void *from, int pitch) {{
  asm volatile("wmma.load.{0}.sync.aligned.{2}.m16n16k16.shared.{3} {4}, [%{1}], %{5};"
      : {6}
      : "r"(@shared_address(from)), "r"(pitch) : "memory");
}})",
      factor, words, memory == wmma_rows ? "row" : "col", factor_type(dtype), to.places, words + 1, to.operands);
  const Shape shape{wmma_side, wmma_side};
  return moving("wmma::load_matrix_sync", operand(Role::out, "to", dtype, shape, memory),
                operand(Role::in, "from", dtype, shape).strided({pitch, 1}),
                fmt::format("@wmma_load_{}($to, $from, $from.0);", factor), {shared_address_helper, helper});
}

Instruction wmma_store(DType dtype) {
  const Registers from{constraint_for("", dtype), "from.word", 8, 1};
  const std::string helper = fmt::format(
      R"(static __device__ inline void @wmma_store(void *to, const @fragment<{}, 8> &from) {{
  asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.{} [%0], {}, 16;"
      :: "r"(@shared_address(to)), {} : "memory");
}})",
      c_type(dtype), sum_type(dtype), from.places, from.operands);
  const Shape shape{wmma_side, wmma_side};
  return moving("wmma::store_matrix_sync", operand(Role::out, "to", dtype, shape),
                operand(Role::in, "from", dtype, shape, wmma_sums), "@wmma_store($to, $from);",
                {shared_address_helper, helper});
}

Layout mma_layout() {
  Layout layout = warp_fragment();
  layout.insert(layout.begin(), {.var = {"second"}, .side = TileAxis::column, .extent = 2});
  return layout;
}

Instruction mma_sync(const Factors& factors, const Layout& layout) {
  const std::string_view data = factor_type(factors.data);
  const Registers d{constraint_for("+", factors.sum), "d", 4};
  Instruction both = multiplying(factors, layout, thread_memory, mma_rows, mma_columns, factors.instruction_depth);
  both.name = "cuda.mma_sync";
  both.mnemonic = "mma.sync";
  both.text = fmt::format("@mma_{}($sum, $a, $b);", data);
  both.helpers = {fmt::format(R"(static __device__ inline void @mma_{0}({1} *d, uint4 a, uint4 b) {{
  for (int k = 0; k < 2; ++k, d += 4)
    asm volatile("mma.sync.aligned.m16n8k{2}.row.col.{3}.{0}.{4}.{3} {5}, {{%4, %5, %6, %7}}, {{%8, %9}}, {5};"
        : {6}
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(k ? b.z : b.x), "r"(k ? b.w : b.y));
}})",
                              data, c_type(factors.sum), factors.instruction_depth, sum_type(factors.sum),
                              factor_type(factors.weights), d.places, d.operands)};
  return both;
}

Instruction ldmatrix(DType dtype, Memory memory, int64_t row_bytes) {
  const Shape shape{16, 32 / size_of(dtype)};
  return moving(
      "cuda.ldmatrix", operand(Role::out, "to", dtype, shape, memory),
      operand(Role::in, "from", dtype, shape).strided({row_bytes / size_of(dtype), 1}),
      fmt::format("$to = @ldmatrix<{}, {}, {}>($from);", row_bytes, memory == mma_columns, dtype == DType::float32),
      {shared_address_helper, ldmatrix_helper});
}

Instruction clear_registers(const Factors& factors, const Layout& layout) {
  Instruction clear = clearing(factors, layout, thread_memory);
  clear.text = fmt::format("@clear<{}>($sum);", sums_of_a_thread(layout));
  clear.helpers = {R"(template <int count, class Sum>
static __device__ inline void @clear(Sum *sums) {
#pragma unroll
  for (int k = 0; k < count; ++k) sums[k] = 0;
})"};
  return clear;
}

Layout wgmma_layout(int64_t columns) {
  Layout layout = warp_fragment();
  layout.insert(layout.begin(), {{.var = {"eights"}, .side = TileAxis::column, .extent = columns / 8},
                                 {.var = {"w"}, .side = TileAxis::row, .extent = 4, .workers = warps}});
  return layout;
}

Instruction wgmma(const Factors& factors, const Layout& layout, int64_t row_bytes) {
  const int64_t columns = extent_of(layout, TileAxis::column), count = sums_of_a_thread(layout);
  const Registers d{constraint_for("+", factors.sum), "d", count};
  const std::string name = fmt::format("@wgmma_{}_{}", factor_type(factors.data), columns);
  const std::string_view signs_and_layouts = !is_float(factors.data)          ? ""
                                             : factors.data == DType::float32 ? ", 1, 1"
                                                                              : ", 1, 1, 0, 0";
  Instruction multiply =
      multiplying(factors, layout, thread_memory, main_memory, main_memory, row_bytes / size_of(factors.data));
  multiply.name = "cuda.wgmma";
  multiply.mnemonic = "wgmma.mma_async";
  multiply.text = fmt::format("{0}($sum, @descriptor<{1}>($a), @descriptor<{1}>($b));", name, row_bytes);
  multiply.helpers = {shared_address_helper, descriptor_helper,
                      fmt::format(R"(static __device__ inline void {}({} *d, uint64_t a, uint64_t b) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} "
      "{}, %{}, %{}, 1{};"
      : {}
      : "l"(a), "l"(b) : "memory");
}})",
                                  name, c_type(factors.sum), columns, factors.instruction_depth, sum_type(factors.sum),
                                  factor_type(factors.data), factor_type(factors.weights), d.places, count, count + 1,
                                  signs_and_layouts, d.operands)};
  return multiply;
}

Layout tcgen05_layout(int64_t group, int64_t columns) {
  return {{.var = {"half"}, .side = TileAxis::row, .extent = group, .workers = cluster_rows},
          {.var = {"w"}, .side = TileAxis::row, .extent = 4, .workers = warps},
          {.var = {"mi"}, .side = TileAxis::row, .extent = warp_size, .workers = lanes},
          {.var = {"ni"}, .side = TileAxis::column, .extent = columns}};
}

Instruction tcgen05_mma(const Factors& factors, const Layout& layout, int64_t row_bytes) {
  const int64_t group = layout.front().extent;
  const std::string_view kind = !is_float(factors.data) ? "i8" : factors.data == DType::float32 ? "tf32" : "f16";
  Instruction multiply =
      multiplying(factors, layout, tensor_memory, main_memory, main_memory, row_bytes / size_of(factors.data));
  multiply.name = "cuda.tcgen05_mma";
  multiply.mnemonic = "tcgen05.mma";
  multiply.operands.push_back(number("has_sums"));
  multiply.text = fmt::format("@tcgen05_{0}_{1}($sum, @descriptor<{2}>($a), @descriptor<{2}>($b), {3:#x}u, $has_sums);",
                              kind, group, row_bytes, instruction_descriptor(factors, layout));
  multiply.helpers = {
      shared_address_helper, descriptor_helper,
      fmt::format(
          R"(static __device__ inline void @tcgen05_{0}_{1}(uint32_t sums, uint64_t a, uint64_t b, uint32_t shape, int32_t *has_sums) {{
  asm volatile("{{ .reg .pred p; setp.ne.s32 p, %4, 0; tcgen05.mma.cta_group::{1}.kind::{0} [%0], %1, %2, %3, p; }}"
               ::"r"(sums), "l"(a | 1ull << 46), "l"(b | 1ull << 46), "r"(shape), "r"(*has_sums) : "memory");
  *has_sums = 1;
}})",
          kind, group)};
  return multiply;
}

Instruction tcgen05_clear(const Factors& factors, const Layout& layout) {
  Instruction clear = clearing(factors, layout, tensor_memory);
  clear.operands.push_back(number("has_sums"));
  clear.text = "*$has_sums = 0;";
  return clear;
}

/// The wait is in the same `asm`, so that no use of the sums can move before it.
Instruction tcgen05_ld(DType dtype, int64_t count, int64_t columns) {
  const Registers to{constraint_for("=", dtype), "to", count};
  const std::string helper = fmt::format(R"(static __device__ inline void @load_sums_{0}({1} *to, uint32_t address) {{
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x{0}.b32 {2}, [%{0}]; tcgen05.wait::ld.sync.aligned;"
      : {3}
      : "r"(address) : "memory");
}})",
                                         count, c_type(dtype), to.places, to.operands);
  const Shape shape{warp_size, count};
  return moving("cuda.tcgen05_ld", operand(Role::out, "to", dtype, shape, thread_memory),
                operand(Role::in, "from", dtype, shape, tensor_memory).strided({columns, 1}),
                fmt::format("@load_sums_{}($to, $from);", count), {helper});
}

}  // namespace convmill::cuda
