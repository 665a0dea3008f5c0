#include "import/onnx/constants.h"

#include <algorithm>
#include <cmath>

#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::onnx {
namespace {

int rank_of(const Array& array) { return static_cast<int>(array.shape().size()); }

Array int64_array(Budget& budget, const Shape& shape, const std::vector<int64_t>& values) {
  Array array = budget.allocate(DType::int64, shape);
  std::ranges::copy(values, array.elements<int64_t>().begin());
  return array;
}

/// Copies `count` positions along `axis`, between arrays that agree in all other axes.
void copy_along(int axis, const Array& from, int64_t from_start, Array& to, int64_t to_start, int64_t count) {
  if (count == 0 || to.size() == 0) return;
  const Shape& shape = to.shape();
  const int64_t step = strides_of(shape)[axis] * size_of(to.dtype()), blocks = flattened(shape, axis)[0];
  for (int64_t block = 0; block < blocks; ++block)
    std::copy_n(&from.bytes()[(block * from.shape()[axis] + from_start) * step], count * step,
                &to.elements<char>()[(block * shape[axis] + to_start) * step]);
}

/// The `count` positions along `axis` that `position` gives.
Array take(Budget& budget, const Array& data, int axis, int64_t count, const auto& position) {
  Shape shape = data.shape();
  shape[axis] = count;
  Array result = budget.allocate(data.dtype(), shape);
  if (result.size() == 0) return result;
  for (int64_t k = 0; k < count; ++k) copy_along(axis, data, position(k), result, k, 1);
  return result;
}

/// A bound of a slice, where a negative one counts from the end, brought into the range that the direction allows.
int64_t clamp_bound(int64_t bound, int64_t extent, bool backward = false) {
  const int64_t shift = backward ? 1 : 0;
  return std::clamp(bound < 0 ? bound + extent : bound, -shift, extent - shift);
}

int64_t combine(graph::Binary::Kind kind, int64_t a, int64_t b) {
  using enum graph::Binary::Kind;
  int64_t result = kind == minimum ? std::min(a, b) : std::max(a, b);
  const bool failed = (kind == add && __builtin_add_overflow(a, b, &result)) ||
                      (kind == subtract && __builtin_sub_overflow(a, b, &result)) ||
                      (kind == multiply && __builtin_mul_overflow(a, b, &result)) ||
                      (kind == divide && (b == 0 || (a == INT64_MIN && b == -1)));
  if (failed) throw refusal("the result for {} and {} is out of range", a, b);
  return kind == divide ? a / b : result;
}

}  // namespace

ValueId constant(Node& node) {
  Attributes& attributes = node.attributes;
  if (const auto* array = std::get_if<Array>(attributes.find("value"))) return node.add_constant(*array);
  if (attributes.has("value_float")) return node.add_scalar(DType::float32, attributes.real("value_float"));
  if (const auto* reals = std::get_if<std::vector<double>>(attributes.find("value_floats")))
    return node.add_constant(Array::of(DType::float32, {std::ssize(*reals)}, *reals));
  if (attributes.has("value_int"))
    return node.add_constant(int64_array(node.budget(), {}, {attributes.integer("value_int")}));
  if (const auto* integers = std::get_if<std::vector<int64_t>>(attributes.find("value_ints")))
    return node.add_constant(int64_array(node.budget(), {std::ssize(*integers)}, *integers));
  throw refusal("its value must be a dense tensor of numbers");
}

ValueId constant_of_shape(Node& node) {
  const auto* given = std::get_if<Array>(node.attributes.find("value"));
  const Array value = given != nullptr ? *given : Array{DType::float32, {}};
  if (value.size() != 1) throw refusal("its value has {} elements, but must have one", value.size());
  Array result = node.budget().allocate(value.dtype(), node.integers(0, "the shape"));
  const std::span<char> bytes = result.elements<char>();
  for (auto at = bytes.begin(); at != bytes.end();) at = std::ranges::copy(value.bytes(), at).out;
  return node.add_constant(result);
}

ValueId shape_of(Node& node) {
  const Shape shape = node.shape(node.input(0));
  const int64_t rank = std::ssize(shape), start = clamp_bound(node.attributes.integer("start", 0), rank);
  const int64_t end = std::max(start, clamp_bound(node.attributes.integer("end", rank), rank));
  return node.add_constant(int64_array(node.budget(), {end - start}, {shape.begin() + start, shape.begin() + end}));
}

ValueId gather(Node& node) {
  const Array data = node.constant_input(0, "the data"), indices = node.constant_input(1, "the indices");
  if (is_float(indices.dtype())) throw refusal("the indices are {}, but must be integers", name_of(indices.dtype()));
  const int axis = normalize_axis(node.attributes.integer("axis", 0), rank_of(data));
  Shape shape = data.shape();
  const int64_t extent = shape[axis];
  const Array result = take(node.budget(), data, axis, indices.size(), [&](int64_t k) {
    const int64_t index = indices.integer(k);
    if (index < -extent || index >= extent)
      throw refusal("index {} is out of range for an extent of {}", index, extent);
    return index < 0 ? index + extent : index;
  });
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  check_shape("", shape, data.dtype(), 0);
  return node.add_constant(result.reshaped(shape));
}

ValueId slice(Node& node) {
  Array data = node.constant_input(0, "the data");
  const std::vector<int64_t> starts = node.moved_integers("starts", 1), ends = node.moved_integers("ends", 2),
                             axes = node.moved_integers("axes", 3), steps = node.moved_integers("steps", 4);
  const auto fits = [&](const std::vector<int64_t>& list) { return list.empty() || list.size() == starts.size(); };
  if (ends.size() != starts.size() || !fits(axes) || !fits(steps))
    throw refusal("starts, ends, axes and steps differ in length");
  for (int k = 0; k < std::ssize(starts); ++k) {
    const int axis = normalize_axis(axes.empty() ? k : axes[k], rank_of(data));
    const int64_t extent = data.shape()[axis];
    const int64_t step = std::clamp<int64_t>(steps.empty() ? 1 : steps[k], -max_tensor_bytes, max_tensor_bytes);
    if (step == 0) throw refusal("a step is 0");
    const int64_t start = clamp_bound(starts[k], extent, step < 0), end = clamp_bound(ends[k], extent, step < 0);
    const int64_t count = std::max<int64_t>(ceil_div(step < 0 ? start - end : end - start, std::abs(step)), 0);
    data = take(node.budget(), data, axis, count, [&](int64_t at) { return start + at * step; });
  }
  return node.add_constant(data);
}

ValueId concat(Node& node) {
  std::vector<Array> parts{node.constant_input(0, "a part")};
  while (parts.size() < node.inputs.size()) parts.push_back(node.constant_input(parts.size(), "a part"));
  const int axis = normalize_axis(node.attributes.integer("axis"), rank_of(parts[0]));
  Shape shape = parts[0].shape();
  int64_t extent = 0;
  for (const Array& part : parts) {
    if (rank_of(part) > axis) shape[axis] = part.shape()[axis];
    if (part.shape() != shape || part.dtype() != parts[0].dtype())
      throw refusal("{}{} does not fit {}{}", name_of(part.dtype()), to_string(part.shape()), name_of(parts[0].dtype()),
                    to_string(parts[0].shape()));
    extent += shape[axis];
  }
  shape[axis] = extent;
  Array result = node.budget().allocate(parts[0].dtype(), shape);
  int64_t start = 0;
  for (const Array& part : parts) {
    copy_along(axis, part, 0, result, start, part.shape()[axis]);
    start += part.shape()[axis];
  }
  return node.add_constant(result);
}

ValueId cast_constant(Node& node, DType dtype) {
  const Array data = node.constant_input(0, "the data");
  Array result = node.budget().allocate(dtype, data.shape());
  for (int64_t at = 0, size = data.size(); at < size; ++at) {
    const double value = data.real(at);
    if (is_float(dtype))
      result.set_real(at, value);
    else if (dtype == DType::boolean)
      result.set_integer(at, value != 0 ? 1 : 0);
    else if (!is_float(data.dtype()))
      result.set_integer(at, data.integer(at));
    else if (std::abs(value) < 0x1p63)
      result.set_integer(at, static_cast<int64_t>(value));
    else
      throw refusal("{} is out of the range of {}", value, name_of(dtype));
  }
  return node.add_constant(result);
}

ValueId integer_arithmetic(Node& node, graph::Binary::Kind kind, ValueId a, ValueId b) {
  const Array left = node.constant(a, "an integer operand"), right = node.constant(b, "an integer operand");
  if (left.dtype() != right.dtype() || (left.shape() != right.shape() && left.size() != 1 && right.size() != 1))
    throw refusal("{}{} cannot be combined with {}{}", name_of(left.dtype()), to_string(left.shape()),
                  name_of(right.dtype()), to_string(right.shape()));
  Shape shape = left.size() == 1 ? right.shape() : left.shape();
  shape.insert(shape.begin(), std::max(rank_of(left), rank_of(right)) - shape.size(), 1);
  Array result = node.budget().allocate(left.dtype(), shape);
  for (int64_t at = 0; at < result.size(); ++at)
    result.set_integer(at, combine(kind, left.integer(at % left.size()), right.integer(at % right.size())));
  return node.add_constant(result);
}

}  // namespace convmill::importer::onnx
