#pragma once

namespace convmill {

/// A value for CC, with every warning and the sanitizers. Unrolled kernels build much sooner if ASan's checks are
/// calls.
constexpr const char* sanitizing_compiler =
    "gcc -std=c99 -pedantic -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all "
    "--param=asan-instrumentation-with-call-threshold=0";

}  // namespace convmill
