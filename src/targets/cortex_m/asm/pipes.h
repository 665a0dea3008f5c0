#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Straight Helium code, reordered so that neighbours take different pipes. A vector instruction holds its pipe for two
/// cycles, while the next can start in another after one. Loads and stores must not touch the same memory.
class Pipes {
 public:
  explicit Pipes(Assembly& assembly) : assembly_{assembly} {}

  /// The first operand is the result, and may be read too.
  void compute(std::string mnemonic, std::vector<std::string> operands);
  /// VQSHRNB.S32 or VQSHRNT.S32, by 1 to 16 bits.
  void narrow(bool to_top, const std::string& target, const std::string& source, int bits);
  void load(const std::string& mnemonic, const std::string& vector, const Address& address);
  /// `values` is a vector, or the two registers of an STRD.
  void store(const std::string& mnemonic, std::vector<std::string> values, const Address& address);
  /// VLD2 and the like: an instruction for each vector, the last of which steps the pointer.
  void shuffle(const std::string& mnemonic, std::vector<std::string> vectors, const Address& address);

  /// Hands all that to the assembly.
  void flush();

 private:
  enum class Pipe : uint8_t { memory, integer, multiply };
  struct Step {
    Pipe pipe;
    int busy, latency;
    std::vector<std::string> reads, writes;
    std::function<void()> emit;
  };

  Assembly& assembly_;
  std::vector<Step> steps_;
};

inline std::string vector_register(int64_t index) { return fmt::format("q{}", index); }

/// The instruction that loads so many elements, and widens them to fill a vector.
inline std::string vector_load_of(DType dtype, int64_t lanes) {
  const bool extends_sign = dtype != DType::uint8 && size_of(dtype) * lanes < 16;
  return fmt::format("vldr{}.{}{}", size_of(dtype) == 1 ? 'b' : 'h', extends_sign ? 's' : 'u', 128 / lanes);
}

}  // namespace convmill::cortex_m
