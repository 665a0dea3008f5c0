#include "lower/winograd_outliers.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <utility>

namespace convmill::winograd {
namespace {

using namespace ir;
using enum DType;

/// How many times a window's energy the patch's may be. An output's error is up to 2e-7 times the root of that ratio,
/// times the root of the number of channels that are summed in one block, as a share of the output's usual size.
double most_energy_ratio(int64_t channels) {
  return std::clamp(65536.0 / static_cast<double>(channels), 128.0, 4096.0);
}

/// A square that is 0 only for 0.
Expr energy_of(const Expr& value) {
  const Expr magnified = value * real(float32, 0x1p100);
  return value * value + min(real(float32, std::numeric_limits<float>::min()), magnified * magnified);
}

/// Not a Reduce, since an energy need not be exact enough to be summed in blocks.
Store increase(const Ref& energy, const Expr& term) { return {energy, term + load(energy)}; }

/// Allocates a buffer of zeros around `body`. Its last axis is that of the loop `lane`.
Stmt cleared(const Buffer& buffer, const Var& lane, Block body) {
  std::vector<Var> axes = numbered("clear", buffer->shape.size() - 1);
  axes.push_back(lane);
  Block all = nest(axes, buffer->shape, {Store{{buffer, as_indices(axes)}, real(float32, 0)}});
  append(all, std::move(body));
  return Alloc{buffer, std::move(all)};
}

}  // namespace

OutlierGuard::OutlierGuard(Tiles tiles)
    : suspects{make_buffer("suspects", boolean, {tiles.form.block}, arena_memory)},
      tiles_{std::move(tiles)},
      side_{tiles_.form.side},
      span_{side_ + 2},
      patch_{make_buffer("patch_lanes", float32, {tiles_.form.lanes}, stack_memory)},
      anchors_{make_buffer("anchor_lanes", float32, {side_ / 2, side_ / 2, tiles_.form.lanes}, stack_memory)} {}

/// False for a patch whose energy is NaN or has overflowed. Any other is too small to overflow the transforms.
Expr OutlierGuard::is_large_enough(const Expr& window, const Expr& patch) const {
  return less_equal(patch * real(float32, 1 / most_energy_ratio(tiles_.shape.in_channels)),
                    min(real(float32, std::numeric_limits<float>::max()), window));
}

Stmt OutlierGuard::add_lanes(const Ref& sum, Ref energy) const {
  energy.indices.emplace_back(summed_lane);
  return For{summed_lane, tiles_.form.lanes, {Reduce{Op::add, sum, load(energy)}}};
}

Block OutlierGuard::measure(const Line& column) const {
  const Expr own_lane = in_channel % tiles_.form.lanes;
  Expr squares = column[0] * column[0];
  for (int64_t row = 1; row < span_; ++row) squares = column[row] * column[row] + squares;
  If anchored{both(less(0, in_column % 2), less(in_column, side_))};
  for (int64_t row = 1; row < side_; row += 2)
    anchored.body.emplace_back(increase({anchors_, {row / 2, in_column / 2, own_lane}}, column[row] * column[row]));
  return {increase({patch_, {own_lane}}, squares), anchored};
}

Block OutlierGuard::test(Block measuring) const {
  const Var row{"anchor_row"}, column{"anchor_column"};
  const Ref patch = scalar("patch", float32), anchor = scalar("anchor", float32), is_suspect{suspects, {in_tile}};
  const Block test_one =
      with_sum(anchor, 0, {add_lanes(anchor, {anchors_, {row, column}})},
               If{is_large_enough(load(anchor), load(patch)), {}, {Store{is_suspect, integer(boolean, 1)}}});
  const Block test_all =
      nest({{row, column}}, {side_ / 2, side_ / 2}, {If{tiles_.has_output(in_tile, row * 2, column * 2), test_one}});
  measuring.emplace_back(Store{is_suspect, integer(boolean, 0)});
  append(measuring, with_sum(patch, 0, {add_lanes(patch, {patch_})}, test_all.front()));
  return {cleared(patch_, lane, {cleared(anchors_, lane, std::move(measuring))})};
}

/// Also copies the patch, with its padding, to `points`.
Block OutlierGuard::measure_pixels(const Buffer& energies, const Ref& patch) const {
  const Buffer lanes = make_buffer("pixel_lanes", float32, {span_, span_, tiles_.form.lanes}, arena_memory);
  const Ref copy{tiles_.points, {out_tile, patch_row * span_ + patch_column, in_channel}};
  const Ref pixel{energies, {patch_row, patch_column}};
  const auto each_pixel = [&](Block body) {
    return nest({{patch_row, patch_column}}, {span_, span_}, std::move(body));
  };
  Block steps{For{in_channel, tiles_.shape.in_channels,
                  each_pixel({Store{copy, tiles_.input(out_tile, patch_row, patch_column)},
                              increase({lanes, {patch_row, patch_column, in_channel % tiles_.form.lanes}},
                                       energy_of(load(copy)))})}};
  append(steps, each_pixel({Store{pixel, real(float32, 0)}, add_lanes(pixel, {lanes, pixel.indices}),
                            Reduce{Op::add, patch, load(pixel)}}));
  return {cleared(lanes, lane, std::move(steps))};
}

Ref OutlierGuard::sum_at(const Expr& row, const Expr& column, const Var& channel) const {
  return {tiles_.products, {out_tile, row * side_ + column, channel}};
}

/// Recovering the taps costs more than using them, so all the outputs of the tile share that.
Block OutlierGuard::direct_sums() const {
  const Buffer taps = make_buffer("taps", float32, {9}, stack_memory),
               sums = make_buffer("direct", float32, {side_, side_}, stack_memory);
  std::array<Line, 3> columns;
  for (int64_t row = 0; row < span_; ++row) {
    Line points;
    for (int64_t column = 0; column < span_; ++column)
      points.push_back(tiles_.weight(direct_k, direct_c, row * span_ + column));
    const Line recovered = recover_filter(points);
    for (size_t column = 0; column < 3; ++column) columns.at(column).push_back(recovered[column]);
  }
  Block step;
  std::optional<Expr> products;
  for (int64_t tap = 0; tap < 9; ++tap) {
    step.emplace_back(Store{{taps, {tap}}, recover_filter(columns.at(tap % 3))[tap / 3]});
    const Expr pixel = (patch_row + tap / 3) * span_ + patch_column + tap % 3;
    const Expr product = load({tiles_.points, {out_tile, pixel, direct_c}}) * load({taps, {tap}});
    products = products ? product + *products : product;
  }
  const Ref sum{sums, {patch_row, patch_column}};
  const auto each_output = [&](Stmt body) {
    return nest({{patch_row, patch_column}}, {side_, side_}, {std::move(body)}).front();
  };
  step.push_back(each_output(Reduce{Op::add, sum, products.value()}));
  const Block all{each_output(Store{sum, real(float32, 0)}),
                  For{direct_c, tiles_.shape.in_channels, {Alloc{taps, std::move(step)}}},
                  each_output(Store{sum_at(patch_row, patch_column, direct_k), load(sum)})};
  return {For{direct_k, tiles_.form.slice, {Alloc{sums, all}}}};
}

Block OutlierGuard::repair() const {
  const Buffer energies = make_buffer("pixels", float32, {span_, span_}, stack_memory);
  const Ref patch = scalar("patch", float32), window = scalar("window", float32),
            has_sums = scalar("has_sums", boolean), sum = sum_at(out_row, scatter, out_channel);
  // A window of zeros, as beside an empty region, needs no products.
  Block sum_once = direct_sums();
  sum_once.emplace_back(Store{has_sums, integer(boolean, 1)});
  const Block again{If{less(0, load(window)),
                       {If{load(has_sums), {}, sum_once}},
                       {For{out_channel, tiles_.form.slice, {Store{sum, real(float32, 0)}}}}},
                    For{out_channel, tiles_.form.slice, {tiles_.store(load(sum))}}};
  // One with a NaN has given NaN already.
  const If unless_right{less_equal(0, load(window)), {If{is_large_enough(load(window), load(patch)), {}, again}}};

  const Var row{"tap_row"}, column{"tap_column"};
  const Block measure_window =
      nest({{row, column}}, {3, 3}, {Reduce{Op::add, window, load({energies, {out_row + row, scatter + column}})}});
  const Block each_output =
      nest({{out_row, scatter}}, {side_, side_},
           {If{tiles_.has_output(out_tile, out_row, scatter), with_sum(window, 0, measure_window, unless_right)}});
  const Block all =
      with_sum(patch, 0, measure_pixels(energies, patch), with_sum(has_sums, 0, {}, each_output.front()).front());
  return {If{load({suspects, {out_tile}}), {Alloc{energies, all}}}};
}

}  // namespace convmill::winograd
