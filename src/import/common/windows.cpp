#include "import/common/windows.h"

#include <algorithm>
#include <map>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer {
namespace {

void check_range(std::string_view what, int64_t value, int64_t least) {
  if (value < least || value > max_tensor_bytes)
    throw refusal("the {} is {}, but must be from {} to {}", what, value, least, max_tensor_bytes);
}

int64_t overhang(const graph::Slide& slide, int64_t extent, int64_t taps, EmptyWindow empty) {
  check_slide(slide, taps);
  const int64_t room = slide.pad_before + extent + slide.pad_after - slide.span(taps);
  const int64_t last_start = round_up(room, slide.stride);
  if (last_start < 0 || (empty == EmptyWindow::drop && last_start >= slide.pad_before + extent)) return 0;
  return last_start - room;
}

/// One axis of a transposed convolution. The outputs whose positions leave the same remainder by the stride are a plain
/// convolution with every stride-th tap, reversed.
struct Phases {
  Phases(Builder& builder, const graph::Slide& forward, int64_t extent, int64_t size, int64_t outputs)
      : count{forward.stride} {
    check_slide({forward.stride, forward.dilation}, size);
    check_range("padding", forward.pad_before, -max_tensor_bytes);
    check_range("output's size", outputs, 1);
    taps = ceil_div(forward.span(size), count);
    sources = positions_of(builder, count * taps, [&](int64_t k) {
      const int64_t offset = (taps - 1 - k % taps) * count + k / taps;
      return offset % forward.dilation == 0 ? std::min(offset / forward.dilation, size) : size;
    });
    const int64_t first = std::min(floor_div(forward.pad_before, count), taps - 1);
    slide.pad_before = taps - 1 - first;
    slide.pad_after = std::max<int64_t>(ceil_div(forward.pad_before + outputs, count) - extent, 0);
    kept = positions_of(builder, outputs, [&](int64_t k) { return k + forward.pad_before - first * count; });
  }

  int64_t count, taps = 0;
  /// For each phase and tap, the tap of the filter; one past the last stands for zero.
  Positions sources;
  graph::Slide slide;
  /// The wanted outputs, among those of all phases interleaved.
  Positions kept;
};

/// Phases that one convolution computes, with these of their taps, which are evenly spaced.
struct PhaseGroup {
  Positions phases, taps;

  /// The slide of all the taps, less the padding that only the others meet.
  graph::Slide slide(const Phases& all) const {
    return {.dilation = taps.size() > 1 ? taps[1] - taps[0] : 1,
            .pad_before = std::max<int64_t>(all.slide.pad_before - taps.front(), 0),
            .pad_after = std::max<int64_t>(all.slide.pad_after - (all.taps - 1 - taps.back()), 0)};
  }
  /// Those of the convolution's outputs that all the taps would give.
  Positions outputs(Builder& builder, const Phases& all, int64_t extent) const {
    const int64_t first = std::max<int64_t>(taps.front() - all.slide.pad_before, 0);
    return positions_of(builder, all.slide.pad_before + extent + all.slide.pad_after - (all.taps - 1),
                        [&](int64_t k) { return first + k; });
  }
};

/// Integers take zeros for the taps that a phase lacks, and so make one group. A zero would spread a float's NaN or
/// infinity, so floats are grouped by the taps that they have. A phase with none is in no group.
std::vector<PhaseGroup> group_phases(const Phases& all, int64_t size, bool takes_zeros) {
  std::map<Positions, Positions> by_taps;
  for (int64_t phase = 0; phase < all.count; ++phase) {
    Positions taps;
    for (int64_t tap = 0; tap < all.taps; ++tap)
      if (takes_zeros || all.sources[phase * all.taps + tap] < size) taps.push_back(tap);
    if (!taps.empty()) by_taps[taps].push_back(phase);
  }
  std::vector<PhaseGroup> groups;
  for (const auto& [taps, phases] : by_taps) groups.push_back({phases, taps});
  std::ranges::sort(groups, {}, &PhaseGroup::phases);
  return groups;
}

bool has_every_phase(const std::vector<PhaseGroup>& groups, const Phases& all) {
  int64_t count = 0;
  for (const PhaseGroup& group : groups) count += std::ssize(group.phases);
  return count == all.count;
}

/// Joins the groups' results along an axis, in the order of the phases. One that is in no group is zero.
ValueId join_phases(Builder& builder, const std::vector<ValueId>& results, const std::vector<PhaseGroup>& groups,
                    const Phases& all, int axis) {
  ValueId joined = results.size() > 1 ? concat(builder, results, axis) : results.front();
  Positions places(all.count, builder.shape(joined)[axis]);
  int64_t next = 0;
  for (const PhaseGroup& group : groups)
    for (const int64_t phase : group.phases) places[phase] = next++;
  if (next < all.count) {
    graph::Pad zeros{Shape(builder.rank(joined)), Shape(builder.rank(joined))};
    zeros.after[axis] = 1;
    joined = builder.add_step(zeros, {joined});
  }
  return std::ranges::is_sorted(places) && next == all.count ? joined : take(builder, joined, {{axis, places}});
}

}  // namespace

void check_slide(const graph::Slide& slide, int64_t taps) {
  check_range("window's size", taps, 1);
  check_range("stride", slide.stride, 1);
  check_range("dilation", slide.dilation, 1);
  check_range("padding", slide.pad_before, 0);
  check_range("padding", slide.pad_after, 0);
}

Slides slides_from(const std::vector<int64_t>& strides, const std::vector<int64_t>& dilations,
                   const std::vector<int64_t>& pads) {
  Slides slides;
  for (size_t k = 0; k < strides.size(); ++k)
    slides.push_back({strides[k], dilations[k], pads[k], pads[strides.size() + k]});
  return slides;
}

std::array<graph::Slide, 2> on_plane(const Slides& slides) {
  return {slides.size() == 2 ? slides[0] : graph::Slide{}, slides.back()};
}

graph::Pool2d pool_from(graph::Pool2d::Kind kind, const Shape& taps, const Slides& slides) {
  const auto [rows, columns] = on_plane(slides);
  return {kind, taps.size() == 2 ? taps[0] : 1, taps.back(), rows, columns};
}

int64_t window_count(const graph::Slide& slide, int64_t extent, int64_t taps) {
  check_slide(slide, taps);
  check_shape("", {extent}, DType::int8);
  const int64_t padded = slide.pad_before + extent + slide.pad_after;
  check_shape("", {padded}, DType::int8);
  if (slide.span(taps) > padded)
    throw refusal("the window spans {}, but the padded data has {}", slide.span(taps), padded);
  return (padded - slide.span(taps)) / slide.stride + 1;
}

ValueId window_places(Builder& builder, const graph::Slide& slide, int64_t windows, int window_axis, int64_t taps,
                      int tap_axis, int rank) {
  const auto multiples = [&](int64_t step, int64_t count, int axis) {
    return number_step(builder, graph::Binary::Kind::multiply, counting(builder, DType::int32, count, axis, rank),
                       static_cast<double>(step));
  };
  const ValueId starts = multiples(slide.stride, windows, window_axis);
  return binary_step(builder, graph::Binary::Kind::add, starts, multiples(slide.dilation, taps, tap_axis));
}

graph::Slide pad_same(graph::Slide slide, int64_t extent, int64_t taps, OddPadding odd) {
  check_slide(slide, taps);
  const int64_t last_start = (ceil_div(extent, slide.stride) - 1) * slide.stride;
  const int64_t total = std::max<int64_t>(last_start + slide.span(taps) - extent, 0);
  slide.pad_before = odd == OddPadding::after ? total / 2 : ceil_div(total, 2);
  slide.pad_after = total - slide.pad_before;
  return slide;
}

graph::Pool2d in_ceil_mode(graph::Pool2d pool, const Shape& image, EmptyWindow empty) {
  pool.overhang = {overhang(pool.rows, image[1], pool.height, empty),
                   overhang(pool.columns, image[2], pool.width, empty)};
  return pool;
}

std::vector<int> axes_between(std::string_view from, std::string_view to) {
  const auto once_in_each = [&](char c) { return std::ranges::count(from, c) == 1 && std::ranges::count(to, c) == 1; };
  if (from.size() != to.size() || !std::ranges::all_of(to, once_in_each))
    throw refusal("the layout {} is not a reordering of {}", quote(from), quote(to));
  std::vector<int> axes(to.size());
  std::ranges::transform(to, axes.begin(), [&](char c) { return static_cast<int>(from.find(c)); });
  return axes;
}

ValueId to_nhwc(Builder& builder, ValueId value, std::string_view layout) {
  const bool one_row = layout.size() == 3;
  const std::vector<int> axes = axes_between(layout, one_row ? "NWC" : layout.size() == 5 ? "NDHWC" : "NHWC");
  if (builder.rank(value) != std::ssize(axes))
    throw refusal("the data has the shape {}, but must be {}", to_string(builder.shape(value)), layout);
  const ValueId image = builder.transpose(value, axes);
  return one_row ? builder.reshape(image, unsqueezed(builder.shape(image), {1})) : image;
}

ValueId from_nhwc(Builder& builder, ValueId image, std::string_view layout) {
  if (layout.size() != 3) return builder.transpose(image, axes_between(layout.size() == 5 ? "NDHWC" : "NHWC", layout));
  return builder.transpose(builder.reshape(image, squeezed(builder.shape(image), {1})), axes_between("NWC", layout));
}

ValueId in_groups(Builder& builder, ValueId filter, int64_t groups) {
  Shape f = builder.shape(filter);
  if (groups < 1 || f[0] % groups != 0) throw refusal("{} channels do not divide into {} groups", f[0], groups);
  f[0] /= groups;
  f.insert(f.begin(), groups);
  return move_axis(builder, builder.reshape(filter, f), 1, -1);
}

ValueId transposed_conv(Builder& builder, graph::Conv2d conv, ValueId image, ValueId filter,
                        std::optional<ValueId> bias, int64_t rows, int64_t columns,
                        const std::optional<graph::Element>& element) {
  const Shape data = builder.shape(image), f = builder.shape(filter);
  const int64_t groups = f[0], outputs = f[1];
  if (f[4] * groups != data[3])
    throw refusal("the data has {} channels, but the kernel takes {}", data[3], f[4] * groups);
  const Phases y{builder, conv.rows, data[1], f[2], rows}, x{builder, conv.columns, data[2], f[3], columns};
  const Shape parts{groups, outputs, y.count, y.taps, x.count, x.taps, f[4]};
  check_shape("", parts, builder.dtype(filter));
  builder.budget().spend(element_count(parts) * size_of(builder.dtype(filter)));
  filter = builder.add_step(graph::Pad{Shape(5), {0, 0, 1, 1, 0}}, {filter});
  filter = builder.reshape(take(builder, filter, {{2, y.sources}, {3, x.sources}}), parts);

  const bool takes_zeros = !is_float(builder.dtype(image));
  const std::vector<PhaseGroup> down = group_phases(y, f[2], takes_zeros), across = group_phases(x, f[3], takes_zeros);
  const bool fuses_bias = has_every_phase(down, y) && has_every_phase(across, x);
  // As (image, row, column, group, the row's phase, the column's phase, output channel).
  const auto convolve = [&](const PhaseGroup& a, const PhaseGroup& b) {
    const ValueId own = take(builder, filter, {{2, a.phases}, {3, a.taps}, {4, b.phases}, {5, b.taps}});
    const Shape s = builder.shape(own);
    std::vector<ValueId> inputs{image, shuffle(builder, own, s, {0, 2, 4, 1, 3, 5, 6}, {4, 1, 1, 1})};
    if (bias && fuses_bias) {
      const ValueId repeated = expand(builder, builder.reshape(*bias, {groups, 1, outputs}), {s[2] * s[4], 1});
      inputs.push_back(builder.reshape(repeated, {builder.shape(inputs[1])[0]}));
    }
    const graph::Conv2d op{a.slide(y), b.slide(x), groups, graph::ohwi, conv.rounds_scale_product};
    const Positions kept_rows = a.outputs(builder, y, data[1]), kept_columns = b.outputs(builder, x, data[2]);
    return builder.reshape(take(builder, builder.add(op, inputs, element), {{1, kept_rows}, {2, kept_columns}}),
                           {data[0], std::ssize(kept_rows), std::ssize(kept_columns), groups, s[2], s[4], outputs});
  };
  std::vector<ValueId> strips;
  for (const PhaseGroup& a : down) {
    std::vector<ValueId> results;
    for (const PhaseGroup& b : across) results.push_back(convolve(a, b));
    strips.push_back(join_phases(builder, results, across, x, 5));
  }
  const ValueId phases = join_phases(builder, strips, down, y, 4);
  ValueId whole = shuffle(builder, phases, builder.shape(phases), {0, 1, 4, 2, 5, 3, 6}, {1, 2, 2, 2});
  if (bias && !fuses_bias)
    whole = builder.add_step(graph::Binary{}, {whole, builder.reshape(*bias, {1, 1, 1, groups * outputs})});
  return take(builder, whole, {{1, y.kept}, {2, x.kept}});
}

}  // namespace convmill::importer
