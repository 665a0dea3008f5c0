#pragma once

#include "targets/x86/isa.h"

namespace convmill::x86 {

/// How to write instructions that work on the first `count` lanes of a register, and touch no memory beyond those.
struct Spelling {
  const Isa& isa;
  int64_t count;

  /// Declares an instruction. In its text and helpers `_mm_V` starts a full-width intrinsic, `__mV` a full-width
  /// type and `siV` is the suffix for one.
  ir::Instruction declare(const std::string& name, std::string mnemonic, std::vector<ir::Operand> operands,
                          ir::Stmt each_lane, std::string text, std::vector<std::string> helpers = {}) const;

  ir::Operand in_register(ir::Role role, std::string name, DType dtype) const;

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

/// The variable of the loop over lanes, in every meaning.
inline const ir::Var lane{"lane"};

}  // namespace convmill::x86
