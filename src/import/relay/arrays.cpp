#include "import/relay/arrays.h"

#include <array>
#include <vector>

namespace convmill::importer::relay {
namespace {

constexpr uint64_t array_mark = 0xDD5E40F096B4A13F, params_mark = 0xF7E58D4F05049CB7;

struct ArrayHeader {
  uint64_t mark, reserved;
  int32_t device_type, device_id, rank;
  uint8_t code, bits;
  uint16_t lanes;
};

DType stored_type(const ArrayHeader& header) {
  constexpr std::array<std::string_view, 5> families{"int", "uint", "float", "handle", "bfloat"};
  const std::string name =
      fmt::format("{}{}", header.code < families.size() ? families.at(header.code) : "unknown", header.bits);
  const std::optional<DType> dtype = dtype_named(name == "uint1" ? "bool" : name);
  if (!dtype || header.lanes != 1) throw refusal("the element type {}x{} is not supported", name, header.lanes);
  return *dtype;
}

}  // namespace

Array read_array(ByteReader& reader, Budget& budget) {
  const auto header = reader.read<ArrayHeader>();
  if (header.mark != array_mark) throw refusal("the data lacks the mark of a TVM array");
  if (header.rank < 0 || header.rank > max_rank)
    throw refusal("the rank is {}, but must be from 0 to {}", header.rank, max_rank);
  Shape shape(header.rank);
  for (int64_t& extent : shape) extent = reader.read<int64_t>();
  return budget.copy(stored_type(header), shape, reader.take(reader.read<uint64_t>()));
}

std::map<std::string, Array> parse_params(std::string_view bytes) {
  Budget budget;
  budget.allow_for_file(std::ssize(bytes));
  ByteReader reader{bytes};
  const auto [mark, reserved, count] = reader.read<std::array<uint64_t, 3>>();
  if (mark != params_mark) throw refusal("this is not a Relay .params file: it lacks the mark at the start");
  std::vector<std::string_view> names;
  while (names.size() < count) names.push_back(reader.take(reader.read<uint64_t>()));
  if (const auto stored = reader.read<uint64_t>(); stored != count)
    throw refusal("there are {} names, but {} arrays", count, stored);
  std::map<std::string, Array> arrays;
  for (const std::string_view name : names)
    arrays.emplace(name, blame("array " + quote(name), [&] { return read_array(reader, budget); }));
  return arrays;
}

}  // namespace convmill::importer::relay
