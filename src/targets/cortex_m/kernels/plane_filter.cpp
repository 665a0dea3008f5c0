#include "targets/cortex_m/kernels/plane_filter.h"

namespace convmill::cortex_m {

using namespace ir;

Instruction PlaneFilter::meaning(std::string name, std::string mnemonic, const Arithmetic& arithmetic) const {
  const int64_t filters = channels * multiplier;
  const Operand x = operand(Role::in, "x", dtype, {(rows - 1) * stride_down + taps_down, channels, line})
                        .strided({row_pitch, line, 1});
  const Operand table = operand(Role::in, "table", arithmetic.table_type, {filters, arithmetic.table_length});
  const Operand out = operand(Role::out, "out", arithmetic.finish.dtype(), {rows, columns, filters})
                          .strided({out_row_pitch, out_pitch, 1});
  const Var k{"k"}, y{"y"}, j{"j"}, ry{"ry"}, rx{"rx"};
  const auto entry = [&](const Expr& index) { return table(k, index); };
  const Expr pixel = cast(DType::int32, x(y * stride_down + ry, k / multiplier, j * stride_across + rx));
  Block one = arithmetic.finish.meaning(out.at(y, j, k), {{ry, rx}}, {taps_down, taps_across},
                                        pixel * arithmetic.weight(entry, j, ry, rx), 0,
                                        [&](int index) { return arithmetic.word(entry, index); });
  return {.name = std::move(name),
          .mnemonic = std::move(mnemonic),
          .operands = {x, table, out},
          .meaning = nest({{k, y, j}}, {filters, rows, columns}, std::move(one))};
}

void PlaneFilter::write_loops(Assembly& a, const Arithmetic& arithmetic, int64_t tile_bytes,
                              const std::function<void(int64_t, int64_t, int64_t)>& write_tile) const {
  const int64_t size = size_of(arithmetic.finish.dtype()),
                filter_bytes = size_of(arithmetic.table_type) * arithmetic.table_length;
  const int64_t x_down = stride_down * row_bytes(), x_across = size_of(dtype) * stride_across * tile;
  const int64_t out_down = size * out_row_pitch, out_across = size * out_pitch * tile;
  const int64_t whole = columns / tile, rest = columns % tile, most_columns = loop_bytes * tile / tile_bytes;
  const auto write_row = [&](int64_t y) {
    const auto write = [&](int64_t j, int64_t width) {
      write_tile(y * x_down + j * x_across, y * out_down + j * out_across, width);
    };
    a.unroll(whole, (most_columns - rest) / tile, Assembly::slot(3), {{"r0", x_across}, {"r2", out_across}},
             [&](int64_t j, int64_t count) {
               while (count-- > 0) write(j++, tile);
             });
    if (rest > 0) write(whole, rest);
  };
  a.line("str r3, {}", Assembly::slot(0));
  a.repeat_counted(Assembly::slot(0),
                   {{"r0", size_of(dtype) * line}, {"r1", filter_bytes * multiplier}, {"r2", size * multiplier}}, [&] {
                     a.repeat(multiplier, Assembly::slot(1), {{"r1", filter_bytes}, {"r2", size}}, [&] {
                       a.unroll(rows, most_columns / columns, Assembly::slot(2), {{"r0", x_down}, {"r2", out_down}},
                                [&](int64_t y, int64_t count) {
                                  while (count-- > 0) write_row(y++);
                                });
                     });
                   });
}

}  // namespace convmill::cortex_m
