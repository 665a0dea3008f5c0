#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "support/array.h"

namespace convmill::importer {

constexpr int64_t max_operators = 100'000;

/// Throws ModelError if a model with `count` operators is over the limit.
void check_operator_count(int64_t count);

/// The memory that an import may take. A few bytes of a file can ask for any amount, through shared data, computed
/// constants or inlining; charging all of it here keeps time and memory in proportion to the file.
class Budget {
 public:
  /// The limit to which files add.
  explicit Budget(int64_t bytes = int64_t{256} << 20) : limit_{bytes} {}

  /// Raises the limit for a file that is part of the model.
  void allow_for_file(int64_t file_bytes);
  /// Throws ModelError once the total is over the limit.
  void spend(int64_t bytes);

  /// An array of zeros, whose shape is checked and paid for. It may be empty.
  Array allocate(DType dtype, const Shape& shape);
  /// Likewise, a copy of `bytes`. Throws ModelError unless their number fits the shape.
  Array copy(DType dtype, const Shape& shape, std::string_view bytes);
  /// The same for 4-bit integers, two to a byte with the first in the lower half, which become int8 or uint8.
  Array unpack_nibbles(DType dtype, const Shape& shape, std::string_view bytes);

  /// The other files that are part of the model, as it names them.
  std::set<std::string> external_files;

 private:
  int64_t limit_, spent_ = 0;
};

}  // namespace convmill::importer
