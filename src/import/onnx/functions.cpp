#include "import/onnx/functions.h"

#include <cmath>

#include "import/common/composites.h"
#include "import/common/functions.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/onnx/products.h"

namespace convmill::importer::onnx {

ValueId leaky_relu(Node& node) {
  const ValueId slope = node.add_scalar(node.dtype(node.input(0)), node.attributes.real("alpha", 0.01));
  return binary(node, graph::Binary::Kind::prelu, node.input(0), slope);
}

/// Before opset 7, a list of slopes lies along the channels.
ValueId prelu(Node& node) {
  const ValueId data = node.input(0), slope = node.input(1);
  const bool by_channel = node.opset < 7 && node.rank(slope) == 1 && node.rank(data) > 1;
  return binary(node, graph::Binary::Kind::prelu, data,
                by_channel ? aligned_at(node, slope, 1, node.rank(data)) : slope);
}

ValueId hard_sigmoid(Node& node) {
  const ValueId line = scaled(node, node.input(0), node.attributes.real("alpha", 0.2));
  return node.add(graph::Clamp{0, 1},
                  {scalar_step(node, graph::Binary::Kind::add, line, node.attributes.real("beta", 0.5))});
}

ValueId elu_of(Node& node) { return elu(node, node.input(0), node.attributes.real("alpha", 1)); }

ValueId celu(Node& node) {
  const double alpha = node.attributes.real("alpha", 1);
  if (!(alpha > 0)) throw refusal("alpha is {}, but must be positive", alpha);
  return in_float32(node, node.input(0), [&](ValueId data) {
    return affine(node, elu(node, affine(node, data, 1 / alpha, 0), 1), alpha, 0);
  });
}

ValueId is_nan(Node& node) { return compare(node, Relation::unequal, node.input(0), node.input(0)); }

ValueId is_infinite(Node& node) {
  const ValueId data = node.input(0);
  const auto finds = [&](const char* flag, double infinity) {
    const double sought = node.attributes.flag(flag, true) ? infinity : NAN;
    return compare(node, Relation::equal, data, node.add_scalar(node.dtype(data), sought));
  };
  const ValueId positive = finds("detect_positive", INFINITY);
  return logical_or(node, positive, finds("detect_negative", -INFINITY));
}

ValueId selu(Node& node) {
  const ValueId curve = elu(node, node.input(0), node.attributes.real("alpha", 1.6732632423543772));
  return scaled(node, curve, node.attributes.real("gamma", 1.0507009873554805));
}

ValueId softsign(Node& node) {
  const ValueId divisor = scalar_step(node, graph::Binary::Kind::add, absolute(node, node.input(0)), 1);
  return binary(node, graph::Binary::Kind::divide, node.input(0), divisor);
}

ValueId gelu_of(Node& node) {
  return gelu(node, node.input(0), node.attributes.choice("approximate", {"none", "tanh"}) == "tanh");
}

}  // namespace convmill::importer::onnx
