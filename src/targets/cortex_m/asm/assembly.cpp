#include "targets/cortex_m/asm/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "support/text.h"

namespace convmill::cortex_m {
namespace {

using ir::Interval;

/// The offsets that a transfer can have, and those that it can also write back.
std::pair<Interval, Interval> reach_of(Isa isa, const std::string& mnemonic) {
  if (isa == Isa::thumb) return {{0, mnemonic.ends_with('b') ? 31 : mnemonic.ends_with('h') ? 62 : 124}, {0, 0}};
  if (mnemonic.starts_with('v')) {
    const int64_t most = mnemonic[4] == 'b' ? 127 : mnemonic[4] == 'h' ? 254 : mnemonic[4] == 'w' ? 508 : 0;
    return {{-most, most}, {-most, most}};
  }
  if (mnemonic.ends_with('d')) return {{-1020, 1020}, {-1020, 1020}};
  return {{-255, 4095}, {-255, 255}};
}

bool mentions(const std::vector<std::string>& lines, const std::string& name) {
  return std::ranges::any_of(lines, [&](const std::string& line) { return line.find(name) != std::string::npos; });
}

}  // namespace

void Assembly::set(const std::string& target, int64_t value) {
  const auto bits = static_cast<uint32_t>(value);
  if (isa_ != Isa::thumb) {
    line("movw {}, #{}", target, bits & 0xffff);
    if (bits > 0xffff) line("movt {}, #{}", target, bits >> 16);
  } else if (value < 0) {
    set(target, -value);
    line("rsbs {0}, {0}, #0", target);
  } else if (bits > 0xff) {
    set(target, bits >> 8);
    line("lsls {0}, {0}, #8", target);
    add(target, bits & 0xff);
  } else {
    line("movs {}, #{}", target, bits);
  }
}

void Assembly::add(const std::string& target, int64_t value) {
  if (value == 0) return;
  const char* operation = value < 0 ? "sub" : "add";
  auto size = static_cast<uint32_t>(std::abs(value));
  if (target[0] == 'q' || (isa_ == Isa::thumb && size > 3 * 255)) {
    set(spare_, size);
    line("{0}{1}{2} {3}, {3}, {4}", target[0] == 'q' ? "v" : "", operation, target[0] == 'q' ? ".i32" : "s", target,
         spare_);
    return;
  }
  while (size > 0) {
    const uint32_t part = isa_ == Isa::thumb ? std::min(size, 255U)
                          : size <= 4095     ? size
                                             : size & 0xffU << (std::bit_width(size) - 8);
    line("{0}{1} {2}, {2}, #{3}", operation, isa_ == Isa::thumb ? "s" : "", target, part);
    size -= part;
  }
}

void Assembly::move(const Address& address) {
  add(address.pointer, address.offset - std::exchange(positions_[address.pointer], address.offset));
}

void Assembly::transfer(const std::string& mnemonic, const std::string& data, const Address& address) {
  const std::string& pointer = address.pointer;
  const auto [reach, reach_back] = reach_of(isa_, mnemonic);
  if (const int64_t far = address.offset - positions_[pointer]; !reach.contains({far, far})) move(address);
  const int64_t offset = address.offset - positions_[pointer];
  const bool is_goal = goals_.contains(pointer) && goals_.at(pointer) == address.offset;
  const bool writes_back =
      offset != 0 && reach_back.contains({offset, offset}) && (is_goal || trailing_.contains(pointer));
  line("{} {}, [{}{}]{}", mnemonic, data, pointer, offset != 0 ? fmt::format(", #{}", offset) : "",
       writes_back ? "!" : "");
  if (writes_back) assume(address);
}

void Assembly::loop(int64_t times, const Steps& steps, const std::function<void()>& body,
                    const std::function<void(int)>& close) {
  if (!trailing_.empty()) {
    // A rehearsal shows where a pass leaves each trailing pointer. Starting a step before that saves its addition.
    const Assembly before = *this;
    body();
    const Steps ends = std::exchange(*this, before).positions_;
    for (const auto& [pointer, end] : ends)
      if (trailing_.contains(pointer)) move({pointer, end - (steps.contains(pointer) ? steps.at(pointer) : 0)});
  }
  const Steps starts = positions_, outer_goals = std::exchange(goals_, {});
  const auto after = [&](const std::string& pointer, int64_t passes) {
    return (starts.contains(pointer) ? starts.at(pointer) : 0) +
           (steps.contains(pointer) ? steps.at(pointer) : 0) * passes;
  };
  for (const auto& [pointer, step] : steps) {
    positions_.try_emplace(pointer, 0);
    if (step != 0) goals_[pointer] = after(pointer, 1);
  }
  const int label = ++labels_;
  if (isa_ != Isa::thumb) line(".balign 4");
  line("{}:", label);
  body();
  for (auto& [pointer, position] : positions_) {
    move({pointer, after(pointer, 1)});
    position = after(pointer, times);
  }
  goals_ = outer_goals;
  close(label);
}

void Assembly::branch_unless_equal(int label) {
  // Armv6-M's conditional branches reach back only 256 bytes.
  const auto start = std::ranges::find(lines_, fmt::format("{}:", label));
  if (isa_ != Isa::thumb || lines_.end() - start < 120) {
    line("bne {}b", label);
    return;
  }
  line("beq 0f");
  line("{} {}b", lines_.end() - start < 1000 ? "b" : "bl", label);
  line("0:");
}

void Assembly::count_down(const std::string& counter, int label) {
  if (isa_ == Isa::helium && counter == "lr") {
    line("le lr, {}b", label);
    return;
  }
  const bool is_slot = counter[0] == '[';
  if (is_slot) line("ldr {}, {}", spare_, counter);
  line("subs {}, #1", is_slot ? spare_ : counter);
  if (is_slot) line("str {}, {}", spare_, counter);
  branch_unless_equal(label);
}

void Assembly::repeat(int64_t times, const std::string& counter, const Steps& steps,
                      const std::function<void()>& body) {
  if (times == 1) body();
  if (times <= 1) return;
  set(counter[0] == '[' ? spare_ : counter, times);
  if (counter[0] == '[') line("str {}, {}", spare_, counter);
  loop(times, steps, body, [&](int label) { count_down(counter, label); });
}

void Assembly::repeat_counted(const std::string& counter, const Steps& steps, const std::function<void()>& body) {
  loop(0, steps, body, [&](int label) { count_down(counter, label); });
}

void Assembly::repeat_until(int64_t times, const std::string& pointer, const std::string& end, const Steps& steps,
                            const std::function<void()>& body) {
  if (times == 1) body();
  if (times <= 1) return;
  loop(times, steps, body, [&](int label) {
    line("ldr {}, {}", spare_, end);
    line("cmp {}, {}", pointer, spare_);
    branch_unless_equal(label);
  });
}

void Assembly::unroll(int64_t count, int64_t most, const std::string& counter, Steps steps,
                      const std::function<void(int64_t, int64_t)>& body) {
  if (count == 0) return;
  const int64_t each = items_per_pass(count, most);
  for (auto& [pointer, step] : steps) step *= each;
  repeat(count / each, counter, steps, [&] { body(0, each); });
  if (count % each != 0) body(count - count % each, count % each);
}

MicroKernel Assembly::finish(ir::Instruction instruction, std::optional<int64_t> count) const {
  std::vector<std::string> saved, before{".syntax unified"}, after;
  for (const std::string& name : registers(4, isa_ == Isa::thumb ? 7 : 11))
    if (isa_ == Isa::thumb || mentions(lines_, name)) saved.push_back(name);
  const auto around = [&](std::string first, std::string last) {
    before.push_back(std::move(first));
    after.insert(after.begin(), std::move(last));
  };
  const std::string list = saved.empty() ? "" : fmt::format("{}, ", fmt::join(saved, ", "));
  around("push {" + list + "lr}", "pop {" + list + "pc}");
  if (isa_ == Isa::thumb && mentions(lines_, "r8")) {
    for (int k = 4; k < 8; ++k) around(fmt::format("mov r{}, r{}", k, k + 4), fmt::format("mov r{}, r{}", k + 4, k));
    around("push {r4-r7}", "pop {r4-r7}");
  }
  if (std::ranges::any_of(std::array{"q4", "q5", "q6", "q7"}, [&](const char* name) { return mentions(lines_, name); }))
    around("vpush {d8-d15}", "vpop {d8-d15}");
  if (slots_ > 0) around(fmt::format("sub sp, #{}", 4 * slots_), fmt::format("add sp, #{}", 4 * slots_));

  std::string body;
  for (const std::vector<std::string>& part : {before, lines_, after})
    for (const std::string& text : part) body += fmt::format("\n    \"{}\\n\"", text);
  std::vector<std::string> parameters, arguments;
  for (const ir::Operand& operand : instruction.operands) {
    const char* type = operand.role == ir::Role::in ? "const void *" : "void *";
    parameters.push_back(fmt::format("@UNUSED {}{}", type, operand.buffer->name));
    arguments.push_back("$" + operand.buffer->name);
  }
  if (count) parameters.emplace_back("@UNUSED int32_t count");
  if (count) arguments.push_back(std::to_string(*count));
  instruction.name += fmt::format("_{:012x}", stable_hash(body) >> 16);  // tells apart the functions of one kind
  std::string function = instruction.name;
  std::ranges::replace(function, '.', '_');
  instruction.text = fmt::format("@{}({});", function, fmt::join(arguments, ", "));
  instruction.helpers = {
      fmt::format("@NAKED static void @{}({}) {{\n  __asm__({});\n}}", function, fmt::join(parameters, ", "), body)};
  return std::make_shared<const ir::Instruction>(std::move(instruction));
}

int64_t items_per_pass(int64_t count, int64_t most) {
  int64_t each = std::clamp<int64_t>(most, 1, count);
  while (each > 1 && each + count % each > most) --each;
  return each;
}

std::vector<std::string> registers(int first, int last) {
  std::vector<std::string> names;
  for (int k = first; k <= last; ++k) names.push_back(k == 13 ? "lr" : fmt::format("r{}", k));
  return names;
}

std::string load_of(DType dtype) {
  return dtype == DType::int8 ? "ldrsb" : dtype == DType::uint8 ? "ldrb" : dtype == DType::int16 ? "ldrsh" : "ldr";
}

std::string store_of(DType dtype) { return size_of(dtype) == 1 ? "strb" : size_of(dtype) == 2 ? "strh" : "str"; }

int64_t replicated(DType dtype, int64_t value) {
  if (size_of(dtype) == 4) return value;
  return size_of(dtype) == 1 ? (value & 0xff) * 0x01010101 : (value & 0xffff) * 0x10001;
}

}  // namespace convmill::cortex_m
