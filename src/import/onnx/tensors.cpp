#include "import/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <map>

#include "import/common/refusal.h"

namespace convmill::importer::onnx {
namespace {

namespace fs = std::filesystem;

/// Decodes a tensor whose elements are a list of numbers. A 16-bit float is listed as its bits.
Array read_listed(const Message& tensor, DType dtype, const Shape& shape, Budget& budget) {
  Array array = budget.allocate(dtype, shape);
  const int64_t size = array.size();
  int64_t count = 0;
  const auto next = [&] {
    if (count == size)
      throw refusal("there are more than the {} values that the shape {} takes", size, to_string(shape));
    return count++;
  };
  if (dtype == DType::float32)
    tensor.each_float(TensorField::float_data, [&](float value) { array.set_real(next(), value); });
  else if (dtype == DType::float64)
    tensor.each_double(TensorField::double_data, [&](double value) { array.set_real(next(), value); });
  else if (is_float(dtype))
    tensor.each_integer(TensorField::int32_data,
                        [&](int64_t bits) { array.elements<uint16_t>()[next()] = static_cast<uint16_t>(bits); });
  else
    tensor.each_integer(dtype == DType::int64 ? TensorField::int64_data : TensorField::int32_data,
                        [&](int64_t value) { array.set_integer(next(), value); });
  if (count != size) throw refusal("there are {} values, but the shape {} takes {}", count, to_string(shape), size);
  return array;
}

int64_t parse_count(std::string_view text, int64_t fallback) {
  if (text.empty()) return fallback;
  int64_t count = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ptr != text.data() + text.size() || count < 0)
    throw refusal("{} is not a number of bytes", quote(text));
  return count;
}

}  // namespace

DType dtype_of(int64_t data_type) {
  constexpr std::array<std::string_view, 17> names{
      "undefined", "float32", "uint8",   "int8",   "uint16", "int16",     "int32",      "int64",   "string",
      "bool",      "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"};
  const std::string name =
      data_type >= 0 && data_type < std::ssize(names) ? std::string{names.at(data_type)} : std::to_string(data_type);
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw refusal("the element type {} is not supported", name);
  return *dtype;
}

DType holder_of(int64_t data_type) {
  if (!QuantizedType::includes(data_type)) return dtype_of(data_type);
  return data_type == QuantizedType::uint16 ? DType::int16
         : data_type == QuantizedType::int4 ? DType::int8
                                            : DType::uint8;
}

Array TensorReader::read(const Message& tensor) {
  const int64_t type = tensor.integer(TensorField::data_type);
  const DType dtype = holder_of(type);
  const Shape shape = tensor.integers(TensorField::dims);
  check_shape("", shape, dtype, 0);
  if (type == QuantizedType::int4 || type == QuantizedType::uint4)
    return budget_.unpack_nibbles(dtype, shape,
                                  read_as(tensor, DType::uint8, {ceil_div(element_count(shape), 2)}).bytes());
  Array array = read_as(tensor, dtype, shape);
  if (type == QuantizedType::uint16)
    for (uint16_t& bits : array.elements<uint16_t>()) bits ^= 0x8000U;
  return array;
}

/// Each value has a flat position, or one for each axis.
Array TensorReader::read_sparse(const Message& sparse) {
  const Message stored = sparse.message(SparseField::values);
  const DType dtype = dtype_of(stored.integer(TensorField::data_type));
  Array dense = budget_.allocate(dtype, sparse.integers(SparseField::dims));
  const Array values = read(stored), indices = read(sparse.message(SparseField::indices));
  const Shape extents = indices.shape().size() == 2 ? dense.shape() : Shape{dense.size()};
  if (indices.dtype() != DType::int64 || indices.size() != values.size() * std::ssize(extents))
    throw refusal("there are {} indices for {} values", indices.size(), values.size());
  for (int64_t k = 0, next = 0, count = values.size(), size = size_of(dtype); k < count; ++k) {
    int64_t at = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.integer(next++);
      if (index < 0 || index >= extent) throw refusal("index {} is out of range for an extent of {}", index, extent);
      at = at * extent + index;
    }
    std::ranges::copy(values.bytes().substr(k * size, size), dense.elements<char>().begin() + at * size);
  }
  return dense;
}

Array TensorReader::read_as(const Message& tensor, DType dtype, const Shape& shape) {
  if (tensor.integer(TensorField::data_location) != 0) return read_external(tensor, dtype, shape);
  const std::string_view raw = tensor.text(TensorField::raw_data);
  return raw.empty() ? read_listed(tensor, dtype, shape, budget_) : budget_.copy(dtype, shape, raw);
}

Array TensorReader::read_external(const Message& tensor, DType dtype, const Shape& shape) {
  std::map<std::string_view, std::string_view> entries;
  for (const Message& entry : tensor.messages(TensorField::external_data))
    entries[entry.text(EntryField::key)] = entry.text(EntryField::value);
  const std::string_view location = entries["location"];
  const fs::path file = locate(location);
  std::error_code failure;
  const auto file_bytes = static_cast<int64_t>(fs::file_size(file, failure));
  if (failure)
    throw refusal("cannot read the external data {}: {}", quote(location), failure.message())
        .hint("it belongs in the same folder as the model");
  if (external_files_.insert(file).second) budget_.allow_for_file(file_bytes);
  budget_.external_files.emplace(location);

  const int64_t needed = element_count(shape) * size_of(dtype);
  const int64_t offset = parse_count(entries["offset"], 0), length = parse_count(entries["length"], needed);
  if (length != needed) throw refusal("the external data has {} bytes, but the tensor takes {}", length, needed);
  if (offset > file_bytes - length) throw refusal("the data lies past the end of {}", quote(location));
  Array array = budget_.allocate(dtype, shape);
  std::ifstream in{file, std::ios::binary};
  if (!in.seekg(offset).read(array.elements<char>().data(), length))
    throw refusal("cannot read the external data {}", quote(location));
  return array;
}

/// Symbolic links are followed before the check, so none leads out of the folder.
fs::path TensorReader::locate(std::string_view location) const {
  std::error_code failure;
  const fs::path folder = fs::canonical(folder_, failure);
  fs::path file = failure ? fs::path{} : fs::weakly_canonical(folder / location, failure);
  if (failure) throw refusal("cannot find the external data {}: {}", quote(location), failure.message());
  if (location.find('\0') != std::string_view::npos || std::ranges::mismatch(folder, file).in1 != folder.end())
    throw refusal("the external data {} lies outside the model's folder", quote(location));
  return file;
}

}  // namespace convmill::importer::onnx
