#include "import/common/budget.h"

#include "import/common/refusal.h"

namespace convmill::importer {

void check_operator_count(int64_t count) {
  if (count > max_operators) throw refusal("the model is over the limit of {} operators", max_operators);
}

// One byte of a file can hold an int64.
void Budget::allow_for_file(int64_t file_bytes) { limit_ += 8 * file_bytes; }

void Budget::spend(int64_t bytes) {
  spent_ += bytes;
  if (spent_ > limit_) throw refusal("the model expands to over {} bytes, the limit for a file of its size", limit_);
}

Array Budget::allocate(DType dtype, const Shape& shape) {
  check_shape("", shape, dtype, 0);
  spend(element_count(shape) * size_of(dtype));
  return Array{dtype, shape};
}

Array Budget::copy(DType dtype, const Shape& shape, std::string_view bytes) {
  check_shape("", shape, dtype, 0);
  const int64_t needed = element_count(shape) * size_of(dtype);
  if (std::ssize(bytes) != needed)
    throw refusal("the data has {} bytes, but {}{} takes {}", bytes.size(), name_of(dtype), to_string(shape), needed);
  spend(needed);
  return Array{dtype, shape, bytes};
}

Array Budget::unpack_nibbles(DType dtype, const Shape& shape, std::string_view bytes) {
  Array array = allocate(dtype, shape);
  const int64_t size = array.size(), sign = dtype == DType::int8 ? 8 : 0;
  if (std::ssize(bytes) != ceil_div(size, 2))
    throw refusal("the data has {} bytes, but {} 4-bit values take {}", bytes.size(), size, ceil_div(size, 2));
  for (int64_t at = 0; at < size; ++at)
    array.set_integer(at, ((static_cast<uint8_t>(bytes[at / 2]) >> (at % 2 * 4) & 15) ^ sign) - sign);
  return array;
}

}  // namespace convmill::importer
