#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "import/common/builder.h"

/// What convolutions and pools need to become the graph's two-dimensional NHWC ones.
namespace convmill::importer {

/// Throws ModelError unless the numbers are small enough for arithmetic on them.
void check_slide(const graph::Slide& slide, int64_t taps);

/// One for each axis of a window.
using Slides = std::vector<graph::Slide>;

/// From lists with an entry for each axis. `pads` has all that come before, then all that come after.
Slides slides_from(const std::vector<int64_t>& strides, const std::vector<int64_t>& dilations,
                   const std::vector<int64_t>& pads);

/// The slides of a 1-D or 2-D window along the rows and the columns. A 1-D window moves along the columns.
std::array<graph::Slide, 2> on_plane(const Slides& slides);

/// A pool whose 1-D or 2-D window has the size `taps`.
graph::Pool2d pool_from(graph::Pool2d::Kind kind, const Shape& taps, const Slides& slides);

/// How many windows fit along a padded axis. Throws ModelError if none does.
int64_t window_count(const graph::Slide& slide, int64_t extent, int64_t taps);
/// Where each tap of each window lies in the padded data, as int32. Windows and taps lie along two of `rank` axes.
ValueId window_places(Builder& builder, const graph::Slide& slide, int64_t windows, int window_axis, int64_t taps,
                      int tap_axis, int rank);

/// The side that gets the larger half of an odd padding.
enum class OddPadding : uint8_t { after, before };
/// `slide`, padded so that there are ceil(extent / stride) outputs.
graph::Slide pad_same(graph::Slide slide, int64_t extent, int64_t taps, OddPadding odd = OddPadding::after);

/// What a ceiling mode does with a last window that starts past the end of the data.
enum class EmptyWindow : uint8_t { drop, keep };
/// `pool` with the overhang that rounds its output's extents up, for NHWC data of shape `image`.
graph::Pool2d in_ceil_mode(graph::Pool2d pool, const Shape& image, EmptyWindow empty);

/// For each letter of `to`, its position in `from`. Throws ModelError unless they hold the same letters once each.
std::vector<int> axes_between(std::string_view from, std::string_view to);

/// Changes between NHWC and `layout`, which is some order of "NHWC" or, for an image of one row, of "NWC". A volume
/// changes between NDHWC and some order of that.
ValueId to_nhwc(Builder& builder, ValueId value, std::string_view layout);
ValueId from_nhwc(Builder& builder, ValueId image, std::string_view layout);

/// An IOHW or IODHW filter in the form that a transposed convolution takes.
ValueId in_groups(Builder& builder, ValueId filter, int64_t groups);

/// The transpose of a convolution that takes an image of `rows` by `columns` pixels to the NHWC `image`. Of each slide
/// only `pad_before` counts, and it may be negative. The filter is (groups, outputs, height, width, inputs).
ValueId transposed_conv(Builder& builder, graph::Conv2d conv, ValueId image, ValueId filter,
                        std::optional<ValueId> bias, int64_t rows, int64_t columns,
                        const std::optional<graph::Element>& element = {});

}  // namespace convmill::importer
