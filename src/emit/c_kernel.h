#pragma once

#include "emit/c_expr.h"
#include "emit/launch.h"

namespace convmill {

/// Workers to bind a loop to. Each thread runs the whole kernel, with scratch of its own, but only its part of those
/// loops; so outside them the kernel may write nothing but scratch.
constexpr const char* cpu_threads = "threads";
bool is_threaded(const ir::Kernel& kernel);

/// The working memory that a kernel takes from the arena. Each allocation in it starts at a multiple of `alignment`.
int64_t scratch_bytes(const ir::Block& block, int64_t alignment);

/// A kernel as a C function, from the parenthesis after its name to its closing brace. It takes a pointer for each
/// parameter and then, if it needs scratch, a pointer to that; then, if it is threaded, its part and the number of
/// parts. `@RESTRICT` must be defined before it.
std::string c_kernel(const ir::Kernel& kernel, int64_t alignment, Prelude& prelude);

/// Statements that allocate nothing, in braces, for the body of a function.
std::string c_block(const ir::Block& block, Prelude& prelude);

/// The statements of a GPU's kernel, in braces. The iterations of a loop that is still bound, to workers W, are dealt
/// out in turn; the kernel must define W and W_count.
std::string cuda_body(const Launch& launch, Prelude& prelude);

/// Puts the model's name in place of each `@`: in upper case before an upper-case letter.
std::string with_prefix(std::string_view text, const std::string& name);

}  // namespace convmill
