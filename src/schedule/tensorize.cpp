#include <algorithm>
#include <map>

#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "schedule/applying.h"
#include "schedule/borders.h"
#include "schedule/dependence.h"
#include "schedule/unify.h"

namespace convmill::ir {
namespace {

/// The first instruction that fits the loop. Its register operands may still be values; see Match.
std::optional<Call> first_match(std::span<const Instruction> instructions, const For& loop, const Scope& scope,
                                bool leaves_values) {
  for (const Instruction& instruction : instructions) {
    const For* outer = instruction.meaning.empty() ? nullptr : instruction.meaning[0].as<For>();
    if (outer == nullptr || outer->extent != loop.extent) continue;
    Match match = unify(instruction, loop, scope, leaves_values);
    if (match.mismatch.empty()) return Call{&instruction, std::move(match.arguments)};
  }
  return {};
}

std::string one_line(const For& loop) {
  std::string text;
  for (const char c : to_string(Block{loop}))
    if ((c != ' ' && c != '\n') || (!text.empty() && text.back() != ' ')) text += c == '\n' ? ' ' : c;
  return text.substr(0, text.size() - 1);
}

/// Covers a loop's expressions with instructions, from the root down, taking the first that fits at each node.
class Selector {
 public:
  Selector(std::span<const Instruction> instructions, const Scope& scope)
      : instructions_{instructions}, scope_{scope} {}

  Block select(const For& loop) {
    for (const Stmt& stmt : loop.body) {
      held_.clear();
      cover({loop.var, loop.extent, {stmt}});
    }
    for (const auto& [name, file] : registers_) {
      const Buffer all = make_buffer(name, file.like->dtype, {file.count, file.like->shape[0]}, file.like->memory);
      calls_ = {Alloc{all, map_refs(std::move(calls_), name, [&](const Ref& ref) { return Ref{all, ref.indices}; })}};
    }
    return std::move(calls_);
  }

 private:
  void cover(For loop) {
    std::optional<Call> call = first_match(instructions_, loop, scope_, true);
    if (const auto* step = loop.body[0].as<Reduce>(); !call && step != nullptr) {
      loop.body = {Store{step->target, apply(step->op, {load(step->target), step->value})}};
      call = first_match(instructions_, loop, scope_, true);
    }
    if (!call) throw ScheduleError{"vectorize", "no instruction does `{}`", one_line(loop)};
    for (size_t k = 0; k < call->arguments.size(); ++k) {
      const Operand& operand = call->instruction->operands[k];
      const auto* value = std::get_if<Expr>(&call->arguments[k]);
      if (value == nullptr || operand.is_scalar()) continue;
      call->arguments[k] = View{register_with(*value, operand.buffer, loop), {1}};
    }
    calls_.emplace_back(std::move(*call));
  }

  Ref register_with(const Expr& value, const Buffer& like, const For& loop) {
    for (const auto& [known, first] : held_)
      if (known == value && first.buffer->memory == like->memory) return first;
    const Ref first = new_register(like);
    cover({loop.var, loop.extent, {Store{{first.buffer, {first.indices[0], loop.var}}, value}}});
    return held_.emplace_back(value, first).second;
  }

  Ref new_register(const Buffer& like) {
    const std::string name = fmt::format("{}_{}", like->memory.name, name_of(like->dtype).front());
    const int64_t index = registers_.try_emplace(name, like, 0).first->second.count++;
    return {make_buffer(name, like->dtype, {index + 1, like->shape[0]}, like->memory), {index, 0}};
  }

  struct RegisterFile {
    RegisterFile(Buffer like, int64_t count) : like{std::move(like)}, count{count} {}
    Buffer like;
    int64_t count;
  };

  std::span<const Instruction> instructions_;
  const Scope& scope_;
  std::map<std::string, RegisterFile> registers_;
  /// The values that the present statement has put in registers.
  std::vector<std::pair<Expr, Ref>> held_;
  Block calls_;
};

/// Vectorizes the loops that `hoist_checks` left under its conditions. One that all lanes share moves out too.
Block select_all(Block block, std::span<const Instruction> instructions, const Scope& scope) {
  Block result;
  for (Stmt& stmt : block) {
    const For* loop = stmt.as<For>();
    const If* branch = loop != nullptr && loop->body.size() == 1 ? loop->body[0].as<If>() : nullptr;
    if (branch != nullptr && !uses(branch->condition, loop->var) && !has_load(branch->condition)) {
      stmt = If{branch->condition,
                {For{loop->var, loop->extent, branch->body}},
                {For{loop->var, loop->extent, branch->otherwise}}};
    } else if (loop != nullptr) {
      append(result, Selector{instructions, scope}.select(*loop));
      continue;
    }
    for (Block* inner : blocks_of(stmt)) *inner = select_all(std::move(*inner), instructions, scope);
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Schedule& Schedule::tensorize(const Site& site, std::span<const Instruction> instructions) {
  const Applying applying{*this, "tensorize", site};
  return rewrite("tensorize", site, [&](const For& loop, const Scope& scope) -> Block {
    if (auto call = first_match(instructions, loop, scope, false)) return {std::move(*call)};
    if (instructions.size() != 1) throw ScheduleError{"tensorize", "no instruction does `{}`", one_line(loop)};
    throw ScheduleError{"tensorize", "{} does not do `{}`: {}", instructions[0].name, one_line(loop),
                        unify(instructions[0], loop, scope, false).mismatch};
  });
}

Schedule& Schedule::tensorize(const Site& site, const std::shared_ptr<const Instruction>& instruction,
                              const std::map<std::string, Expr>& advice) {
  const Applying applying{*this, "tensorize", site, instruction->name};
  return rewrite("tensorize", site, [&](const For& loop, const Scope& scope) -> Block {
    Match match = unify(*instruction, loop, scope, false);
    if (!match.mismatch.empty())
      throw ScheduleError{"tensorize", "{} does not do the loop {}: {}", instruction->name, loop.var.name,
                          match.mismatch};
    for (size_t k = 0; k < match.arguments.size(); ++k) {
      const std::string& name = instruction->operands[k].buffer->name;
      if (!advice.contains(name)) continue;
      if (touches(instruction->meaning, name))
        throw ScheduleError{"tensorize", "{} is part of the meaning of {}", name, instruction->name};
      match.arguments[k] = advice.at(name);
    }
    return {call_of(instruction, std::move(match.arguments))};
  });
}

Schedule& Schedule::vectorize(const Site& site, std::span<const Instruction> instructions) {
  const Applying applying{*this, "vectorize", site};
  return rewrite("vectorize", site, [&](const For& loop, const Scope& scope) {
    if (const auto buffer = only_reduces(loop.body) ? std::nullopt : carried_buffer(loop, scope))
      throw ScheduleError{"vectorize", "the iterations of {} share {}", loop.var.name, *buffer};
    return select_all(simplify(hoist_checks({loop}), scope), instructions, scope);
  });
}

}  // namespace convmill::ir
