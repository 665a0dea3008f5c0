#include "targets/gemmini/instructions.h"

#include <fmt/format.h>

#include <bit>

#include "targets/gemmini/commands.h"

namespace convmill::gemmini {
namespace {

using namespace ir;

Operand extent(std::string name, int64_t most) { return number(std::move(name)).within({1, most}); }

/// Operands that the meaning does not read.
void add_advice(Instruction& instruction, std::initializer_list<const char*> names) {
  for (const char* name : names) instruction.operands.push_back(number(name));
}

Block loop(const Var& var, const Expr& extent, Block body) { return {For{var, extent, std::move(body)}}; }

/// The initialiser of a `struct @conv`.
std::string layer_text(const Hardware& hardware, const Job& job, const Tiling& tiling, const Shape& destination,
                       const ReadOut& read_out) {
  const std::initializer_list<int64_t> fields{hardware.dim,
                                              job.in_rows,
                                              job.in_columns,
                                              job.in_pitch,
                                              destination[1],
                                              destination[2],
                                              destination[3],
                                              job.in_channels,
                                              job.out_channels,
                                              job.taps_down,
                                              job.taps_across,
                                              job.stride(),
                                              job.dilation(),
                                              job.op.rows.dilation,
                                              job.taps_down_per_run(),
                                              tiling.channels,
                                              tiling.pixels_per_row,
                                              job.downsamples() ? 1 : 0,
                                              read_out.relu ? 1 : 0,
                                              std::bit_cast<int32_t>(read_out.scale),
                                              job.op.groups * tiling.pixel_tiles * tiling.filter_tiles % 2};
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

}  // namespace

Expr ReadOut::scaled(const Expr& sum) const {
  const Expr rounded = apply(Op::rint, {cast(DType::float32, sum) * real(DType::float32, scale)});
  return cast(DType::int8, min(max(rounded, INT8_MIN), INT8_MAX));
}

std::shared_ptr<const Instruction> conv_instruction(const Hardware& hardware, const Job& job, const Tiling& tiling,
                                                    const std::optional<ReadOut>& read_out) {
  const Shape tile{tiling.batch, tiling.rows, tiling.columns, tiling.filters};
  const Shape destination = read_out ? Shape{job.batch, job.rows, job.columns, job.out_pitch} : tile;
  const DType result_type = read_out ? DType::int8 : DType::int32;
  const Operand output = operand(Role::out, "output", result_type, tile).strided(strides_of(destination));
  const Operand input =
      operand(Role::in, "input", DType::int8, {tiling.batch, job.in_rows, job.in_columns, job.in_pitch});
  const Operand weights =
      operand(Role::in, "weights", DType::int8, {job.taps_down, job.taps_across, job.in_channels, job.out_channels});
  const Operand bias = operand(Role::in, "bias", DType::int32, {tiling.filters});
  const Operand batch = extent("batch", tiling.batch), rows = extent("rows", tiling.rows);
  const Operand columns = extent("columns", tiling.columns), filters = extent("filters", tiling.filters);
  const Operand channels = extent("channels", job.in_channels), top = number("top"), left = number("left");

  const auto [n, y, x, k, ry, rx, c] = ConvLoops{};
  const Ref pixel = input.at(n, top() + y * job.op.rows.stride + ry * job.op.rows.dilation,
                             left() + x * job.op.columns.stride + rx * job.op.columns.dilation, c);
  const Expr product = cast(DType::int32, load(pixel, {1, 2}, 0)) * cast(DType::int32, weights(ry, rx, c, k));
  const Ref sum = read_out ? scalar("sum", DType::int32) : output.at(n, y, x, k);
  Block body = loop(ry, job.taps_down, loop(rx, job.taps_across, loop(c, channels(), {Reduce{Op::add, sum, product}})));
  if (read_out) {
    const Expr value = read_out->scaled(load(sum));
    const Expr result = read_out->relu ? cast(DType::int8, max(0, cast(DType::int32, value))) : value;
    body = with_sum(sum, bias(k), std::move(body), Store{output.at(n, y, x, k), result});
  } else {
    body.insert(body.begin(), Store{sum, bias(k)});
  }

  Instruction conv{
      .name = fmt::format("conv_{}_{}", name_of(result_type), fmt::join(tile, "x")),
      .mnemonic = "loop_conv_ws",
      .operands = {output, input, weights, bias, batch, rows, columns, filters, channels, top, left},
      .meaning = loop(n, batch(), loop(y, rows(), loop(x, columns(), loop(k, filters(), std::move(body))))),
      .text = fmt::format("static const struct @conv layer = {};\n"
                          "const struct @tile tile = {{$batch, $rows, $columns, $filters, $channels, $top, $left, "
                          "$input_id, $loads_input, $weights_id, $loads_weights, $is_first, $is_last}};\n"
                          "@conv_{}(&layer, &tile, $input, $weights, $bias, $output);",
                          layer_text(hardware, job, tiling, destination, read_out.value_or(ReadOut{1})),
                          name_of(result_type)),
      .helpers = {std::string{c_text::moves}, std::string{c_text::runs},
                  std::string{read_out ? c_text::conv_int8 : c_text::conv_int32}}};
  add_advice(conv, {"input_id", "loads_input", "weights_id", "loads_weights", "is_first", "is_last"});
  return std::make_shared<const Instruction>(std::move(conv));
}

std::shared_ptr<const Instruction> pool_instruction(const Hardware& hardware, const graph::Pool2d& op,
                                                    const Shape& input_shape, const Shape& result, int64_t most_rows) {
  const Operand output = operand(Role::out, "output", DType::int8, {most_rows, result[2], result[3]});
  const Operand input = operand(Role::in, "input", DType::int8, {1, input_shape[1], input_shape[2], input_shape[3]});
  const Operand rows = extent("rows", most_rows), channels = extent("channels", hardware.dim);
  const Operand top = number("top"), left = number("left");
  const int64_t size = op.height, stride = op.rows.stride;

  const Var y{"y"}, x{"x"}, c{"c"}, ry{"ry"}, rx{"rx"};
  const Ref largest = scalar("largest", DType::int32);
  const Expr pixel = load(input.at(0, top() + y * stride + ry, left() + x * stride + rx, c), {1, 2}, INT8_MIN);
  Block body =
      with_sum(largest, INT8_MIN, nest({{ry, rx}}, {size, size}, {Reduce{Op::max, largest, cast(DType::int32, pixel)}}),
               Store{output.at(y, x, c), cast(DType::int8, load(largest))});
  Instruction pool{.name = fmt::format("max_pool_{}x{}", most_rows, result[2]),
                   .mnemonic = "mvout",
                   .operands = {output, input, rows, channels, top, left},
                   .meaning = loop(y, rows(), loop(x, result[2], loop(c, channels(), std::move(body)))),
                   .text = fmt::format("static const struct @pool layer = {{{}, {}, {}, {}, {}, {}, {}, {{{}}}}};\n"
                                       "@max_pool(&layer, $rows, $channels, $top, $left, $is_first, $input, $output);",
                                       hardware.dim, input_shape[1], input_shape[2], input_shape[3], result[2], size,
                                       stride, fmt::join(std::vector<int>(hardware.dim, INT8_MIN), ", ")),
                   .helpers = {std::string{c_text::moves}, std::string{c_text::max_pool}}};
  add_advice(pool, {"is_first"});
  return std::make_shared<const Instruction>(std::move(pool));
}

}  // namespace convmill::gemmini
