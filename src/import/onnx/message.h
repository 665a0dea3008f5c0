#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "import/onnx/fields.h"

namespace convmill::importer::onnx {

/// A view of a protocol buffer message. An absent field reads as zero or empty; damage is a ModelError.
class Message {
 public:
  explicit Message(std::string_view bytes) : bytes_{bytes} {}

  std::string_view bytes() const { return bytes_; }
  bool has(Field field) const;
  int64_t integer(Field field) const;
  std::string_view text(Field field) const;
  Message message(Field field) const { return Message{text(field)}; }

  /// Repeated fields. Numbers may be packed or not.
  std::vector<std::string_view> texts(Field field) const;
  std::vector<Message> messages(Field field) const;
  std::vector<int64_t> integers(Field field) const;
  void each_integer(Field field, const std::function<void(int64_t)>& visit) const;
  void each_float(Field field, const std::function<void(float)>& visit) const;
  void each_double(Field field, const std::function<void(double)>& visit) const;

 private:
  std::string_view bytes_;
};

}  // namespace convmill::importer::onnx
