#pragma once

#include <string_view>
#include <vector>

#include "emit/program.h"

/// What the compiler asks of the processor that it runs on, and what the generated code asks of its own.
namespace convmill::x86 {

/// Extensions of the instruction set, as gcc's -m flags name them.
using Extensions = std::vector<std::string_view>;

/// Whether this machine's processor has them all, and its system saves their registers.
bool this_cpu_has(const Extensions& extensions);
/// Makes the run function test for the same.
void add_cpu_check(Dialect& dialect, const Extensions& extensions);

/// The figures of a processor that its extensions do not settle. The defaults suit the smallest current cores.
struct Processor {
  int64_t l1_bytes = 32 << 10, l2_bytes = 512 << 10;
  /// Whether vdpbf16ps multiplies more numbers in a cycle than vfmadd231ps. It does on AMD, and on Intel half as many.
  bool has_quick_bfloat16 = false;

  auto operator<=>(const Processor&) const = default;
};
Processor this_processor();

}  // namespace convmill::x86
