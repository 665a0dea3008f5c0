#include "import/onnx/indexing.h"

#include <cmath>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/indexing.h"
#include "import/common/logic.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::onnx {
namespace {

Combination combination_of(Node& node) {
  using enum graph::Binary::Kind;
  const std::string name = node.attributes.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none") return std::nullopt;
  return name == "add" ? add : name == "mul" ? multiply : name == "max" ? maximum : minimum;
}

/// A row of batch, class and box for each of a Suppress's positions, with those that are boxes first and then zeros.
ValueId selected_indices(Node& node, ValueId positions) {
  using enum graph::Binary::Kind;
  const Shape shape = node.shape(positions);
  const ValueId marks = chosen_marks(node, positions),
                counts = reduce(node, graph::Reduction::Kind::sum, marks, {2}, true);
  const ValueId starts =
      cumulative_sum(node, node.reshape(counts, {shape[0] * shape[1], 1}), 0, {.is_exclusive = true});
  // The zeros that end one class are overwritten by the next.
  const ValueId places = binary_step(node, add, starts, counting(node, DType::int32, shape[2], 1, 2));
  Values columns{counting(node, DType::int32, shape[0], 0, 3), counting(node, DType::int32, shape[1], 1, 3), positions};
  for (ValueId& column : columns) column = binary_step(node, multiply, marks, column);
  const int64_t room = element_count(shape);
  const ValueId rows =
      node.add_step(graph::Scatter{room}, {node.add_constant(Array{DType::int32, {1, 3}}), node.reshape(places, {room}),
                                           node.reshape(stack(node, columns, 3), {room, 3})});
  const ValueId result = cast(node, rows, DType::int64);
  node.notes.rows.note(result, {0, count_marks(node, counts)});
  return result;
}

}  // namespace

ValueId top_k_of(Node& node) {
  node.attributes.ignore("sorted");  // They always are.
  const graph::TopK op{node.opset < 10 ? node.attributes.integer("k") : node.integer(1, "K"),
                       !node.attributes.flag("largest", true)};
  const Ranking ranking = top_k(node, node.input(0), node.attributes.integer("axis", -1), op);
  return node.first_of({ranking.values, cast(node, ranking.positions, DType::int64)});
}

ValueId non_max_suppression(Node& node) {
  ValueId boxes = node.input(0);
  const Shape shape = node.shape(boxes);
  if (shape.size() != 3 || shape[2] != 4)
    throw refusal("the boxes have the shape {}, but must be (batches, boxes, 4)", to_string(shape));
  if (node.attributes.flag("center_point_box")) {
    const ValueId centres = slice_along(node, boxes, 2, 0, 2);
    boxes = corners_around(node, centres, slice_along(node, boxes, 2, 2, 2));
  } else {
    boxes = ordered_corners(node, boxes);
  }
  graph::Suppress op{std::min(node.integer(2, "max_output_boxes_per_class"), shape[1])};
  if (node.optional_input(3)) op.overlap = static_cast<float>(node.scalar(node.input(3), "iou_threshold"));
  if (node.optional_input(4))
    op.least_score = std::nextafter(static_cast<float>(node.scalar(node.input(4), "score_threshold")), INFINITY);
  return selected_indices(node, node.add(op, {boxes, node.input(1)}));
}

ValueId gather_elements(Node& node) {
  return take_along(node, node.input(0), node.input(1), node.attributes.integer("axis", 0), Indexing::from_either_end);
}

ValueId gather_nd(Node& node) {
  return take_points(node, node.input(0), node.input(1), node.attributes.integer("batch_dims", 0));
}

ValueId scatter_elements(Node& node) {
  return scatter_along(node, node.input(0), node.input(1), node.input(2), node.attributes.integer("axis", 0),
                       combination_of(node));
}

ValueId scatter_nd(Node& node) {
  const Combination kind = combination_of(node);
  return node.optional_input(1)
             ? scatter_points(node, node.input(0), node.shape(node.input(0)), node.input(1), node.input(2), kind)
             : node.input(0);
}

ValueId one_hot_of(Node& node) {
  const double depth = std::trunc(node.scalar(node.input(1), "the depth"));
  if (!(depth >= 1 && depth <= max_tensor_bytes)) throw refusal("the depth is {}", depth);
  const ValueId given = cast(node, node.input(0), DType::int64), values = node.reshape(node.input(2), {2});
  const ValueId is_negative = compare(node, Relation::less, given, node.add_number(DType::int64, 0));
  const ValueId indices = where(node, is_negative, number_step(node, graph::Binary::Kind::add, given, depth), given);
  const ValueId is_hot = one_hot(node, indices, static_cast<int64_t>(depth), node.attributes.integer("axis", -1));
  const ValueId off = slice_along(node, values, 0, 0, 1);
  return where(node, is_hot, slice_along(node, values, 0, 1, 1), off);
}

ValueId cum_sum(Node& node) {
  return cumulative_sum(node, node.input(0), node.integer(1, "the axis"),
                        {node.attributes.flag("exclusive"), node.attributes.flag("reverse")});
}

ValueId trilu(Node& node) {
  const ValueId data = node.input(0);
  const Shape shape = node.shape(data);
  const ValueId rows = counting(node, DType::int64, shape[normalize_axis(-2, node.rank(data))], 0, 2);
  const ValueId diagonal =
      node.optional_input(1) ? binary_step(node, graph::Binary::Kind::add, rows, node.input(1)) : rows;
  const Relation relation = node.attributes.flag("upper", true) ? Relation::greater_equal : Relation::less_equal;
  const ValueId is_kept = compare(node, relation, counting(node, DType::int64, shape.back()), diagonal);
  return where(node, is_kept, data, node.add_number(node.dtype(data), 0));
}

}  // namespace convmill::importer::onnx
