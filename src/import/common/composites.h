#pragma once

#include <optional>
#include <vector>

#include "import/common/builder.h"

/// Operators that several formats have and that take more than one node of the graph.
namespace convmill::importer {

/// `a` and `b` combined with NumPy's broadcasting.
ValueId binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b,
               const std::optional<graph::Element>& element = {});
/// The same on stored integers, for a result without a scale. A divisor or a shift must be a constant.
ValueId integer_binary(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b);
/// `a` and `b` likewise, as a step beside the operator's main node.
ValueId binary_step(Builder& builder, graph::Binary::Kind kind, ValueId a, ValueId b);
ValueId scalar_step(Builder& builder, graph::Binary::Kind kind, ValueId a, double b);

/// x times the normal distribution's integral up to x, or the usual approximation of that with tanh.
ValueId gelu(Builder& builder, ValueId data, bool approximate);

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

/// Tensors with an element for each channel, of which `gamma` and `beta` may be absent.
struct BatchNorm {
  std::optional<ValueId> gamma, beta;
  ValueId mean = 0, variance = 0;
  double epsilon = 0;
};

/// (data - mean) / sqrt(variance + epsilon) * gamma + beta along `axis`, as one multiplication and one addition.
ValueId batch_norm(Builder& builder, ValueId data, int axis, const BatchNorm& norm);

/// A reduction of this kind, or else the mean, over `axes`, which may be negative, repeated and in any order.
ValueId reduce(Builder& builder, std::optional<graph::Reduction::Kind> kind, ValueId data,
               const std::vector<int64_t>& axes, bool keep_axes, const std::optional<graph::Element>& element = {});

/// (data - mean) / sqrt(variance + epsilon), with the statistics of all the axes from `axis` on.
ValueId standardized(Builder& builder, ValueId data, int axis, double epsilon);

/// One window over the whole of an NHWC image.
ValueId global_pool(Builder& builder, graph::Pool2d::Kind kind, ValueId image);

/// Pads with `value`; `pairs` holds the amounts before and after the first axis, then those of the next.
ValueId pad(Builder& builder, ValueId data, const std::vector<int64_t>& pairs, double value);

/// The same numbers as `dtype`, which is not bool, whatever the data's scale.
ValueId cast(Builder& builder, ValueId data, DType dtype);

}  // namespace convmill::importer
