#include "import/tflite/custom.h"

#include <flatbuffers/flexbuffers.h>

#include "import/common/arithmetic.h"
#include "import/common/bytes.h"
#include "import/common/composites.h"
#include "import/common/indexing.h"
#include "import/common/logic.h"
#include "import/common/shapes.h"
#include "import/common/volumes.h"
#include "import/onnx/message.h"
#include "import/tflite/windows.h"

namespace convmill::importer::tflite {
namespace {

std::string_view custom_bytes(const Operator& op) {
  const auto* bytes = op.stored.custom_options();
  if (bytes == nullptr) throw refusal("its options are missing");
  op.budget().spend(bytes->size());
  return {reinterpret_cast<const char*>(bytes->data()), bytes->size()};
}

Attribute flexible_value(const flexbuffers::Reference& value) {
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsIntOrUint() || value.IsBool()) return value.AsInt64();
  if (value.IsString()) return value.AsString().str().substr(0, 64);
  std::vector<int64_t> list;
  const auto read = [&](const auto& items) {
    for (size_t k = 0; k < std::min<size_t>(items.size(), max_rank); ++k)
      list.push_back(items[k].IsIntOrUint() ? items[k].AsInt64() : 0);
  };
  if (value.IsTypedVector()) read(value.AsTypedVector());
  if (value.IsUntypedVector()) read(value.AsVector());
  return list;
}

/// The texts and lists of integers among the attributes of TensorFlow's NodeDef.
AttributeMap node_attributes(const onnx::Message& node) {
  constexpr onnx::Field attributes = 5, list = 1, text = 2, integers = 3;
  AttributeMap values;
  for (const onnx::Message& entry : node.messages(attributes)) {
    const onnx::Message value = entry.message(onnx::EntryField::value);
    values.emplace(entry.text(onnx::EntryField::key),
                   value.has(text) ? Attribute{std::string{value.text(text)}} : value.message(list).integers(integers));
  }
  return values;
}

/// MediaPipe's options are the bytes of a C struct of TFLite's, which starts with these.
struct RawWindow {
  int32_t padding, stride_w, stride_h;

  Slides slides(const Shape& image, const Shape& taps) const {
    const auto mode = static_cast<schema::Padding>(std::clamp(padding, 0, 3) - 1);
    return {padded(mode, {stride_h}, image[1], taps[0]), padded(mode, {stride_w}, image[2], taps[1])};
  }
};

struct RawPool {
  RawWindow window;
  int32_t width, height, activation;
};

Shape declared_image(const Operator& op) {
  Shape shape = short_list(op.output().shape());
  check_shape("", shape, DType::float32);
  if (shape.size() != 4) throw refusal("the result has the shape {}, but must have rank 4", to_string(shape));
  return shape;
}

/// The position in the data of the first tap of each window along an axis.
ValueId window_starts(Operator& op, const graph::Slide& slide, int64_t windows, int axis) {
  const ValueId steps = number_step(op, graph::Binary::Kind::multiply, counting(op, DType::int32, windows, axis, 4),
                                    static_cast<double>(slide.stride));
  return number_step(op, graph::Binary::Kind::subtract, steps, static_cast<double>(slide.pad_before));
}

ValueId pool_3d(Operator& op, graph::Pool2d::Kind kind) {
  const AttributeMap stored = custom_attributes(op);
  Attributes attributes{stored};
  attributes.choice("data_format", {"NDHWC"});
  const Shape taps = attributes.integers("ksize", 5), strides = attributes.integers("strides", 5),
              shape = op.shape(op.input(0));
  if (shape.size() != 5 || taps[0] != 1 || taps[4] != 1 || strides[0] != 1 || strides[4] != 1)
    throw refusal("it must pool just the three spatial axes of a volume");
  const auto padding =
      attributes.choice("padding", {"VALID", "SAME"}) == "SAME" ? schema::Padding::SAME : schema::Padding::VALID;
  Pool3d pool{kind, {taps[1], taps[2], taps[3]}};
  for (size_t k = 1; k < 4; ++k) pool.slides.push_back(padded(padding, {strides[k]}, shape[k], taps[k]));
  return pool3d(op, pool, op.input(0));
}

}  // namespace

AttributeMap custom_attributes(const Operator& op) {
  const std::string_view stored = custom_bytes(op);
  const std::vector<uint8_t> bytes{stored.begin(), stored.end()};  // A copy is aligned.
  std::vector<uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(bytes.data(), bytes.size(), &visited)) throw refusal("its options are damaged");
  const flexbuffers::Reference root = flexbuffers::GetRoot(bytes);
  if (!root.IsMap()) return node_attributes(onnx::Message{root.AsVector()[1].AsString().str()});
  const flexbuffers::Map map = root.AsMap();
  AttributeMap values;
  for (size_t k = 0; k < std::min(map.size(), map.Keys().size()); ++k) {
    op.budget().spend(std::ssize(bytes));  // Keys and values may share their bytes.
    values.emplace(map.Keys()[k].AsKey(), flexible_value(map.Values()[k]));
  }
  return values;
}

ValueId transposed_conv_with_bias(Operator& op) {
  const Shape result = declared_image(op), filter = rank4_shape(op, 1, "the filter");
  rank4_shape(op, 0, "the data");
  const Slides slides = ByteReader{custom_bytes(op)}.read<RawWindow>().slides(result, {filter[1], filter[2]});
  const ValueId weights = op.reshape(as_floats(op, op.input(1)), unsqueezed(filter, {0}));
  return transposed_conv(op, {slides[0], slides[1]}, unquantized(op), weights, as_floats(op, op.input(2)), result[1],
                         result[2]);
}

/// The second result has each maximum's number within its window, plus 0.1.
ValueId max_pool_with_argmax(Operator& op) {
  using enum graph::Binary::Kind;
  const auto options = ByteReader{custom_bytes(op)}.read<RawPool>();
  const Shape taps{options.height, options.width};
  const Slides slides = options.window.slides(rank4_shape(op, 0, "the data"), taps);
  const ValueId pooled = op.add(pool_from(graph::Pool2d::Kind::max, taps, slides), {unquantized(op)});
  const Values places = places_of_maxima(op, op.input(0), taps, slides, op.shape(pooled));
  const auto tap = [&](int k) {
    return binary_step(op, subtract, places[k], window_starts(op, slides[k], op.shape(pooled)[1 + k], 1 + k));
  };
  const ValueId row = number_step(op, multiply, tap(0), options.width),
                number = cast(op, binary_step(op, add, tap(1), row), DType::float32);
  return op.first_of({activated(op, pooled, static_cast<schema::Activation>(std::clamp(options.activation, -1, 9))),
                      scalar_step(op, add, number, 0.1)});
}

/// The result has a whole window for each value, whatever the strides, the padding and the declared shape. A value
/// whose place lies outside it goes to one more element, which is dropped.
ValueId max_unpool(Operator& op) {
  using enum graph::Binary::Kind;
  const auto options = ByteReader{custom_bytes(op)}.read<RawPool>();
  const Shape shape = rank4_shape(op, 0, "the data"), taps{options.height, options.width};
  Slides slides{{.stride = options.window.stride_h}, {.stride = options.window.stride_w}};
  Shape result = shape;
  for (size_t k = 0; k < 2; ++k) {
    check_slide(slides[k], taps[k]);
    result[1 + k] *= taps[k];
    slides[k].pad_before = std::max<int64_t>((shape[1 + k] - 1) * (slides[k].stride - taps[k]) / 2, 0);
  }
  check_shape("", result, DType::float32);
  const int64_t size = element_count(result);
  const ValueId number = cast(op, op.input(1), DType::int32), width = op.add_number(DType::int32, options.width);
  const Values in_window{whole_quotient(op, number, width, Rounding::towards_zero),
                         remainder_of(op, number, width, Rounding::towards_zero)};
  ValueId flat = counting(op, DType::int32, shape[0], 0, 4);
  Values is_inside;
  for (int k = 0; k < 2; ++k) {
    const auto extent = static_cast<double>(result[1 + k]);
    const ValueId place = binary_step(op, add, in_window[k], window_starts(op, slides[k], shape[1 + k], 1 + k));
    is_inside.push_back(compare(op, Relation::equal, place, limited_to(op, place, 0, extent - 1)));
    flat = binary_step(op, add, number_step(op, multiply, flat, extent), place);
  }
  const ValueId channels = counting(op, DType::int32, shape[3], 3, 4);
  flat = binary_step(op, add, number_step(op, multiply, flat, static_cast<double>(shape[3])), channels);
  const ValueId past_end = op.add_number(DType::int32, static_cast<double>(size));
  flat = where(op, logical_and(op, is_inside[0], is_inside[1]), flat, past_end);
  const ValueId zero = op.add_number(op.dtype(unquantized(op)), 0);
  const ValueId all =
      scatter_points(op, zero, {size + 1}, op.reshape(flat, {element_count(shape), 1}), op.input(0), {});
  return op.reshape(slice_along(op, all, 0, 0, size), result);
}

ValueId max_pool_3d(Operator& op) { return pool_3d(op, graph::Pool2d::Kind::max); }
ValueId average_pool_3d(Operator& op) { return pool_3d(op, graph::Pool2d::Kind::average); }

}  // namespace convmill::importer::tflite
