#include "import/onnx/products.h"

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/onnx/recurrent.h"
#include "import/onnx/windows.h"

namespace convmill::importer::onnx {

ValueId scaled(Node& node, ValueId value, double factor) {
  return factor == 1 ? value : scalar_step(node, graph::Binary::Kind::multiply, value, factor);
}

ValueId gemm(Node& node) {
  node.attributes.ignore("broadcast");  // It only permits what later opsets always do.
  ValueId data = node.input(0);
  if (node.rank(data) != 2) throw refusal("A has the shape {}, but must be a matrix", to_string(node.shape(data)));
  if (node.attributes.flag("transA")) data = node.transpose(data, {1, 0});
  const Weights weights{node.input(1), node.attributes.flag("transB") ? graph::ohwi : graph::hwio};
  const double alpha = node.attributes.real("alpha", 1), beta = node.attributes.real("beta", 1);
  const std::optional<ValueId> c = beta == 0 ? std::nullopt : node.optional_input(2);
  if (!c) return scaled(node, dense(node, data, weights), alpha);

  const ValueId addend = scaled(node, *c, beta);
  const Shape matrix = node.shape(weights.matrix), shape = node.shape(addend);
  const int64_t outputs = matrix.size() == 2 ? matrix[weights.layout == graph::ohwi ? 0 : 1] : 0;
  if (alpha == 1 && (shape == Shape{outputs} || shape == Shape{1, outputs}))
    return dense(node, data, weights, node.reshape(addend, {outputs}));
  return binary_step(node, graph::Binary::Kind::add, scaled(node, dense(node, data, weights), alpha), addend);
}

ValueId mat_mul(Node& node) { return matrix_product(node, node.input(0), node.input(1)); }

/// A fourth input is added before the activation.
ValueId fused_conv(Node& node) {
  ValueId result = conv(node);
  if (node.optional_input(3)) result = binary_step(node, graph::Binary::Kind::add, result, node.input(3));
  const std::string activation = node.attributes.text("activation", "");
  const std::vector<double> parameters = node.attributes.reals("activation_params");
  return activation.empty() ? result : named_activation(node, activation, result, parameters);
}

ValueId fused_gemm(Node& node) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta"})
    if (node.attributes.has(name)) parameters.push_back(node.attributes.real(name));
  return named_activation(node, node.attributes.text("activation"), gemm(node), parameters);
}

ValueId fused_mat_mul(Node& node) {
  const auto factor = [&](size_t k, const std::string& letter) {
    const ValueId value =
        node.attributes.flag("transBatch" + letter) ? move_axis(node, node.input(k), 0, -2) : node.input(k);
    return node.attributes.flag("trans" + letter) && node.rank(value) > 1 ? move_axis(node, value, -1, -2) : value;
  };
  const ValueId a = factor(0, "A"), b = factor(1, "B");
  return scaled(node, matrix_product(node, a, b), node.attributes.real("alpha", 1));
}

}  // namespace convmill::importer::onnx
