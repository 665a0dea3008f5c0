#include "import/tflite/detection.h"

#include <cmath>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/indexing.h"
#include "import/common/logic.h"
#include "import/common/shapes.h"
#include "import/tflite/custom.h"

namespace convmill::importer::tflite {
namespace {

ValueId real_input(Operator& op, size_t index) {
  const ValueId value = op.input(index);
  return op.type(value).quantization ? op.add_step(graph::Convert{}, {value}, graph::Element{DType::float32}) : value;
}

ValueId rows_at(Operator& op, ValueId data, ValueId positions) {
  return take_indices(op, data, positions, 0, Indexing::unchecked);
}

/// Zero, in each row whose position is -1.
ValueId only_chosen(Operator& op, ValueId positions, ValueId rows) {
  const ValueId is_box = compare(op, Relation::greater_equal, positions, op.add_number(DType::int32, 0));
  const ValueId zero = op.add_number(op.dtype(rows), 0);
  return where(op, aligned_at(op, is_box, 0, op.rank(rows)), rows, zero);
}

/// The corners of the boxes, from the offsets of their centres and the logarithms of their sizes against the anchors'.
ValueId decoded_boxes(Operator& op, Attributes& attributes) {
  using enum graph::Binary::Kind;
  const ValueId codes = real_input(op, 0), anchors = real_input(op, 2);
  const Shape shape = op.shape(codes);
  if (shape.size() != 3 || shape[0] != 1 || shape[2] < 4 || op.shape(anchors) != Shape{shape[1], 4})
    throw refusal("the boxes {} do not fit the anchors {}", to_string(shape), to_string(op.shape(anchors)));
  const ValueId sizes = slice_along(op, anchors, 1, 2, 2);
  const auto pair = [&](int64_t first, const char* down, const char* across) {
    const ValueId scales =
        op.add_constant(Array::of(DType::float32, {2}, {attributes.real(down), attributes.real(across)}));
    return binary_step(op, divide, slice_along(op, codes, 2, first, 2), scales);
  };
  const ValueId offsets = binary_step(op, multiply, pair(0, "y_scale", "x_scale"), sizes);
  const ValueId centres = binary_step(op, add, offsets, slice_along(op, anchors, 1, 0, 2));
  const ValueId factors = op.add_step(graph::Unary{graph::Unary::Kind::exp}, {pair(2, "h_scale", "w_scale")});
  return corners_around(op, centres, binary_step(op, multiply, factors, sizes));
}

/// For each detection its box, or -1, and a row of classes with their scores.
struct Detections {
  ValueId boxes, classes, scores;
};

/// Suppresses by each box's best score, and then finds the best classes of those that are left.
Detections across_classes(Operator& op, ValueId boxes, ValueId scores, const graph::Suppress& suppress,
                          int64_t classes) {
  const ValueId best = reduce(op, graph::Reduction::Kind::max, scores, {1}, false);
  const ValueId chosen = op.reshape(op.add(suppress, {boxes, aligned_at(op, best, 2, 3)}), {suppress.count});
  const Ranking ranking = top_k(op, rows_at(op, scores, chosen), 1, {classes});
  return {chosen, ranking.positions, ranking.values};
}

/// Suppresses within each class, and then keeps the best `count` of all.
Detections by_class(Operator& op, ValueId boxes, ValueId scores, const graph::Suppress& suppress, int64_t count) {
  scores = op.transpose(scores, {1, 0});
  const int64_t classes = op.shape(scores)[0], all = classes * suppress.count;
  ValueId chosen = op.reshape(op.add(suppress, {boxes, aligned_at(op, scores, 1, 3)}), {classes, suppress.count});
  const ValueId is_box = compare(op, Relation::greater_equal, chosen, op.add_number(DType::int32, 0));
  const ValueId no_score = op.add_scalar(DType::float32, -INFINITY);
  const ValueId own = where(op, is_box, take_along(op, scores, chosen, 1, Indexing::unchecked), no_score);
  const Ranking ranking = top_k(op, op.reshape(own, {all}), 0, {std::min(count, all)});
  const ValueId of_class =
      number_step(op, graph::Binary::Kind::divide, ranking.positions, static_cast<double>(suppress.count));
  return {rows_at(op, op.reshape(chosen, {all}), ranking.positions), aligned_at(op, of_class, 0, 2),
          aligned_at(op, ranking.values, 0, 2)};
}

}  // namespace

ValueId detection_post_process(Operator& op) {
  const AttributeMap stored = custom_attributes(op);
  Attributes attributes{stored};
  const int64_t most = attributes.integer("max_detections"), each = attributes.integer("max_classes_per_detection"),
                classes = attributes.integer("num_classes");
  check_shape("", {most, each, 4}, DType::float32);
  const ValueId boxes = decoded_boxes(op, attributes);
  const int64_t anchors = op.shape(boxes)[1];
  const Shape shape = op.shape(op.input(1));
  if (shape.size() != 3 || shape[0] != 1 || shape[1] != anchors || classes < 1 || classes > shape[2])
    throw refusal("the scores {} do not fit {} boxes of {} classes", to_string(shape), anchors, classes);
  op.inputs[1] = op.reshape(slice_along(op, op.input(1), 2, shape[2] - classes, classes),
                            {anchors, classes});  // The background comes first.

  const bool is_by_class = attributes.flag("use_regular_nms");
  const graph::Suppress suppress{
      std::clamp<int64_t>(is_by_class ? attributes.integer("detections_per_class", 100) : most, 0, anchors),
      static_cast<float>(attributes.real("nms_iou_threshold")),
      static_cast<float>(attributes.real("nms_score_threshold"))};
  const ValueId scores = real_input(op, 1);
  const Detections found = is_by_class ? by_class(op, boxes, scores, suppress, most)
                                       : across_classes(op, boxes, scores, suppress, std::min(each, classes));

  const Shape table = op.shape(found.classes);
  const ValueId corners = op.reshape(rows_at(op, op.reshape(boxes, {anchors, 4}), found.boxes), {table[0], 1, 4});
  Values results{expand(op, corners, {table[1], 4}), cast(op, found.classes, DType::float32), found.scores};
  for (ValueId& result : results) {
    result = pad_axis(op, only_chosen(op, found.boxes, result), 1, 0, is_by_class ? 0 : each - table[1]);
    Shape rows = op.shape(result);
    rows[1] *= std::exchange(rows[0], 1);
    result = pad_axis(op, op.reshape(result, rows), 1, 0, most * each - rows[1]);
  }
  results.push_back(cast(op, count_marks(op, chosen_marks(op, found.boxes)), DType::float32));
  return op.first_of(results);
}

/// Here an overlap at the threshold suppresses, and a score at it does not count. The fifth version gives scores too.
ValueId non_max_suppression(Operator& op) {
  if (op.optional_input(5) && op.scalar(op.input(5), "soft_nms_sigma") != 0)
    throw refusal("soft suppression is not supported");
  const Shape shape = op.shape(op.input(0));
  if (shape.size() != 2 || shape[1] != 4)
    throw refusal("the boxes have the shape {}, but must be rows of 4", to_string(shape));
  const auto beside = [&](size_t k, float direction) {
    return std::nextafter(static_cast<float>(op.scalar(op.input(k), "a threshold")), direction);
  };
  const graph::Suppress suppress{op.integer(2, "max_output_size"), beside(3, -INFINITY), beside(4, INFINITY)};
  const ValueId boxes = aligned_at(op, ordered_corners(op, op.input(0)), 1, 3);
  const ValueId chosen = op.reshape(op.add(suppress, {boxes, aligned_at(op, op.input(1), 2, 3)}), {suppress.count});
  Values results{only_chosen(op, chosen, chosen)};
  if (op.inputs.size() > 5) results.push_back(only_chosen(op, chosen, rows_at(op, op.input(1), chosen)));
  results.push_back(op.reshape(count_marks(op, chosen_marks(op, chosen)), {}));
  return op.first_of(results);
}

}  // namespace convmill::importer::tflite
