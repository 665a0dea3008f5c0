#include "import/tflite/dilation.h"

#include <algorithm>

#include "import/common/movement.h"
#include "import/common/shapes.h"

namespace convmill::importer::tflite {
namespace {

/// The axis of extent 1 that makes a sequence of shape `outer` the image `inner`, 0 if they are equal, or none.
std::optional<int> inserted_axis(const Shape& outer, const Shape& inner) {
  if (outer == inner) return 0;
  for (const int axis : {1, 2})
    if (outer.size() == 3 && unsqueezed(outer, {axis}) == inner) return axis;
  return std::nullopt;
}

}  // namespace

void Dilations::note(ValueId batches, ValueId image, Blocking blocking) {
  sources_.emplace(batches, Source{image, std::move(blocking)});
}

std::optional<ValueId> Dilations::fold(Builder& builder, ValueId batches, const Blocking& blocking,
                                       const Shape& result) const {
  // A 1-D convolution has a Reshape on each side, and any may have a fused activation.
  const graph::Node* node = graph_.producer(batches);
  if (node != nullptr && graph::is_any<graph::Reshape>(node->op)) node = graph_.producer(node->inputs[0]);
  std::optional<graph::Clamp> activation;
  if (node != nullptr && graph::is_any<graph::Clamp>(node->op)) {
    activation = std::get<graph::Clamp>(node->op);
    node = graph_.producer(node->inputs[0]);
  }
  if (node == nullptr || !graph::is_any<graph::Conv2d>(node->op)) return std::nullopt;
  auto source = sources_.find(node->inputs[0]);
  if (const graph::Node* before = graph_.producer(node->inputs[0]);
      source == sources_.end() && before != nullptr && graph::is_any<graph::Reshape>(before->op))
    source = sources_.find(before->inputs[0]);
  if (source == sources_.end() || source->second.blocking.block != blocking.block) return std::nullopt;
  const std::optional<int> unit = inserted_axis(builder.shape(source->first), builder.shape(node->inputs[0]));
  if (!unit || (*unit != 0 ? unsqueezed(builder.shape(batches), {*unit}) : builder.shape(batches)) !=
                   builder.shape(node->output))
    return std::nullopt;

  auto conv = std::get<graph::Conv2d>(node->op);
  std::vector<int64_t> crops(8);
  size_t k = 0;
  for (const int axis : {1, 2}) {
    graph::Slide& slide = axis == 1 ? conv.rows : conv.columns;
    if (slide != graph::Slide{}) return std::nullopt;
    if (axis == *unit) continue;
    slide.dilation = blocking.block[k];
    for (const size_t side : {0, 1}) {
      const int64_t net = source->second.blocking.margins[2 * k + side] - blocking.margins[2 * k + side];
      (side == 0 ? slide.pad_before : slide.pad_after) = std::max<int64_t>(net, 0);
      crops[static_cast<size_t>(2 * axis) + side] = std::min<int64_t>(net, 0);
    }
    ++k;
  }
  std::vector<ValueId> inputs = node->inputs;
  const graph::Element element = builder.type(node->output);
  const ValueId image = source->second.image;
  inputs[0] = *unit == 0 ? image : builder.reshape(image, unsqueezed(builder.shape(image), {*unit}));
  ValueId value = builder.add(conv, inputs, element);
  if (activation) value = builder.add_step(*activation, {value});
  return builder.reshape(pad_from_data(builder, value, crops, Border::edge), result);
}

}  // namespace convmill::importer::tflite
