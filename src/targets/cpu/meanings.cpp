#include "targets/cpu/meanings.h"

#include <fmt/core.h>

#include "lower/quantized.h"
#include "lower/short_scaling.h"
#include "support/error.h"

namespace convmill::cpu {
namespace {

using namespace ir;
using enum DType;
using enum Role;
using Kind = VectorOp::Kind;

class Meaning {
 public:
  Meaning(const Isa& isa, const VectorOp& op) : isa_{isa}, op_{op}, type_{name_of(op.dtype)} {}

  Instruction get() const {
    const DType lanes = lane_type(op_.dtype);
    const Operand sum = held(inout, "sum", lanes), to = held(out, "to", lanes), a = held(in, "a", lanes),
                  b = held(in, "b", lanes), c = held(in, "c", lanes);
    switch (op_.kind) {
      case Kind::dot: return dot();
      case Kind::dot_down: return dot_down();
      case Kind::interleave:
      case Kind::deinterleave: return pair_move();
      case Kind::fma: return each_lane("fma", {sum, a, b}, Reduce{Op::add, sum.at(lane_), a(lane_) * b(lane_)});
      case Kind::multiply_add: return giving("multiply_add_" + type_, {to, a, b, c}, a(lane_) * b(lane_) + c(lane_));
      case Kind::multiply_add_scalar: {
        const Operand factor = number("b");
        return giving("multiply_add_scalar", {to, a, factor, c}, a(lane_) * factor() + c(lane_));
      }
      case Kind::multiply_add_short: {
        const Operand weights = stored(in, "weights");
        return each_lane("multiply_add_short", {sum, a.within(Interval::of(int16)), weights},
                         Reduce{Op::add, sum.at(lane_), a(lane_) * cast(int32, weights(lane_))});
      }
      case Kind::look_up:
      case Kind::gather: {
        const int64_t length = op_.times * 256;
        const Operand table = operand(in, "table", op_.dtype, {length}).strided({op_.times > 1 ? any_stride : 1}),
                      index = held(in, "index", int32).within({0, length - 1});
        return op_.kind == Kind::gather
                   ? giving("gather_" + type_, {to, table, index}, cast(int32, table(index(lane_))))
                   : giving("look_up_" + type_, {stored(out, "to"), table, index}, table(index(lane_)));
      }
      case Kind::broadcast: {
        const Operand value = operand(in, "value", lanes, {});
        return giving("broadcast_" + type_, {to, value}, value());
      }
      case Kind::load: {
        const Operand from = stored(in, "from");
        return giving("load_" + type_, {to, from}, cast(lanes, from(lane_)));
      }
      case Kind::load_as_floats: {
        const Operand from = stored(in, "from");
        return giving("load_floats_of_" + type_, {held(out, "to", float32), from}, cast(float32, from(lane_)));
      }
      case Kind::load_repeated: {
        const Operand from = operand(in, "from", op_.dtype, {(op_.count / op_.times - 1) * op_.stride + 1});
        return giving(fmt::format("load_{}_{}_times{}", type_, op_.times, op_.stride > 1 ? "_apart" : ""), {to, from},
                      cast(lanes, from(lane_ / op_.times * op_.stride)));
      }
      case Kind::store:
      case Kind::store_saturated:
      case Kind::store_short:
      case Kind::store_offset:
      case Kind::store_shifted:
      case Kind::store_in_range: return store();
      case Kind::multiply_high_by: {
        const Operand by = stored(in, "by").within({-INT32_MAX, INT32_MAX});
        return giving("multiply_high_by", {to, a, by}, multiply_high(a(lane_), by(lane_)));
      }
      case Kind::add_sign: return giving("add_sign", {to, a}, a(lane_) + apply(Op::shift_right, {a(lane_), 31}));
      case Kind::shift_rounding_up: {
        const Operand left = stored(in, "left").within({-31, 0});
        return giving("shift_rounding_up", {to, a, left}, shift_rounding_up(a(lane_), left(lane_)));
      }
      case Kind::round_through: return giving("round_to_" + type_, {to, a}, cast(float32, cast(op_.dtype, a(lane_))));
      case Kind::apply: return applied(to, a, b);
      case Kind::apply_scalar: return applied(to, a, number("b"));
      case Kind::limit: {
        const Operand bound = operand(in, "bound", float32, {});
        return giving(fmt::format("{}_with_bound", word_for(op_.op)), {to, bound, a},
                      apply(op_.op, {bound(), a(lane_)}));
      }
      case Kind::logistic: return giving("logistic", {to, a}, 1 / (1 + apply(Op::exp, {0 - a(lane_)})));
      case Kind::select_by_sign: {
        const Operand below = held(in, "below", int32), others = held(in, "others", int32);
        return giving("select_by_sign", {to, a, below, others}, select(less(a(lane_), 0), below(lane_), others(lane_)));
      }
      case Kind::count_steps: {
        const Operand scale = operand(in, "scale", float32, {});
        return giving(op_.op == Op::rint ? "count_steps_to_even" : "count_steps", {held(out, "to", int32), a, scale},
                      steps_in(a(lane_), scale(), op_.op));
      }
      case Kind::to_floats: return giving("to_floats", {held(out, "to", float32), a}, cast(float32, a(lane_)));
      case Kind::transpose: return transpose();
      case Kind::reduce_run: {
        const Operand total = operand(inout, "sum", float32, {1}), from = stored(in, "from");
        return each_lane(fmt::format("{}_run", word_for(op_.op)), {total, from},
                         Reduce{op_.op, total.at(0), from(lane_)});
      }
      case Kind::reduce_lanes: {
        const Operand total = operand(inout, "sum", lanes, {1});
        return each_lane(fmt::format("{}_lanes", word_for(op_.op)), {total, a}, Reduce{op_.op, total.at(0), a(lane_)});
      }
      case Kind::prefetch:
        return {.name = fmt::format("{}.prefetch_{}", isa_.name, type_),
                .operands = {stored(in, "start"), number("bytes")}};
    }
    throw InternalError{"a vector operation of no known kind"};
  }

 private:
  static std::string_view word_for(Op op) {
    switch (op) {
      case Op::add: return "add";
      case Op::subtract: return "subtract";
      case Op::multiply: return "multiply";
      case Op::divide: return "divide";
      case Op::shift_right: return "shift_right";
      default: return info_of(op).spelling;
    }
  }

  /// An operand in registers, and one in memory.
  Operand held(Role role, std::string name, DType dtype) const {
    return operand(role, std::move(name), dtype, {op_.count}, isa_.memory);
  }
  Operand stored(Role role, std::string name) const { return operand(role, std::move(name), op_.dtype, {op_.count}); }

  Instruction each_lane(const std::string& name, std::vector<Operand> operands, Stmt step) const {
    return {.name = fmt::format("{}.{}_x{}", isa_.name, name, op_.count),
            .operands = std::move(operands),
            .meaning = {For{lane_, op_.count, {std::move(step)}}}};
  }

  /// Each lane of the first operand gets this value.
  Instruction giving(const std::string& name, const std::vector<Operand>& operands, const Expr& value) const {
    return each_lane(name, operands, Store{operands[0].at(lane_), value});
  }

  Instruction applied(const Operand& to, const Operand& a, Operand b) const {
    const std::string name = fmt::format("{}_{}", word_for(op_.op), b.is_scalar() ? "scalar" : type_);
    if (info_of(op_.op).arity == 1) return giving(name, {to, a}, apply(op_.op, {a(lane_)}));
    if (op_.op == Op::shift_right || op_.op == Op::round_shift) b = b.within({0, 31});
    if (op_.op == Op::multiply_high) b = b.within({-INT32_MAX, INT32_MAX});
    return giving(name, {to, a, b}, apply(op_.op, {a(lane_), b.is_scalar() ? b() : b(lane_)}));
  }

  Instruction store() const {
    const Operand to = stored(out, "to"), from = held(in, "from", lane_type(op_.dtype));
    if (op_.kind == Kind::store_saturated)
      return giving("saturate_" + type_, {to, from}, saturate(from(lane_), op_.dtype));
    if (op_.kind == Kind::store_shifted) {
      const Operand offset = number("offset"), bits = number("bits").within({17, 31}),
                    zero = number("zero").within(Interval::of(op_.dtype));
      return giving("saturate_shifted_" + type_, {to, from, offset, bits, zero},
                    saturate(apply(Op::shift_right, {from(lane_) + offset(), bits()}) + zero(), op_.dtype));
    }
    if (op_.kind == Kind::store_short || op_.kind == Kind::store_offset) {
      const Operand zero = number("zero").within(Interval::of(op_.dtype));
      const Expr value = cast(int32, cast(int16, from(lane_)));
      return op_.kind == Kind::store_short
                 ? giving("saturate_short_" + type_, {to, from}, saturate(value, op_.dtype))
                 : giving("saturate_offset_" + type_, {to, from, zero}, saturate(value + zero(), op_.dtype));
    }
    if (op_.kind == Kind::store) return giving("store_" + type_, {to, from}, cast(op_.dtype, from(lane_)));
    return giving("pack_" + type_, {to, from.within(Interval::of(op_.dtype))}, cast(op_.dtype, from(lane_)));
  }

  /// `for step: for lane: for j: sum[lane] += data(step * depth + j) * weights[step, lane, j]`, less the loops of
  /// one iteration. Of a last step, only the first `products` may count.
  Instruction products(const std::string& name, const Operand& data, const std::function<Expr(const Expr&)>& data_at,
                       int64_t steps, int64_t products) const {
    const Dot& dot = op_.dot;
    const DType wide = lane_type(dot.data);
    const Var step{"step"}, j{"j"};
    Shape shape{op_.count};
    std::vector<Expr> indices{lane_};
    Expr along = 0;
    if (dot.depth > 1) {
      shape.push_back(dot.depth);
      indices.emplace_back(j);
      along = j;
    }
    if (dot.steps > 1) {
      shape.insert(shape.begin(), steps);
      indices.insert(indices.begin(), step);
      along = dot.depth > 1 ? step * dot.depth + j : Expr{step};
    }
    const Operand sum = dot.pixels > 1 ? paired(inout, "sum") : held(inout, "sum", wide);
    Operand weights = operand(in, "weights", dot.weights, shape);
    if (dot.steps > 1) weights.strides[0] = any_stride;
    if (dot.is_symmetric) weights = weights.within({-127, 127});
    const Reduce add{Op::add, dot.pixels > 1 ? sum.at(lane_, pixel_) : sum.at(lane_),
                     cast(wide, data_at(along)) * cast(wide, load({weights.buffer, indices}))};
    Instruction result = each_lane(name, {sum, data, weights}, dot.depth > 1 ? Stmt{For{j, products, {add}}} : add);
    if (dot.steps > 1) result.meaning = {For{step, steps, result.meaning}};
    return result;
  }

  Operand paired(Role role, std::string name) const {
    return operand(role, std::move(name), int32, {op_.count, op_.times}, isa_.pair_memory.value()).strided({2, 1});
  }

  Instruction each_pixel(Instruction of_one) const {
    of_one.name += fmt::format("x{}", op_.times);
    of_one.meaning = {For{pixel_, op_.times, of_one.meaning}};
    return of_one;
  }

  Instruction pair_move() const {
    const auto rows = [&](Role role, std::string name) {
      return operand(role, std::move(name), int32, {op_.times, op_.count}, isa_.memory).strided({any_stride, 1});
    };
    if (op_.kind == Kind::interleave) {
      const Operand to = paired(out, "to"), from = rows(in, "from");
      return each_pixel(each_lane("interleave", {to, from}, Store{to.at(lane_, pixel_), from(pixel_, lane_)}));
    }
    const Operand to = rows(out, "to"), from = paired(in, "from");
    return each_pixel(each_lane("deinterleave", {to, from}, Store{to.at(pixel_, lane_), from(lane_, pixel_)}));
  }

  Instruction dot() const {
    const Dot& dot = op_.dot;
    if (dot.pixels > 1) {
      const Operand pixels = operand(in, "pixel", dot.data, {op_.times, dot.span()}).strided({any_stride, 1});
      return each_pixel(
          products("dot_pair", pixels, [&](const Expr& at) { return pixels(pixel_, at); }, dot.steps, dot.depth));
    }
    const bool is_scalar = dot.span() == 1;
    const Operand pixel = operand(in, "pixel", dot.data, is_scalar ? Shape{} : Shape{dot.span()});
    const std::string name =
        dot.data == float32 ? "fma_broadcast" : fmt::format("dot{}_{}", dot.span(), name_of(dot.data));
    return products(name, pixel, [&](const Expr& at) { return is_scalar ? pixel() : pixel(at); }, dot.steps, dot.depth);
  }

  /// The rows lie one after another, and there is room for all that the dot can take.
  Instruction dot_down() const {
    const Operand rows = operand(in, "rows", op_.dot.data, {op_.dot.span(), isa_.dot_down.value().lanes});
    return products(
        fmt::format("dot_down_{}", op_.times), rows, [&](const Expr& at) { return rows(at, lane_); }, op_.times,
        op_.times);
  }

  Instruction transpose() const {
    const int64_t rows = op_.times, columns = op_.count;
    const Var row{"row"}, column{"column"};
    const Operand to = operand(out, "to", float32, {rows, columns}).strided({any_stride, 1});
    const Operand from = operand(in, "from", float32, {columns, rows}).strided({any_stride, 1});
    return {.name = fmt::format("{}.transpose_{}x{}", isa_.name, rows, columns),
            .operands = {to, from},
            .meaning = nest({{row, column}}, {rows, columns}, {Store{to.at(row, column), from(column, row)}})};
  }

  const Isa& isa_;
  const VectorOp& op_;
  std::string type_;
  Var lane_{"lane"}, pixel_{"p"};
};

void add_lane_operations(const Isa& isa, int64_t count, std::vector<VectorOp>& all) {
  const auto add = [&](Kind kind, std::initializer_list<DType> types) {
    for (const DType dtype : types) all.push_back({kind, count, dtype});
  };
  const auto add_applied = [&](DType dtype, std::initializer_list<Op> ops) {
    for (const Op op : ops) all.push_back({Kind::apply, count, dtype, op});
  };
  for (VectorOp op : isa.own_operations) {
    op.count = count;
    all.push_back(op);
  }
  for (const Dot& dot : isa.dots)
    for (int64_t pixels = 1; pixels <= dot.pixels; ++pixels)
      all.push_back({.kind = Kind::dot, .count = count, .dot = dot, .times = pixels});
  for (int64_t pixels = 1; isa.pair_memory && pixels <= 2; ++pixels)
    for (const Kind kind : {Kind::interleave, Kind::deinterleave})
      all.push_back({.kind = kind, .count = count, .times = pixels});
  for (int64_t rows = 1; isa.dot_down && count <= isa.dot_down->lanes && rows <= isa.dot_down->dot.span(); ++rows)
    all.push_back({.kind = Kind::dot_down, .count = count, .dot = isa.dot_down->dot, .times = rows});
  add(Kind::fma, {float32});
  add(Kind::multiply_add, {float32, int32});
  add(Kind::multiply_add_short, {int16});
  add(Kind::look_up, {int8, uint8});
  add(Kind::broadcast, {float32, int32});
  for (const Kind kind :
       {Kind::store_shifted, Kind::store_offset, Kind::store_short, Kind::store_saturated, Kind::store_in_range})
    add(kind, {int8, uint8});
  for (const Kind kind : {Kind::multiply_high_by, Kind::add_sign, Kind::shift_rounding_up}) add(kind, {int32});
  for (const Kind kind : {Kind::load, Kind::store}) add(kind, {float32, int32, int16, int8, uint8});
  if (isa.narrow_float)
    for (const Kind kind : {Kind::load, Kind::store, Kind::round_through}) add(kind, {*isa.narrow_float});
  for (const int64_t times : {2, 4}) {
    for (const DType dtype : {float32, int8, uint8})
      if (count % times == 0)
        all.push_back({.kind = Kind::load_repeated, .count = count, .dtype = dtype, .times = times});
  }
  for (const int64_t width : {2, 4, 8})
    if (count % width == 0 && count > width)
      all.push_back({.kind = Kind::load_repeated, .count = count, .times = width, .stride = width});
  add(Kind::select_by_sign, {int32});
  for (const Op op : {Op::round, Op::rint}) all.push_back({Kind::count_steps, count, float32, op});
  add(Kind::to_floats, {int32});
  add(Kind::logistic, {float32});
  for (const Op op : {Op::min, Op::max}) all.push_back({Kind::limit, count, float32, op});
  add_applied(float32, {Op::sqrt, Op::exp, Op::tanh, Op::erf, Op::divide});
  add_applied(int32, {Op::multiply_upper, Op::multiply_high, Op::round_shift, Op::shift_right});
  for (const DType dtype : {float32, int32})
    add_applied(dtype, {Op::add, Op::subtract, Op::multiply, Op::min, Op::max});
}

}  // namespace

std::vector<VectorOp> operations_of(const Isa& isa) {
  std::vector<VectorOp> all;
  for (int64_t count = isa.widest; count > 0; --count) add_lane_operations(isa, count, all);
  for (int64_t rows = transpose_side; rows > 0; --rows)
    for (int64_t columns = transpose_side; columns > 0; --columns)
      all.push_back({.kind = Kind::transpose, .count = columns, .times = rows});
  for (const Op op : {Op::add, Op::max})
    for (int64_t count = 1; count <= longest_run; ++count) all.push_back({Kind::reduce_run, count, float32, op});
  for (const DType dtype : {float32, isa.narrow_float.value_or(int32), int16, int8})
    all.push_back({Kind::prefetch, 1, dtype});
  return all;
}

Instruction meaning_of(const Isa& isa, const VectorOp& op) { return Meaning{isa, op}.get(); }

}  // namespace convmill::cpu
