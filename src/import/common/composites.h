#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "import/common/builder.h"

/// Operators that several formats have and that take more than one node of the graph.
namespace convmill::importer {

/// The values, with extents of 1 put in front until their ranks are equal.
std::vector<ValueId> with_equal_ranks(Builder& builder, std::vector<ValueId> values);

/// `a` and `b` combined with NumPy's broadcasting.
ValueId binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b,
               const std::optional<graph::Element>& element = {});
/// The same on stored integers, for a result without a scale. A divisor or a shift must be a constant.
ValueId integer_binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b);
/// `a` and `b` likewise, as a step beside the operator's main node.
ValueId binary_step(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b);
ValueId scalar_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b);
/// The same where `a` may hold integers without a scale.
ValueId number_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b);

/// `value` reshaped to `rank` axes, so that its own start at `axis`.
ValueId aligned_at(Builder& builder, ValueId value, int axis, int rank);

/// A matrix of weights, with a row (ohwi) or a column (hwio) for each output.
struct Weights {
  ValueId matrix = 0;
  graph::FilterLayout layout = graph::ohwi;
  /// As in Conv2d.
  bool rounds_scale_product = false;
};

/// Sums over the last axis of `data`, which the outputs replace.
ValueId dense(Builder& builder, ValueId data, const Weights& weights, std::optional<ValueId> bias = {},
              const std::optional<graph::Element>& element = {});

/// NumPy's `matmul`. The last argument is as in Conv2d.
ValueId matrix_product(Builder& builder, ValueId a, ValueId b, const std::optional<graph::Element>& element = {},
                       bool rounds_scale_product = false);

/// A reduction of this kind, or else the mean, over `axes`, which may be negative, repeated and in any order.
ValueId reduce(Builder& builder, std::optional<graph::Reduction::Kind> kind, ValueId data,
               const std::vector<int64_t>& axes, bool keep_axes, const std::optional<graph::Element>& element = {});

/// The data under a map that is its own inverse and makes the least values the largest, so that a maximum finds a
/// minimum.
ValueId reversed_order(Builder& builder, ValueId data);

/// The product of a constant list of integers, such as a shape.
ValueId constant_product(Builder& builder, ValueId list, bool keep_axes);

/// One window over the whole of an NHWC image or an NDHWC volume.
ValueId global_pool(Builder& builder, graph::Pool2d::Kind kind, ValueId image);

/// Pads with `value`; `pairs` holds the amounts before and after the first axis, then those of the next.
ValueId pad(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, double value);

/// Pads one axis with zeros.
ValueId pad_axis(Builder& builder, ValueId data, int axis, int64_t before, int64_t after);

/// The same numbers as `dtype`, whatever the data's scale.
ValueId cast(Builder& builder, ValueId data, DType dtype);

/// `function` of the data. For 16-bit floats it works in float32, so that only its result is rounded.
ValueId in_float32(Builder& builder, ValueId data, const std::function<ValueId(ValueId)>& function);

}  // namespace convmill::importer
