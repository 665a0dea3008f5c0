#pragma once

#include <initializer_list>
#include <tuple>

#include "cuda/kernel.h"

namespace cudasim {

/// A memory operand.
struct Address {
  Space space = Space::generic;
  Register base;
  int64_t offset = 0;
};

/// An instruction that is being decoded. Every modifier must be asked for, so that none is ignored by accident.
class Site {
 public:
  using PresetIndex = std::map<std::tuple<Preset::Source, uint64_t, bool>, Register>;
  Site(Kernel& kernel, PresetIndex& presets, const Line& line, Instruction& instruction);

  std::string_view opcode() const { return line_.source->words[0]; }
  bool has(std::string_view modifier);
  /// The first of the modifiers that it has, or an empty view.
  std::string_view choice(std::initializer_list<std::string_view> modifiers);
  void ignore(std::initializer_list<std::string_view> modifiers);
  /// What follows the prefix in the first modifier that has it and that nobody has asked for yet.
  std::optional<std::string_view> after(std::string_view prefix);
  /// The modifiers that are types, in their order.
  const std::vector<Type>& types() const { return types_; }
  Type type(size_t k = 0) const;
  Space space();
  /// Of a floating-point result, or with `suffix` "i" of an integral one.
  std::optional<Rounding> rounding(std::string_view suffix = "");
  /// Throws Fault if a modifier was never asked for.
  void finish() const;

  size_t count() const { return line_.operands.size(); }
  const Operand& operator[](size_t k) const;
  /// The elements of a list, or else the operand alone.
  static std::vector<Operand> elements(const Operand& operand);

  /// A register keeps its own width. Anything else gets a row as wide as `type`.
  Register source(const Operand& operand, Type type = {});
  Register target(const Operand& operand);
  /// The same, and checks that the row is as wide as `type`.
  Row source_row(const Operand& operand, Type type = {});
  Row target_row(const Operand& operand, Type type = {});
  std::vector<Row> source_rows(const Operand& list);
  std::vector<Row> target_rows(const Operand& list);
  Register constant(uint64_t value, Type type = {});
  int64_t literal(size_t k) const;
  Address address(const Operand& operand, Space space);

  void set_aligned() { instruction_.is_aligned = true; }
  void set_move() { instruction_.is_move = true; }

 private:
  Register preset(Preset::Source source, uint64_t value, bool is_wide);

  Kernel& kernel_;
  PresetIndex& presets_;
  const Line& line_;
  Instruction& instruction_;
  std::vector<Type> types_;
  /// A bit for each word that has been asked for.
  uint64_t used_ = 1;
};

/// The families of instructions. Each gives an empty action if the opcode is not one of its own.
Action decode_integer(Site& site);
Action decode_real(Site& site);
Action decode_conversion(Site& site);
Action decode_access(Site& site);
Action decode_synchronization(Site& site);
Action decode_warp_matrix(Site& site);
Action decode_mbarrier(Site& site);
Action decode_tma(Site& site);
Action decode_wgmma(Site& site);
Action decode_tcgen05(Site& site);

}  // namespace cudasim
