#pragma once

#include "import/relay/operators.h"

/// The operators that reshape, pick, pad and join.
namespace convmill::importer::relay {

ValueId concatenate(Node& node);
ValueId split_up(Node& node);
ValueId strided_slice(Node& node);
ValueId take_from(Node& node);
ValueId tile_of(Node& node);
ValueId reverse(Node& node);
ValueId broadcast_to(Node& node);
ValueId reshape(Node& node);
ValueId batch_flatten(Node& node);
ValueId squeeze(Node& node);
ValueId expand_dims(Node& node);
ValueId transpose(Node& node);
ValueId layout_transform(Node& node);
ValueId pad_axes(Node& node);

}  // namespace convmill::importer::relay
