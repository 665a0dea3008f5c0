#pragma once

#include <string>
#include <string_view>

namespace convmill {

/// Text from a model as it is safe to show on a terminal: control characters become `\xNN`.
std::string printable(std::string_view text);

/// A C identifier that resembles the text: a letter, then letters, digits and single underscores.
std::string identifier(std::string_view text);

/// These change ASCII letters alone.
std::string upper_case(std::string_view text);
std::string lower_case(std::string_view text);

}  // namespace convmill
