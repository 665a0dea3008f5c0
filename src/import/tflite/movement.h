#pragma once

#include "import/tflite/operators.h"

/// The operators that reshape, pick, join and resize.
namespace convmill::importer::tflite {

ValueId reshape(Operator& op);
ValueId squeeze(Operator& op);
ValueId expand_dims(Operator& op);
ValueId transpose(Operator& op);
ValueId constant_pad(Operator& op);
ValueId mirror_pad(Operator& op);
ValueId shape_of(Operator& op);
ValueId rank_of(Operator& op);
ValueId broadcast_args(Operator& op);
ValueId zeros_like(Operator& op);
ValueId slice(Operator& op);
ValueId strided_slice(Operator& op);
ValueId gather(Operator& op);
ValueId reverse(Operator& op);
ValueId tile_of(Operator& op);
ValueId broadcast_to(Operator& op);
ValueId fill(Operator& op);
ValueId split_evenly(Operator& op);
ValueId split_by_sizes(Operator& op);
ValueId pack(Operator& op);
ValueId unpack(Operator& op);
ValueId resize_nearest(Operator& op);
ValueId resize_bilinear(Operator& op);
ValueId to_space(Operator& op);
ValueId to_depth(Operator& op);
ValueId space_to_batch(Operator& op);
ValueId batch_to_space(Operator& op);

}  // namespace convmill::importer::tflite
