#pragma once

#include <string>

#include "ir/stmt.h"

/// The IR as text, which `parse_kernel` reads back. The elements of constants are left out.
namespace convmill::ir {

std::string to_string(const Expr& expr);
std::string to_string(const Ref& ref);
std::string to_string(const Block& block);
std::string to_string(const Kernel& kernel);

/// The shortest decimal that reads back as this float32, with a point or an exponent if it is finite.
std::string float_text(double value);

}  // namespace convmill::ir
