#include "cuda/link.h"

#include <algorithm>
#include <array>
#include <list>

#include "cuda/fault.h"
#include "cuda/main_loops.h"

namespace cudasim {
namespace {

int64_t aligned_up(int64_t value, int64_t alignment) { return (value + alignment - 1) / alignment * alignment; }

class Linker {
 public:
  Linker(const Ptx& ptx, const std::map<std::string_view, uint64_t>& globals) : ptx_{ptx}, globals_{globals} {}

  Linked link(const Function& entry) {
    Scope outermost;
    for (const Variable& parameter : entry.parameters) {
      const int64_t offset = aligned_up(linked_.parameter_bytes, parameter.alignment);
      outermost.names[parameter.name] = {.form = Operand::Form::integer, .space = Space::param, .value = offset};
      linked_.parameters.emplace_back(offset, parameter.bytes);
      linked_.parameter_bytes = offset + parameter.bytes;
    }
    inline_body(entry, outermost, 0);
    linked_.lines.push_back({.source = &entry.body.back(), .flow = Flow::exit});
    place_shared();
    return std::move(linked_);
  }

 private:
  struct Scope {
    std::map<std::string_view, Operand> names;
    /// Whether each family of numbered registers is wide.
    std::map<std::string_view, bool> families;
    std::map<std::string_view, int> labels;
    /// Branches, by their lines, whose labels have not been found yet.
    std::vector<std::pair<int, std::string_view>> jumps;
  };

  Operand new_register(bool is_wide) {
    linked_.registers.push_back({.is_wide = is_wide});
    return {.form = Operand::Form::reg, .index = static_cast<int>(linked_.registers.size()) - 1};
  }

  Operand shared_variable(const Variable& variable) {
    auto found = std::ranges::find(shared_, &variable);
    if (found == shared_.end()) found = shared_.insert(found, &variable);
    return {.form = Operand::Form::shared, .space = Space::shared, .index = static_cast<int>(found - shared_.begin())};
  }

  /// The parameters of calls lie in local memory.
  void declare(const Variable& variable, Scope& scope) {
    if (variable.is_numbered) {
      scope.families[variable.name] = variable.bytes == 8;
    } else if (variable.space == Space::reg) {
      scope.names[variable.name] = new_register(variable.bytes == 8);
    } else if (variable.space == Space::shared) {
      scope.names[variable.name] = shared_variable(variable);
    } else {
      const int64_t offset = aligned_up(linked_.local_bytes, variable.alignment);
      scope.names[variable.name] = {.form = Operand::Form::integer, .space = Space::local, .value = offset};
      linked_.local_bytes = offset + variable.bytes;
    }
  }

  Operand look_up(std::string_view name, std::list<Scope>& scopes) {
    const std::string_view family = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (Scope& scope : scopes) {
      if (const auto found = scope.names.find(name); found != scope.names.end()) return found->second;
      if (const auto found = scope.families.find(family); found != scope.families.end() && family != name)
        return scope.names[name] = new_register(found->second);
    }
    if (name == "_") return new_register(true);
    if (name == "WARP_SZ") return {.form = Operand::Form::integer, .value = lanes};
    if (const auto found = globals_.find(name); found != globals_.end())
      return {.form = Operand::Form::integer, .space = Space::global, .value = static_cast<int64_t>(found->second)};
    if (const auto found = std::ranges::find(ptx_.variables, name, &Variable::name); found != ptx_.variables.end())
      return shared_variable(*found);
    return {.form = Operand::Form::special, .name = name};
  }

  void resolve(std::vector<Operand>& operands, std::list<Scope>& scopes) {
    for (Operand& operand : operands) {
      resolve(operand.parts, scopes);
      if (operand.form != Operand::Form::name) continue;
      Operand found = look_up(operand.name, scopes);
      found.value += operand.value;
      found.is_negated = operand.is_negated;
      operand = std::move(found);
    }
  }

  /// A call that cannot be inlined stays, and is an unknown instruction if it is ever reached.
  bool inline_call(const Line& call, int depth) {
    const bool has_result = call.operands.at(0).form == Operand::Form::list;
    const auto callee = ptx_.functions.find(call.operands.at(has_result ? 1 : 0).name);
    if (callee == ptx_.functions.end() || !call.guard.empty()) return false;
    if (depth > 16) fail("the emulator does not model recursion, as in ", callee->first);
    Scope bound;
    const Function& function = callee->second;
    for (size_t k = 0; k < function.results.size(); ++k)
      bound.names[function.results[k].name] = call.operands[0].parts.at(k);
    for (size_t k = 0; k < function.parameters.size(); ++k)
      bound.names[function.parameters[k].name] = call.operands.back().parts.at(k);
    inline_body(function, bound, depth + 1);
    return true;
  }

  void close(std::list<Scope>& scopes) {
    const Scope closed = std::move(scopes.front());
    scopes.pop_front();
    for (const auto& [line, label] : closed.jumps) {
      if (const auto found = closed.labels.find(label); found != closed.labels.end())
        linked_.lines[line].target = found->second;
      else if (scopes.empty())
        fail("PTX line ", linked_.lines[line].source->line, ": there is no label ", label);
      else
        scopes.front().jumps.emplace_back(line, label);
    }
  }

  void instruction(const Statement& statement, std::list<Scope>& scopes, int depth) {
    Line line{&statement, statement.guard, statement.operands};
    const std::string_view opcode = statement.words[0];
    if (opcode == "bra" || (opcode == "ret" && depth > 0)) {
      scopes.front().jumps.emplace_back(linked_.lines.size(), opcode == "bra" ? line.operands.at(0).name : "");
      line.flow = Flow::branch;
      line.operands.clear();
    } else if (opcode == "ret" || opcode == "exit") {
      line.flow = Flow::exit;
    }
    resolve(line.guard, scopes);
    resolve(line.operands, scopes);
    if (opcode != "call" || !inline_call(line, depth)) linked_.lines.push_back(std::move(line));
  }

  /// The empty label is where `ret` goes.
  void inline_body(const Function& function, const Scope& parameters, int depth) {
    std::list<Scope> scopes{parameters};
    for (const Statement& statement : function.body) {
      switch (statement.form) {
        case Statement::Form::open: scopes.emplace_front(); break;
        case Statement::Form::close: close(scopes); break;
        case Statement::Form::label: scopes.front().labels[statement.words[0]] = linked_.lines.size(); break;
        case Statement::Form::instruction: instruction(statement, scopes, depth); break;
        case Statement::Form::declaration:
          for (const Variable& variable : statement.variables) declare(variable, scopes.front());
      }
    }
    scopes.front().labels[""] = linked_.lines.size();
    close(scopes);
  }

  /// The first variable is aligned as it asks and no better, so that code which counts on more goes wrong.
  void place_shared() {
    int64_t end = 0, dynamic_alignment = 16;
    const auto place = [&](int64_t alignment) {
      if (end == 0) end = linked_.shared_start = 1024 + std::max<int64_t>(alignment, 16) % 1024;
      return aligned_up(end, alignment);
    };
    linked_.shared_addresses.resize(shared_.size());
    for (size_t k = 0; k < shared_.size(); ++k) {
      if (shared_[k]->is_extern) {
        dynamic_alignment = std::max(dynamic_alignment, shared_[k]->alignment);
        continue;
      }
      linked_.shared_addresses[k] = place(shared_[k]->alignment);
      end = linked_.shared_addresses[k] + shared_[k]->bytes;
      linked_.static_shared_bytes = aligned_up(linked_.static_shared_bytes, shared_[k]->alignment) + shared_[k]->bytes;
    }
    linked_.dynamic_start = place(dynamic_alignment);
    linked_.static_shared_bytes = aligned_up(linked_.static_shared_bytes, dynamic_alignment);
    for (size_t k = 0; k < shared_.size(); ++k)
      if (shared_[k]->is_extern) linked_.shared_addresses[k] = linked_.dynamic_start;
  }

  const Ptx& ptx_;
  const std::map<std::string_view, uint64_t>& globals_;
  Linked linked_;
  std::vector<const Variable*> shared_;
};

template <class Visit>
void visit_registers(const Operand& operand, const Visit& visit) {
  if (operand.form == Operand::Form::reg) visit(operand.index);
  for (const Operand& part : operand.parts) visit_registers(part, visit);
}

/// Gives each register a row. Those that live within one basic block, as most do, share rows and so stay in cache.
void allocate_rows(Linked& linked) {
  struct Life {
    int first = -1, last = -1, block = -1;
    bool is_brief = false;
  };
  const int count = linked.lines.size();
  std::vector<bool> starts_block(count + 1);
  for (int at = 0; at < count; ++at)
    if (linked.lines[at].flow == Flow::branch) starts_block[at + 1] = starts_block[linked.lines[at].target] = true;
  std::vector<Life> lives(linked.registers.size());
  for (int at = 0, block = 0; at < count; ++at) {
    const Line& line = linked.lines[at];
    block += starts_block[at] ? 1 : 0;
    const auto mention = [&](const Operand& operand, bool defines) {
      visit_registers(operand, [&](int index) {
        Life& life = lives[index];
        if (life.first < 0) life = {at, at, block, defines};
        life.last = at;
        life.is_brief &= life.block == block;
      });
    };
    for (const Operand& guard : line.guard) mention(guard, false);
    for (size_t k = line.operands.size(); k-- > 0;)
      mention(line.operands[k], k == 0 && line.guard.empty() && line.source->words[0] != "wgmma");
  }
  std::vector<std::vector<int>> born(count), dying(count);
  for (int index = 0; index < std::ssize(lives); ++index) {
    if (lives[index].first >= 0) born[lives[index].first].push_back(index);
    if (lives[index].is_brief) dying[lives[index].last].push_back(index);
  }
  std::array<std::vector<Row>, 2> spare;
  for (int at = 0; at < count; ++at) {
    for (const int index : born[at]) {
      Register& reg = linked.registers[index];
      std::vector<Row>& rows = spare[reg.is_wide ? 1 : 0];
      if (lives[index].is_brief && !rows.empty()) {
        reg.row = rows.back();
        rows.pop_back();
      } else {
        reg.row = linked.register_words;
        linked.register_words += reg.is_wide ? 2 * lanes : lanes;
      }
    }
    for (const int index : dying[at])
      spare[linked.registers[index].is_wide ? 1 : 0].push_back(linked.registers[index].row);
  }
}

}  // namespace

Linked link(const Ptx& ptx, const Function& entry, const std::map<std::string_view, uint64_t>& globals) {
  Linked linked = Linker{ptx, globals}.link(entry);
  allocate_rows(linked);
  mark_main_loops(linked.lines);
  return linked;
}

}  // namespace cudasim
