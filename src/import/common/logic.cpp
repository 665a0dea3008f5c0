#include "import/common/logic.h"

#include "import/common/composites.h"

namespace convmill::importer {

ValueId compare(Builder& builder, Relation relation, ValueId a, ValueId b) {
  const auto add = [&](graph::Compare::Kind kind, ValueId left, ValueId right) {
    return builder.add(graph::Compare{kind}, with_equal_ranks(builder, {left, right}));
  };
  using enum graph::Compare::Kind;
  switch (relation) {
    case Relation::less: return add(less, a, b);
    case Relation::less_equal: return add(less_equal, a, b);
    case Relation::greater: return add(less, b, a);
    case Relation::greater_equal: return add(less_equal, b, a);
    case Relation::equal: return add(equal, a, b);
    default: return logical_not(builder, add(equal, a, b));
  }
}

ValueId where(Builder& builder, ValueId condition, ValueId a, ValueId b) {
  return builder.add(graph::Select{}, with_equal_ranks(builder, {condition, a, b}));
}

ValueId logical_not(Builder& builder, ValueId a) {
  return compare(builder, Relation::equal, a, builder.add_constant(Array{DType::boolean, {}}));
}

ValueId logical_and(Builder& builder, ValueId a, ValueId b) { return where(builder, a, b, a); }
ValueId logical_or(Builder& builder, ValueId a, ValueId b) { return where(builder, a, a, b); }

}  // namespace convmill::importer
