#include "import/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "graph/strided.h"
#include "import/common/budget.h"
#include "import/common/bytes.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill {
namespace {

using importer::refusal;

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's code for each DType, in order. It has no bfloat16, which its extensions save as two opaque bytes.
constexpr std::array<std::string_view, 10> type_codes{"b1", "i1", "u1", "i2", "i4", "i8", "f2", "V2", "f4", "f8"};

/// What follows `key` and its colon in the header, which is a Python dictionary.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) throw refusal("the header lacks '{}'", key);
  return header.substr(start);
}

DType parse_dtype(std::string_view text) {
  const std::string_view descr = text.substr(1, text.find(text.front(), 1) - 1);
  const auto* code = std::ranges::find(type_codes, descr.substr(descr.empty() ? 0 : 1));
  if (code == type_codes.end() || descr.starts_with('>'))
    throw refusal("the element type {} is not supported", importer::quote(descr))
        .hint("save it as little-endian bool, uint8, int8 to int64, or float16 to float64");
  return static_cast<DType>(code - type_codes.begin());
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) != std::string_view::npos;) {
    if (text[at] == ')') return shape;
    const auto [end, failure] = std::from_chars(&text[at], text.data() + text.size(), shape.emplace_back());
    if (failure != std::errc{}) break;
    at = end - text.data();
  }
  throw refusal("the header's shape is not a tuple of integers");
}

Array from_column_major(const Array& stored) {
  if (stored.size() == 0) return stored;
  const Shape& shape = stored.shape();
  return graph::transposed(stored.reshaped({shape.rbegin(), shape.rend()}),
                           importer::permutation({}, static_cast<int>(shape.size())));
}

Array decode(std::string_view bytes) {
  if (!is_npy(bytes)) throw refusal("it lacks NumPy's mark at the start");
  importer::ByteReader reader{bytes.substr(magic.size())};
  const auto [major, minor] = reader.read<std::array<uint8_t, 2>>();
  if (major < 1 || major > 3) throw refusal("there is no version {}.{} of the format", major, minor);
  const std::string_view header = reader.take(major == 1 ? reader.read<uint16_t>() : reader.read<uint32_t>());
  importer::Budget budget;
  budget.allow_for_file(std::ssize(bytes));
  const Array stored =
      budget.copy(parse_dtype(after_key(header, "descr")), parse_shape(after_key(header, "shape")), reader.rest());
  return after_key(header, "fortran_order").starts_with("True") ? from_column_major(stored) : stored;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

Array parse_npy(std::string_view where, std::string_view bytes) {
  return importer::blame(where, "cannot read it as .npy", [&] { return decode(bytes); });
}

std::string to_npy(const Array& array) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(array.dtype()) == 1 ? '|' : '<', type_codes.at(static_cast<size_t>(array.dtype())),
                  fmt::join(array.shape(), ", "), array.shape().size() == 1 ? "," : "");
  // Ten bytes come before the header, and the data starts at a multiple of 64.
  header.resize(round_up(10 + std::ssize(header) + 1, 64) - 10, ' ');
  header.back() = '\n';
  std::string result{magic};
  result += {'\1', '\0', static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  result.append(header).append(array.bytes());
  return result;
}

}  // namespace convmill
