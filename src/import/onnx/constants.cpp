#include "import/onnx/constants.h"

#include <algorithm>
#include <cmath>

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"

namespace convmill::importer::onnx {
namespace {

Array int64_array(Budget& budget, const Shape& shape, const std::vector<int64_t>& values) {
  Array array = budget.allocate(DType::int64, shape);
  std::ranges::copy(values, array.elements<int64_t>().begin());
  return array;
}

}  // namespace

ValueId constant(Node& node) {
  Attributes& attributes = node.attributes;
  for (const char* name : {"value", "sparse_value"})
    if (const auto* array = std::get_if<Array>(attributes.find(name))) return node.add_constant(*array);
  if (attributes.has("value_float")) return node.add_scalar(DType::float32, attributes.real("value_float"));
  if (const auto* reals = std::get_if<std::vector<double>>(attributes.find("value_floats")))
    return node.add_constant(Array::of(DType::float32, {std::ssize(*reals)}, *reals));
  if (attributes.has("value_int"))
    return node.add_constant(int64_array(node.budget(), {}, {attributes.integer("value_int")}));
  if (const auto* integers = std::get_if<std::vector<int64_t>>(attributes.find("value_ints")))
    return node.add_constant(int64_array(node.budget(), {std::ssize(*integers)}, *integers));
  throw refusal("its value must be a tensor of numbers");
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
  const Shape shape = node.shape(node.any_input(0));
  const int64_t rank = std::ssize(shape);
  Positions extents = slice_of(node, rank, node.attributes.integer("start", 0), node.attributes.integer("end", rank));
  for (int64_t& axis : extents) axis = shape[axis];
  return node.add_constant(int64_array(node.budget(), {std::ssize(extents)}, extents));
}

ValueId size_of_data(Node& node) {
  return node.add_constant(int64_array(node.budget(), {}, {element_count(node.shape(node.any_input(0)))}));
}

ValueId range_of(Node& node) {
  node.attributes.ignore("stash_type");  // Each number is worked out in double.
  return number_range(node);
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

}  // namespace convmill::importer::onnx
