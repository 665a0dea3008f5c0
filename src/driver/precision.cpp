#include "driver/precision.h"

#include <algorithm>

#include "graph/passes/passes.h"

namespace convmill {
namespace {

Precision precision_of(DType dtype) {
  return dtype == DType::float16    ? Precision::float16
         : dtype == DType::bfloat16 ? Precision::bfloat16
                                    : Precision::float32;
}

}  // namespace

Precision set_precision(graph::Graph& graph, const Target& target, std::optional<Precision> asked) {
  const auto has = [&](Precision precision) { return std::ranges::count(target.precisions, precision) > 0; };
  Precision own = Precision::float32;
  for (const graph::Value& value : graph.values()) own = std::max(own, precision_of(value.type.dtype));
  const Precision inside = asked.value_or(has(own) ? own : Precision::float32);
  const DType dtype = inside == Precision::float16    ? DType::float16
                      : inside == Precision::bfloat16 ? DType::bfloat16
                                                      : DType::float32;
  if (precision_of(dtype) != own || (asked && own != Precision::float32)) graph = graph::set_float_type(graph, dtype);
  return std::max({own, inside, !asked && has(Precision::tf32) ? Precision::tf32 : Precision::float32});
}

Tolerance tolerance_of(Precision precision) {
  if (precision == Precision::float32) return {1e-4, 1e-4};
  return precision == Precision::bfloat16 ? Tolerance{2e-2, 8e-2} : Tolerance{2.5e-3, 1e-2};
}

}  // namespace convmill
