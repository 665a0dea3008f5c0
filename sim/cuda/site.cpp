#include "cuda/site.h"

#include <string>
#include <utility>

#include "cuda/fault.h"

namespace cudasim {

Site::Site(Kernel& kernel, PresetIndex& presets, const Line& line, Instruction& instruction)
    : kernel_{kernel}, presets_{presets}, line_{line}, instruction_{instruction} {
  const std::vector<std::string_view>& words = line.source->words;
  for (size_t k = 1; k < words.size(); ++k) {
    if (const std::optional<Type> type = type_named(words[k])) {
      types_.push_back(*type);
      used_ |= uint64_t{1} << k;
    }
  }
}

bool Site::has(std::string_view modifier) {
  const std::vector<std::string_view>& words = line_.source->words;
  bool found = false;
  for (size_t k = 1; k < words.size(); ++k) {
    if (words[k] != modifier) continue;
    used_ |= uint64_t{1} << k;
    found = true;
  }
  return found;
}

std::string_view Site::choice(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view word : line_.source->words)
    for (const std::string_view modifier : modifiers)
      if (word == modifier && has(word)) return word;
  return {};
}

void Site::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) has(modifier);
}

std::optional<std::string_view> Site::after(std::string_view prefix) {
  const std::vector<std::string_view>& words = line_.source->words;
  for (size_t k = 1; k < words.size(); ++k) {
    if ((used_ >> k) % 2 == 1 || !words[k].starts_with(prefix)) continue;
    used_ |= uint64_t{1} << k;
    return words[k].substr(prefix.size());
  }
  return {};
}

Type Site::type(size_t k) const {
  if (k >= types_.size()) fail("the emulator does not know this instruction's type");
  return types_[k];
}

Space Site::space() {
  const std::string_view word = choice(
      {"global", "const", "shared", "shared::cta", "shared::cluster", "local", "param", "param::entry", "param::func"});
  if (word.empty()) return Space::generic;
  if (word == "shared::cluster") return Space::cluster;
  if (word.starts_with("shared")) return Space::shared;
  if (word.starts_with("param")) return Space::param;
  return word == "local" ? Space::local : Space::global;
}

std::optional<Rounding> Site::rounding(std::string_view suffix) {
  using enum Rounding;
  for (const auto& [name, mode] :
       {std::pair{"rn", nearest_even}, {"rna", nearest_away}, {"rz", to_zero}, {"rm", down}, {"rp", up}})
    if (has(text(name, suffix))) return mode;
  return {};
}

void Site::finish() const {
  const std::vector<std::string_view>& words = line_.source->words;
  for (size_t k = 1; k < words.size(); ++k)
    if ((used_ >> k) % 2 == 0) fail("the emulator does not know the modifier .", words[k], " of this instruction");
}

const Operand& Site::operator[](size_t k) const {
  if (k >= count()) fail("the instruction has too few operands");
  return line_.operands[k];
}

std::vector<Operand> Site::elements(const Operand& operand) {
  return operand.form == Operand::Form::list ? operand.parts : std::vector{operand};
}

Register Site::preset(Preset::Source source, uint64_t value, bool is_wide) {
  const auto [found, is_new] =
      presets_.try_emplace({source, value, is_wide}, Register{kernel_.layout.register_words, is_wide});
  if (is_new) {
    kernel_.presets.push_back({source, value, found->second});
    kernel_.layout.register_words += is_wide ? 2 * lanes : lanes;
  }
  return found->second;
}

Register Site::constant(uint64_t value, Type type) { return preset(Preset::Source::constant, value, type.size() == 8); }

Register Site::source(const Operand& operand, Type type) {
  using enum Preset::Source;
  static const std::map<std::string_view, Preset::Source> specials{{"%tid", thread},
                                                                   {"%ntid", block_size},
                                                                   {"%ctaid", block},
                                                                   {"%nctaid", grid_size},
                                                                   {"%clusterid", cluster},
                                                                   {"%nclusterid", cluster_count},
                                                                   {"%cluster_ctaid", block_in_cluster},
                                                                   {"%cluster_nctaid", cluster_size},
                                                                   {"%laneid", lane_index},
                                                                   {"%warpid", warp_index},
                                                                   {"%cluster_ctarank", rank},
                                                                   {"%cluster_nctarank", rank_count},
                                                                   {"%dynamic_smem_size", dynamic_shared_bytes}};
  const bool is_wide = type.size() == 8;
  switch (operand.form) {
    case Operand::Form::reg:
      instruction_.reads.push_back(kernel_.layout.registers[operand.index].row);
      return kernel_.layout.registers[operand.index];
    case Operand::Form::integer:
      return this->constant(type.kind == Kind::predicate && operand.value != 0 ? all_lanes : operand.value, type);
    case Operand::Form::f32:
    case Operand::Form::f64: {
      const Kind written = operand.form == Operand::Form::f32 ? Kind::f32 : Kind::f64;
      const bool converts = type.is_real() && type.kind != written;
      return this->constant(converts ? bits_of(type.kind, real_of(written, operand.value)) : operand.value, type);
    }
    case Operand::Form::shared:
      return preset(shared_address, kernel_.layout.shared_addresses[operand.index] + operand.value, is_wide);
    case Operand::Form::special: {
      // Time stands still, so a wait that is bounded by a clock is reported as the deadlock that it is.
      if (operand.name.starts_with("%clock") || operand.name.starts_with("%globaltimer"))
        return this->constant(0, type);
      const size_t dot = operand.name.find('.');
      const auto found = specials.find(operand.name.substr(0, dot));
      if (found == specials.end()) fail("the emulator does not know ", operand.name);
      return preset(found->second, dot == std::string_view::npos ? 0 : operand.name.back() - 'x', is_wide);
    }
    default: fail("the emulator expects a single value where this instruction has a list or an address");
  }
}

Register Site::target(const Operand& operand) {
  if (operand.form != Operand::Form::reg) fail("the emulator expects a register as this instruction's result");
  instruction_.writes.push_back(kernel_.layout.registers[operand.index].row);
  return kernel_.layout.registers[operand.index];
}

namespace {

Row row_of_width(Register reg, Type type) {
  if (reg.is_wide != (type.size() == 8)) fail("a register's width does not suit the instruction");
  return reg.row;
}

}  // namespace

Row Site::source_row(const Operand& operand, Type type) {
  if (operand.is_negated) fail("the emulator does not know a negated operand here");
  return row_of_width(source(operand, type), type);
}

Row Site::target_row(const Operand& operand, Type type) { return row_of_width(target(operand), type); }

std::vector<Row> Site::source_rows(const Operand& list) {
  std::vector<Row> rows;
  for (const Operand& element : elements(list)) rows.push_back(source_row(element));
  return rows;
}

std::vector<Row> Site::target_rows(const Operand& list) {
  std::vector<Row> rows;
  for (const Operand& element : elements(list)) rows.push_back(target_row(element));
  return rows;
}

int64_t Site::literal(size_t k) const {
  if ((*this)[k].form != Operand::Form::integer) fail("operand ", k, " must be a constant");
  return (*this)[k].value;
}

Address Site::address(const Operand& operand, Space space) {
  if (operand.form != Operand::Form::address || operand.parts.empty()) fail("expected an address in brackets");
  Operand base = operand.parts[0];
  const int64_t offset = std::exchange(base.value, 0);
  const bool follows_variable = base.space != Space::generic && (space == Space::generic || space == Space::param);
  return {follows_variable ? base.space : space, source(base, {Kind::bits, 8}), offset};
}

Kernel::Kernel(std::string_view name, const Function& function, Linked linked)
    : name{name}, function{&function}, layout{std::move(linked)} {
  Site::PresetIndex index;
  for (const Line& line : std::exchange(layout.lines, {})) {
    Instruction& instruction = code.emplace_back(Instruction{
        .flow = line.flow, .is_in_main_loop = line.is_in_main_loop, .target = line.target, .source = line.source});
    Site site{*this, index, line, instruction};
    for (const Operand& guard : line.guard) {
      instruction.is_guarded = true;
      instruction.is_guard_negated = guard.is_negated;
      instruction.guard = site.source(guard).row;
    }
    if (line.flow != Flow::next) continue;
    try {
      for (const auto decode :
           {decode_integer, decode_real, decode_conversion, decode_tma, decode_mbarrier, decode_access,
            decode_synchronization, decode_warp_matrix, decode_wgmma, decode_tcgen05})
        if (!instruction.action) instruction.action = decode(site);
      if (!instruction.action) fail("the emulator does not know this instruction");
      site.finish();
    } catch (const Fault& fault) {
      instruction.action = [message = std::string{fault.what()}](Warp&, Mask) { fail(message); };
    }
  }
}

}  // namespace cudasim
