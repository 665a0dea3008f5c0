#include "support/error.h"

namespace convmill {

Error::Error(std::string_view where, std::string message)
    : where_{where}, message_{std::move(message)}, text_{fmt::format("{}: error: {}", where_, message_)} {}

void Error::add_hint(std::string_view hint) {
  const std::string line = fmt::format("\n  hint: {}", hint);
  message_ += line;
  text_ += line;
}

}  // namespace convmill
