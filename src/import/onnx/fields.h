#pragma once

#include <cstdint>

/// The numbers of the fields that we read, for each message of the ONNX format.
namespace convmill::importer::onnx {

using Field = uint32_t;

struct ModelField {
  static constexpr Field producer = 2, domain = 4, version = 5, description = 6, graph = 7, opset_import = 8,
                         metadata = 14, functions = 25;
};
struct FunctionField {
  static constexpr Field name = 1, input = 4, output = 5, node = 7, opset_import = 9, domain = 10, defaults = 11,
                         overload = 13;
};
struct SparseField {
  static constexpr Field values = 1, indices = 2, dims = 3;
};
struct OpsetField {
  static constexpr Field domain = 1, version = 2;
};
struct GraphField {
  static constexpr Field node = 1, name = 2, initializer = 5, description = 10, input = 11, output = 12,
                         sparse_initializer = 15;
};
struct NodeField {
  static constexpr Field input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8;
};
struct AttributeField {
  static constexpr Field name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7, integers = 8,
                         texts = 9, type = 20, reference = 21, sparse = 22;
};
struct TensorField {
  static constexpr Field dims = 1, data_type = 2, float_data = 4, int32_data = 5, int64_data = 7, name = 8,
                         raw_data = 9, double_data = 10, external_data = 13, data_location = 14;
};
struct EntryField {
  static constexpr Field key = 1, value = 2;
};
struct ValueInfoField {
  static constexpr Field name = 1, type = 2;
};
struct TypeField {
  static constexpr Field tensor_type = 1;
};
struct TensorTypeField {
  static constexpr Field elem_type = 1, shape = 2;
};
struct ShapeField {
  static constexpr Field dim = 1;
};
struct DimensionField {
  static constexpr Field value = 1, name = 2;
};

/// The values of an attribute's `type`.
struct AttributeType {
  static constexpr int64_t real = 1, integer = 2, text = 3, tensor = 4, reals = 6, integers = 7, texts = 8, sparse = 11;
};

/// The element types that only QuantizeLinear and DequantizeLinear take. The 4-bit ones are held in bytes, and uint16
/// as int16, less 32768.
struct QuantizedType {
  static constexpr int64_t uint16 = 4, uint4 = 21, int4 = 22;
  static bool includes(int64_t type) { return type == uint16 || type == uint4 || type == int4; }
};

}  // namespace convmill::importer::onnx
