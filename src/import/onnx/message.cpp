#include "import/onnx/message.h"

#include <protozero/pbf_reader.hpp>

#include "import/common/refusal.h"

namespace convmill::importer::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

ModelError damage() { return refusal("the file is damaged, cut short or not an ONNX model"); }

/// Calls `read` at each occurrence of a field, which it must consume.
template <class Read>
void each(std::string_view bytes, Field field, const Read& read) {
  try {
    for (pbf_reader reader{bytes.data(), bytes.size()}; reader.next(field);) read(reader);
  } catch (const protozero::exception&) {
    throw damage();
  }
}

/// Visits numbers that come one at a time, as `wire_type`, or packed.
template <auto get_one, auto get_packed, class Visit>
void each_number(std::string_view bytes, Field field, pbf_wire_type wire_type, const Visit& visit) {
  each(bytes, field, [&](pbf_reader& reader) {
    if (reader.wire_type() == wire_type)
      visit((reader.*get_one)());
    else if (reader.wire_type() == pbf_wire_type::length_delimited)
      for (const auto number : (reader.*get_packed)()) visit(number);
    else
      throw damage();
  });
}

std::string_view get_text(pbf_reader& reader) {
  if (reader.wire_type() != pbf_wire_type::length_delimited) throw damage();
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

}  // namespace

bool Message::has(Field field) const {
  bool found = false;
  each(bytes_, field, [&](pbf_reader& reader) {
    found = true;
    reader.skip();
  });
  return found;
}

int64_t Message::integer(Field field) const {
  int64_t last = 0;
  each_integer(field, [&](int64_t value) { last = value; });
  return last;
}

std::string_view Message::text(Field field) const {
  std::string_view last;
  each(bytes_, field, [&](pbf_reader& reader) { last = get_text(reader); });
  return last;
}

std::vector<std::string_view> Message::texts(Field field) const {
  std::vector<std::string_view> all;
  each(bytes_, field, [&](pbf_reader& reader) { all.push_back(get_text(reader)); });
  return all;
}

std::vector<Message> Message::messages(Field field) const {
  std::vector<Message> all;
  each(bytes_, field, [&](pbf_reader& reader) { all.emplace_back(get_text(reader)); });
  return all;
}

std::vector<int64_t> Message::integers(Field field) const {
  std::vector<int64_t> all;
  each_integer(field, [&](int64_t value) { all.push_back(value); });
  return all;
}

void Message::each_integer(Field field, const std::function<void(int64_t)>& visit) const {
  each_number<&pbf_reader::get_int64, &pbf_reader::get_packed_int64>(bytes_, field, pbf_wire_type::varint, visit);
}

void Message::each_float(Field field, const std::function<void(float)>& visit) const {
  each_number<&pbf_reader::get_float, &pbf_reader::get_packed_float>(bytes_, field, pbf_wire_type::fixed32, visit);
}

void Message::each_double(Field field, const std::function<void(double)>& visit) const {
  each_number<&pbf_reader::get_double, &pbf_reader::get_packed_double>(bytes_, field, pbf_wire_type::fixed64, visit);
}

}  // namespace convmill::importer::onnx
