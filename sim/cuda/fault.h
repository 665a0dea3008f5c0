#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cudasim {

/// Something that a kernel must not do, or that the emulator does not model.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void append(std::string& to, std::string_view part) { to += part; }
void append(std::string& to, std::integral auto part) { to += std::to_string(part); }

/// Strings and integers, one after another.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string all;
  (append(all, parts), ...);
  return all;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Fault{text(parts...)};
}

}  // namespace cudasim
