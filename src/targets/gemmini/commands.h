#pragma once

#include <string_view>

/// The C text that encodes Gemmini's commands. `@` stands for the prefix of the model's symbols.
namespace convmill::gemmini::c_text {

/// Defines GEMMINI_COMMAND and GEMMINI_FENCE, unless the user has, and undoes that.
extern const std::string_view prologue, epilogue;

/// What the others need: `@field`, and the encodings of config_ld and of a move.
extern const std::string_view moves;
/// `struct @conv`, `struct @tile`, and the runs of one tile.
extern const std::string_view runs;
/// `@conv_int32`, which stores a tile's sums, and `@conv_int8`, which has the accelerator scale them.
extern const std::string_view conv_int32, conv_int8;
/// `struct @pool` and `@max_pool`.
extern const std::string_view max_pool;

}  // namespace convmill::gemmini::c_text
