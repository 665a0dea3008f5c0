#pragma once

#include "import/common/builder.h"

/// Operators that make and take bools. All broadcast as NumPy does.
namespace convmill::importer {

enum class Relation : uint8_t { less, less_equal, greater, greater_equal, equal, unequal };

ValueId compare(Builder& builder, Relation relation, ValueId a, ValueId b);
/// `a` where the condition holds, and otherwise `b`.
ValueId where(Builder& builder, ValueId condition, ValueId a, ValueId b);

ValueId logical_not(Builder& builder, ValueId a);
ValueId logical_and(Builder& builder, ValueId a, ValueId b);
ValueId logical_or(Builder& builder, ValueId a, ValueId b);

}  // namespace convmill::importer
