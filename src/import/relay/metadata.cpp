#include "import/relay/metadata.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

#include "import/relay/arrays.h"

namespace convmill::importer::relay {
namespace {

using nlohmann::json;

std::string from_base64(std::string_view text) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  uint32_t bits = 0, count = 0;
  for (const char c : text.substr(0, text.find('='))) {
    const size_t digit = digits.find(c);
    if (digit == std::string_view::npos) throw refusal("the data is not base64");
    bits = bits << 6 | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

Array decode(const json& document, const json& node, Budget& budget) {
  const auto& number = node.at("attrs").at("data").get_ref<const std::string&>();
  size_t index = SIZE_MAX;
  std::from_chars(number.data(), number.data() + number.size(), index);
  const auto& text = document.at("b64ndarrays").at(index).get_ref<const std::string&>();
  // Many constants can name one text, so decoding it is paid for as well as the array.
  budget.spend(std::ssize(text));
  const std::string bytes = from_base64(text);
  ByteReader reader{bytes};
  return read_array(reader, budget);
}

int64_t unboxed(const json& node) {
  const auto& text = node.at("repr_str").get_ref<const std::string&>();
  int64_t value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc{} || end != text.data() + text.size()) throw refusal("{} is not an integer", quote(text));
  return value;
}

Metadata tables_of(const json& document, Budget& budget) {
  const auto node = [&](const json& number) -> const json& { return document.at("nodes").at(number.get<size_t>()); };
  const json& root = node(document.at("root"));
  const auto keys = root.value("keys", std::vector<std::string>{});
  const auto table = [&](std::string_view name) {
    const auto key = std::ranges::find(keys, name);
    if (key == keys.end()) return std::vector<size_t>{};
    return node(root.at("data").at(key - keys.begin())).value("data", std::vector<size_t>{});
  };
  Metadata tables;
  for (const size_t number : table("relay.Constant"))
    tables.constants.push_back(blame(fmt::format("constant {}", tables.constants.size()),
                                     [&] { return decode(document, node(number), budget); }));
  for (const size_t number : table("runtime.BoxInt")) tables.integers.push_back(unboxed(node(number)));
  return tables;
}

}  // namespace

Metadata parse_metadata(std::string_view text, Budget& budget) {
  // A value of one or two bytes takes up to this many once parsed.
  constexpr int64_t value_bytes = 100;
  budget.spend(value_bytes * std::ranges::count_if(text, [](char c) { return c == ',' || c == '[' || c == '{'; }));
  const json document = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) throw refusal("the section is not valid JSON");
  try {
    return tables_of(document, budget);
  } catch (const json::exception&) {
    throw refusal("the JSON is not laid out as TVM writes it");
  }
}

}  // namespace convmill::importer::relay
