#pragma once

#include "import/tflite/operators.h"

/// The operators that rank, pick and place by indices that may come at run time.
namespace convmill::importer::tflite {

ValueId top_k_of(Operator& op);
ValueId gather_nd(Operator& op);
ValueId embedding_lookup(Operator& op);
ValueId scatter_nd(Operator& op);
ValueId dynamic_update_slice(Operator& op);
ValueId one_hot_of(Operator& op);
ValueId cumsum(Operator& op);

/// A SLICE whose start or size comes at run time.
ValueId moving_slice(Operator& op);
/// TensorFlow sets an item of a list by joining the open slice before it, the item and the open slice after it. This is
/// that CONCATENATION, and the only use that an open slice can have.
ValueId set_list_item(Operator& op, int64_t axis);
ModelError open_slice_error();

}  // namespace convmill::importer::tflite
