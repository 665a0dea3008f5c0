#pragma once

#include <memory>

#include "ir/instruction.h"
#include "targets/gemmini/tiler.h"

/// Instructions that are generated for one layer. A call does one tile, whose extents and window are scalar operands.
/// The advice `is_first` must mark the layer's first call, and a convolution's `is_last` its last.
namespace convmill::gemmini {

/// How the accelerator makes an int8 of a sum.
struct ReadOut {
  float scale;
  bool relu;

  /// The value before ReLU.
  ir::Expr scaled(const ir::Expr& sum) const;
};

/// All seven loops of a convolution. With no `read_out` it writes int32 sums, to a buffer of the tile's shape.
/// Further advice: `input_id` and `weights_id`, 1 or 2, pin an operand's first piece to that half of the scratchpad,
/// and `loads_input` and `loads_weights` are 0 if it is there already.
std::shared_ptr<const ir::Instruction> conv_instruction(const Hardware& hardware, const Job& job, const Tiling& tiling,
                                                        const std::optional<ReadOut>& read_out);

/// The maxima of square windows, for up to `rows` whole rows of results and `dim` channels.
std::shared_ptr<const ir::Instruction> pool_instruction(const Hardware& hardware, const graph::Pool2d& op,
                                                        const Shape& input, const Shape& result, int64_t rows);

}  // namespace convmill::gemmini
