#pragma once

#include <optional>
#include <vector>

#include "import/common/builder.h"

/// The normalisations of floats. Their statistics and epsilon are float32, whatever the data.
namespace convmill::importer {

/// Tensors with an element for each channel, of which `gamma` and `beta` may be absent.
struct BatchNorm {
  std::optional<ValueId> gamma, beta;
  ValueId mean = 0, variance = 0;
  double epsilon = 0;
};

/// (data - mean) / sqrt(variance + epsilon) * gamma + beta along `axis`, as one multiplication and one addition.
ValueId batch_norm(Builder& builder, ValueId data, int axis, const BatchNorm& norm);

/// data / sqrt(m + epsilon), where m is the mean square over `axes`.
ValueId over_root_mean_square(Builder& builder, ValueId data, const std::vector<int64_t>& axes, double epsilon);
/// (data - mean) / sqrt(variance + epsilon), with the statistics over `axes`.
ValueId standardized(Builder& builder, ValueId data, const std::vector<int64_t>& axes, double epsilon);
/// The same for each of the `groups` parts of the channels, which lie along `axis`, and each index before that.
ValueId standardized_groups(Builder& builder, ValueId data, int axis, int64_t groups, double epsilon);

/// The square root of the sum of the squares over `axes`.
ValueId euclidean_length(Builder& builder, ValueId data, const std::vector<int64_t>& axes, bool keep_axes);

ValueId log_softmax(Builder& builder, ValueId data, int64_t axis);

/// data / (bias + alpha * m)^beta, where m is the mean square of `size` neighbours along an axis.
struct LocalNorm {
  int64_t size = 1;
  double bias = 1, alpha = 1, beta = 1;
};
ValueId local_norm(Builder& builder, ValueId data, int64_t axis, const LocalNorm& norm);

}  // namespace convmill::importer
