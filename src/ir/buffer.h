#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "support/array.h"

namespace convmill::ir {

/// A place where buffers live. Targets declare their own.
struct Memory {
  std::string_view name;
  /// For a register file: the C types of one register, which holds a buffer's last axis. Only instructions reach it.
  std::string_view float_register, integer_register;
  /// Whether, like the stack, it holds variables, so that an access costs nothing.
  bool is_private = false;
  /// If set, the 16-byte pieces of each row of so many bytes are permuted, so that a column covers every bank.
  int swizzle = 0;

  bool is_register() const { return !float_register.empty(); }
  bool operator==(const Memory& other) const { return name == other.name; }
};

/// Where a kernel's parameters lie.
constexpr Memory main_memory{"main"};
/// Local variables, for a few hundred bytes.
constexpr Memory stack_memory{"stack"};
/// The kernel's share of the caller's arena.
constexpr Memory arena_memory{"arena"};

/// A dense, row-major array. Within a kernel it is identified by its name.
struct BufferInfo {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  Memory memory = main_memory;
  /// The elements, if they are known at compile time.
  std::optional<Array> data;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};
using Buffer = std::shared_ptr<const BufferInfo>;

inline Buffer make_buffer(std::string name, DType dtype, Shape shape, Memory memory = main_memory) {
  return std::make_shared<const BufferInfo>(BufferInfo{std::move(name), dtype, std::move(shape), memory});
}

inline Buffer make_constant(std::string name, const Array& data) {
  return std::make_shared<const BufferInfo>(BufferInfo{std::move(name), data.dtype(), data.shape(), main_memory, data});
}

}  // namespace convmill::ir
