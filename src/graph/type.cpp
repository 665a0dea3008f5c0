#include "graph/type.h"

#include <fmt/core.h>

namespace convmill::graph {

std::string to_string(const TensorType& type) {
  std::string stored = fmt::format("{}{}", name_of(type.dtype), convmill::to_string(type.shape));
  if (!type.quantization) return stored;
  const Quantization& quantization = *type.quantization;
  if (quantization.per_channel()) return fmt::format("{} scales along axis {}", stored, quantization.axis);
  return fmt::format("{} scale {:.4g} zero {}", stored, quantization.scale(), quantization.zero_point());
}

}  // namespace convmill::graph
