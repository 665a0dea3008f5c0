#include "import/tflite/statistics.h"

#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/norms.h"
#include "import/common/shapes.h"

namespace convmill::importer::tflite {
namespace {

using Reducer = graph::Reduction::Kind;

bool keeps_axes(const Operator& op) {
  const auto* options = optional_options<schema::ReducerOptions>(op);
  return options != nullptr && options->keep_dims();
}

ValueId reduced(Operator& op, std::optional<Reducer> kind, ValueId data) {
  const auto element = kind == Reducer::max ? std::nullopt : std::optional{element_of(op.output())};
  return reduce(op, kind, data, op.integers(1, "the axes"), keeps_axes(op), element);
}

ValueId place_of_largest(Operator& op, ValueId data) {
  return reduce(op, Reducer::arg_max, data, op.integers(1, "the axis"), false, element_of(op.output()));
}

}  // namespace

ValueId softmax(Operator& op) {
  const graph::Softmax last_axis{normalize_axis(-1, op.rank(op.input(0))),
                                 options_of<schema::SoftmaxOptions>(op).beta()};
  return op.add(last_axis, {op.input(0)}, element_of(op.output()));
}

ValueId log_softmax_of(Operator& op) { return log_softmax(op, unquantized(op), -1); }

ValueId reduce_mean(Operator& op) { return reduced(op, std::nullopt, op.input(0)); }
ValueId reduce_sum(Operator& op) { return reduced(op, Reducer::sum, op.input(0)); }
ValueId reduce_max(Operator& op) { return reduced(op, Reducer::max, op.input(0)); }

ValueId reduce_min(Operator& op) {
  return reversed_order(op, reduced(op, Reducer::max, reversed_order(op, op.input(0))));
}

ValueId reduce_prod(Operator& op) {
  return op.integers(1, "the axes").empty() ? op.input(0) : constant_product(op, unquantized(op), keeps_axes(op));
}

ValueId reduce_any(Operator& op) {
  return cast(op, reduced(op, Reducer::max, cast(op, op.input(0), DType::uint8)), DType::boolean);
}

ValueId reduce_all(Operator& op) {
  op.inputs[0] = logical_not(op, op.input(0));
  return logical_not(op, reduce_any(op));
}

ValueId arg_max(Operator& op) { return place_of_largest(op, op.input(0)); }
ValueId arg_min(Operator& op) { return place_of_largest(op, reversed_order(op, op.input(0))); }

ValueId l2_normalization(Operator& op) {
  const auto* options = optional_options<schema::L2NormOptions>(op);
  const ValueId data = op.input(0);
  const schema::Activation activation = options == nullptr ? schema::Activation::NONE : options->activation();
  if (!is_float(op.dtype(data)))
    return activated(op, op.add(graph::Normalize{}, {data}, element_of(op.output())), activation);
  const ValueId norm = op.add_step(graph::Clamp{.low = 1e-6F}, {euclidean_length(op, data, {-1}, true)});
  return activated(op, binary(op, graph::Binary::Kind::divide, data, norm), activation);
}

/// Its alpha multiplies the sum of the squares.
ValueId local_response_normalization(Operator& op) {
  const auto& options = options_of<schema::LocalNormOptions>(op);
  const int64_t size = int64_t{2} * options.radius() + 1;
  return local_norm(op, unquantized(op), -1,
                    {size, options.bias(), options.alpha() * static_cast<double>(size), options.beta()});
}

}  // namespace convmill::importer::tflite
