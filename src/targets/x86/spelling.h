#pragma once

#include "targets/cpu/isa.h"

namespace convmill::x86 {

using cpu::Text;
using cpu::VectorOp;

inline bool is_avx512(const cpu::Isa& isa) { return isa.lanes == 16; }
inline bool has_vnni(const cpu::Isa& isa) { return isa.dot_down.has_value(); }

/// The text of an operation, in any of the x86 tables.
std::optional<Text> spell(const cpu::Isa& isa, const VectorOp& op);

/// How to write instructions that work on the first `count` lanes of a register, and touch no memory beyond those.
/// In these texts `_mm_V` starts a full-width intrinsic, `__mV` a full-width type and `siV` is the suffix for one.
struct Spelling {
  const cpu::Isa& isa;
  int64_t count;
  bool is_avx512 = x86::is_avx512(isa);

  /// The text with the width filled in.
  Text finished(Text text) const;

  /// An expression that loads 32 bits for each lane.
  std::string load_words(DType dtype, const std::string& pointer) const;
  /// An expression that loads a narrow integer for each lane, to be widened. It may call `load_helpers`.
  std::string load_narrow(DType dtype, const std::string& pointer) const;
  std::vector<std::string> load_helpers(DType dtype) const;
  /// The reverse, for AVX-512: a statement.
  std::string store_narrow(DType dtype, const std::string& pointer, const std::string& value) const;
  /// A statement that stores each lane of a register, cut down to `dtype`.
  std::string store(DType dtype, const std::string& pointer, const std::string& value) const;
};

/// Gives every lane the 32 bits at an address.
constexpr const char* broadcast_word_helper = R"(static inline __mVi @broadcast_word(const void *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return _mm_V_set1_epi32(word);
})";

/// The texts of the operations that take sums and floats to quantised values and back.
std::optional<Text> scaling_text(const Spelling& s, const VectorOp& op);
/// Those of the operations on bfloat16.
Text bfloat16_text(const Spelling& s, const VectorOp& op);
Text run_text(const VectorOp& op);
Text transpose_text(const VectorOp& op);

}  // namespace convmill::x86
