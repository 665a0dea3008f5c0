#include "import/tflite/indexing.h"

#include <algorithm>

#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/indexing.h"
#include "import/common/logic.h"
#include "import/common/shapes.h"

namespace convmill::importer::tflite {
namespace {

/// Makes the run fail unless each number of a list is within its bounds. A loop drops a Check that it can show to pass.
void require_within(Operator& op, ValueId list, const Shape& least, const Shape& most) {
  if (op.shape(list) != Shape{std::ssize(least)})
    throw refusal("a slice's start or size has the shape {}", to_string(op.shape(list)));
  if (op.is_constant(list) && least == most &&
      op.constant(list, "a list") == Array::of(op.dtype(list), op.shape(list), {least.begin(), least.end()}))
    return;
  op.add_step(graph::Check{graph::Check::Kind::index, least, most}, {list});
}

}  // namespace

ValueId top_k_of(Operator& op) {
  const Ranking ranking = top_k(op, op.input(0), -1, {op.integer(1, "k")});
  return op.first_of({ranking.values, cast(op, ranking.positions, element_of(op.output(1)).dtype)});
}

ValueId gather_nd(Operator& op) { return take_points(op, op.input(0), op.input(1)); }

/// A table of bytes may have a scale for each row, and give floats.
ValueId embedding_lookup(Operator& op) {
  const ValueId table = element_of(op.output()).dtype == DType::float32 ? as_floats(op, op.input(1)) : op.input(1);
  return take_indices(op, table, op.input(0), 0, Indexing::from_start);
}

/// Updates at one place add up, as stored numbers.
ValueId scatter_nd(Operator& op) {
  const DType dtype = op.dtype(op.input(1));
  const ValueId zero = op.add_number(dtype, 0);
  const ValueId sums = scatter_points(op, zero, op.integers(2, "the shape"), op.input(0),
                                      op.reinterpret(op.input(1), {dtype}), graph::Binary::Kind::add);
  return op.reinterpret(sums, element_of(op.output()));
}

ValueId dynamic_update_slice(Operator& op) {
  const graph::Element element = element_of(op.output());
  const ValueId data = op.reinterpret(op.input(0), element);
  return update_slice(op, data, op.reinterpret(op.input(1), element), op.input(2));
}

ValueId one_hot_of(Operator& op) {
  const auto* options = optional_options<schema::OneHotOptions>(op);
  return where(op, one_hot(op, op.input(0), op.integer(1, "the depth"), options == nullptr ? 0 : options->axis()),
               op.input(2), op.input(3));
}

ValueId cumsum(Operator& op) {
  const auto* options = optional_options<schema::CumsumOptions>(op);
  return cumulative_sum(op, unquantized(op), op.integer(1, "the axis"),
                        {options != nullptr && options->exclusive(), options != nullptr && options->reverse()});
}

ValueId moving_slice(Operator& op) {
  ValueId data = op.input(0);
  const Shape shape = op.shape(data);
  Shape sizes = op.is_constant(op.input(2)) ? op.integers(2, "the size") : Shape{};
  if (sizes.empty() || sizes[0] == -1) {
    const ValueId slice = op.add_constant(Array{DType::boolean, {0}});
    op.model.open_slices[slice] = {data, op.input(1), op.input(2)};
    return slice;
  }
  if (sizes.size() != shape.size())
    throw refusal("the size {} does not fit the shape {}", to_string(sizes), to_string(shape));
  Shape last_starts;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (sizes[axis] == -1) sizes[axis] = shape[axis];
    if (sizes[axis] < 1 || sizes[axis] > shape[axis])
      throw refusal("the size {} does not fit the shape {}", to_string(sizes), to_string(shape));
    last_starts.push_back(shape[axis] - sizes[axis]);
  }
  require_within(op, op.input(1), Shape(shape.size()), last_starts);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (last_starts[axis] == 0) continue;
    const ValueId start = slice_along(op, op.input(1), 0, axis, 1);
    data = take_indices(op, data,
                        binary_step(op, graph::Binary::Kind::add, start, counting(op, op.dtype(start), sizes[axis])),
                        axis, Indexing::unchecked);
  }
  return data;
}

ValueId set_list_item(Operator& op, int64_t axis) {
  const auto& slices = op.model.open_slices;
  if (op.inputs.size() != 3 || !slices.contains(op.any_input(0)) || !slices.contains(op.any_input(2)))
    throw open_slice_error();
  const OpenSlice before = slices.at(op.any_input(0)), after = slices.at(op.any_input(2));
  const ValueId list = before.data, item = op.input(1);
  const Shape shape = op.shape(list), zeros(shape.size()), whole(shape.size(), -1);
  if (after.data != list || normalize_axis(axis, op.rank(list)) != 0 ||
      op.type(item) != graph::TensorType{op.type(list), unsqueezed({shape.begin() + 1, shape.end()}, {0})})
    throw open_slice_error();
  const auto with_first = [](Shape numbers, int64_t first) {
    numbers[0] = first;
    return numbers;
  };
  require_within(op, before.starts, zeros, zeros);
  require_within(op, before.sizes, with_first(whole, 0), with_first(whole, shape[0] - 1));
  require_within(op, after.starts, with_first(zeros, 1), with_first(zeros, shape[0]));
  require_within(op, after.sizes, whole, whole);
  const ValueId index = slice_along(op, before.sizes, 0, 0, 1);
  require_within(op, binary_step(op, graph::Binary::Kind::subtract, slice_along(op, after.starts, 0, 0, 1), index), {1},
                 {1});
  const Shape rows = flattened(shape, 1);
  return op.reshape(op.add(graph::Scatter{shape[0]}, {op.reshape(list, rows), index, op.reshape(item, {1, rows[1]})}),
                    shape);
}

ModelError open_slice_error() {
  return refusal("it takes a SLICE whose size is known only at run time")
      .hint("end the model before that with --output, or give the slice a fixed size");
}

}  // namespace convmill::importer::tflite
