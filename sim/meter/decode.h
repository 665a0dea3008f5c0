#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace meter {

enum class Kind : uint8_t {
  other,
  if_then,
  loop_end,
  table_branch,
  indirect_branch,
  branch,
  load,
  store,
  float_load,
  float_store,
  divide,
  compare,
  long_multiply,
  multiply
};

/// One line of objdump's output, reduced to what the cycle models need.
struct Instruction {
  using Registers = std::vector<std::string>;

  Instruction(uint32_t pc, uint32_t size, const std::string& mnemonic, std::string operands);

  bool is_load() const { return kind == Kind::load || kind == Kind::float_load; }
  bool is_store() const { return kind == Kind::store || kind == Kind::float_store; }
  /// Whether the name starts with something that the regular expression matches.
  bool is(const std::string& pattern) const;

  uint32_t pc, size;
  /// The mnemonic before its first dot, and the rest.
  std::string name, suffix;
  Kind kind = Kind::other;
  bool is_vector = false;
  /// Whether it is LDRD, LDM or the like, and how many words it moves.
  bool is_burst = false;
  int words = 1;
  Registers address, written_back, reads, writes;
};

bool overlap(const Instruction::Registers& a, const Instruction::Registers& b);

}  // namespace meter
