#include "meter/decode.h"

#include <algorithm>
#include <map>
#include <regex>

namespace meter {
namespace {

using Registers = Instruction::Registers;

const std::regex& compiled(const std::string& pattern) {
  static std::map<std::string, std::regex> known;
  return known.try_emplace(pattern, pattern).first->second;
}

Registers registers_in(const std::string& text) {
  static const std::map<std::string, std::string> aliases{{"sb", "r9"}, {"sl", "r10"}, {"fp", "r11"}, {"ip", "r12"}};
  Registers found;
  for (std::sregex_iterator at{text.begin(), text.end(), compiled(R"(\b([rqsd]\d+|sb|sl|fp|ip|sp|lr|pc)\b)")}, end;
       at != end; ++at)
    found.push_back(aliases.contains(at->str()) ? aliases.at(at->str()) : at->str());
  return found;
}

Kind kind_of(const Instruction& instruction) {
  static const std::vector<std::pair<Kind, std::string>> kinds{
      {Kind::if_then, "it[te]*"},
      {Kind::loop_end, "le|letp"},
      {Kind::table_branch, "tb[bh]"},
      {Kind::indirect_branch, "bx|blx"},
      {Kind::branch, "b|bl|cbn?z|wls|wlstp"},
      {Kind::load, "ldrd|ldr(ex)?(s?[bh])?|v?pop|v?ldm(ia|db)?"},
      {Kind::store, "strd|str(ex)?[bh]?|v?push|v?stm(ia|db)?"},
      {Kind::float_load, "vldr"},
      {Kind::float_store, "vstr"},
      {Kind::divide, "[su]div"},
      {Kind::compare, "cmp|cmn|tst|teq|nop"},
      {Kind::long_multiply, "[su]mull|[su]mlal.*|umaal|smlsldx?|asrl|ls[lr]l"},
      {Kind::multiply, "muls?|ml[as]|sm(ul|la|ls|ua|us|m).*"}};
  for (const auto& [kind, pattern] : kinds)
    if (instruction.is("(" + pattern + ")(eq|ne|cs|cc|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al)?$")) return kind;
  return Kind::other;
}

/// How many words a list such as `r4, r5}` or `d8-d15}` holds.
int words_in(const std::string& list) {
  std::smatch span;
  const bool is_span = std::regex_search(list, span, compiled(R"([sd](\d+)-[sd](\d+))"));
  const int count = is_span ? std::stoi(span[2]) - std::stoi(span[1]) + 1 : static_cast<int>(registers_in(list).size());
  return list.starts_with('d') ? 2 * count : count;
}

}  // namespace

Instruction::Instruction(uint32_t pc, uint32_t size, const std::string& mnemonic, std::string operands)
    : pc{pc}, size{size}, name{mnemonic.substr(0, mnemonic.find('.'))}, suffix{mnemonic.substr(name.size())} {
  kind = kind_of(*this);
  operands = operands.substr(0, operands.find_first_of("@;<"));
  const Registers named = kind == Kind::branch || kind == Kind::loop_end ? Registers{} : registers_in(operands);
  is_vector = is("v") && std::ranges::any_of(named, [](const std::string& each) { return each[0] == 'q'; });
  std::string data = operands.substr(0, operands.find('['));
  address = registers_in(operands.substr(data.size()));
  if (is("(ld|st)rd")) {
    is_burst = true;
    words = 2;
  } else if (is("v?(pop|push|ldm|stm)")) {
    is_burst = true;
    data = operands.substr(operands.find('{') + 1);
    address = is("v?p") ? Registers{"sp"} : Registers{named[0]};
    words = words_in(data);
  }
  if (std::regex_search(operands, compiled(R"(!|\],)"))) written_back = {address.at(0)};

  if (is_load() || is("vld")) {
    writes = registers_in(data);
    reads = address;
  } else if (is_store() || is("vst") || kind == Kind::compare || kind == Kind::indirect_branch ||
             kind == Kind::table_branch) {
    reads = named;
  } else {
    const bool gives_two = kind == Kind::long_multiply || is("vr?ml[as]ldav|vaddlv") ||
                           (name == "vmov" && named.size() > 2 && (named[0][0] == 'r' || named[0] == "lr"));
    const auto rest = named.begin() + std::min<std::ptrdiff_t>(gives_two ? 2 : 1, std::ssize(named));
    const bool reads_its_result = !is_vector && named.size() <= 2 && !is("v?mov");
    writes = {named.begin(), rest};
    reads = {reads_its_result ? named.begin() : rest, named.end()};
  }
}

bool Instruction::is(const std::string& pattern) const {
  return std::regex_search(name, compiled(pattern), std::regex_constants::match_continuous);
}

bool overlap(const Registers& a, const Registers& b) { return std::ranges::find_first_of(a, b) != a.end(); }

}  // namespace meter
