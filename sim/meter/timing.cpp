#include "meter/timing.h"

#include <algorithm>
#include <map>

namespace meter {
namespace {

bool jumped(const Run& before, const Run& run) { return run[0].pc != before.back().pc + before.back().size; }

int m4_refill(const Instruction& branch, const Instruction& target) {
  if ((branch.kind == Kind::load && !branch.is_burst) || branch.kind == Kind::table_branch) return 3;
  const bool straddles = target.size == 4 && target.pc % 4 == 2;
  return (branch.kind == Kind::branch ? 1 : 2) + (straddles ? 1 : 0);
}

/// `last` is the instruction just ahead in the pipeline, or null after a refill.
int m4_transfer(const Instruction* last, const Instruction& next) {
  const bool waits = last != nullptr && overlap(next.address, last->writes);
  const int stall = waits && !last->is_load() ? 1 : 0;
  if (next.is_burst) return 1 + next.words + stall;
  if (next.kind == Kind::store && next.address.size() == 1) return 1 + stall;
  const bool is_chained = last != nullptr && last->is_load() && !last->is_burst && !waits &&
                          !overlap(next.address, last->written_back) && !overlap(next.writes, {"pc"});
  return (is_chained ? 1 : 2) + stall;
}

int m4_instruction(const Instruction* last, const Instruction& next) {
  if (next.kind == Kind::if_then) return last != nullptr && last->size == 2 ? 0 : 1;
  if (next.is_load() || next.is_store()) return m4_transfer(last, next);
  if (next.kind == Kind::table_branch) return 3;
  if (next.kind == Kind::divide) return 7;
  if (next.name[0] != 'v') return 1;
  const bool stalls =
      last != nullptr && last->is("v(add|sub|n?mul|n?ml|fn?m|div|sqrt|cvt)") && overlap(last->writes, next.reads);
  const bool moves_two = next.name == "vmov" && next.writes.size() + next.reads.size() > 2;
  return (next.is("vdiv|vsqrt") ? 14 : next.is("vn?ml[as]|vfn?m[as]") ? 3 : moves_two ? 2 : 1) + (stalls ? 1 : 0);
}

int64_t m4_cycles(const Run& before, const Run& run) {
  int64_t cycles = jumped(before, run) ? m4_refill(before.back(), run[0]) : 0;
  const Instruction* last = jumped(before, run) ? nullptr : &before.back();
  for (const Instruction& next : run) {
    cycles += m4_instruction(last, next);
    last = &next;
  }
  return cycles;
}

enum class Pipe : uint8_t { none, memory, integer, multiply };

/// In cycles: until the next instruction issues, until the pipe is free, and until the result is ready.
struct Use {
  int issue;
  Pipe pipe;
  int busy, latency;
};

Use m55_vector_use(const Instruction& next) {
  const auto is_scalar = [](const std::string& name) { return name[0] != 'q'; };
  if (next.is("vld|vst")) {
    const bool gathers = !std::ranges::all_of(next.address, is_scalar);
    const int lanes = gathers ? 128 / std::stoi(next.suffix.substr(next.suffix.find_last_not_of("0123456789") + 1)) : 0;
    const int busy = std::max(2, lanes / 2);
    return {busy - 1, Pipe::memory, busy, busy - 1};
  }
  const bool to_scalar = !next.writes.empty() && is_scalar(next.writes[0]);
  if (next.name == "vmov" && (to_scalar || std::ranges::any_of(next.reads, is_scalar))) return {1, Pipe::integer, 1, 2};
  if (next.is("v.*(mul|ml[as]|fm[as])") || next.suffix.find(".f") != std::string::npos)
    return {1, Pipe::multiply, 2, to_scalar ? 3 : 2};
  return {1, Pipe::integer, 2, to_scalar || next.is("vq|vrsh|vshll|vshrn|vmov[ln]|vs[lr]i") ? 2 : 1};
}

bool multiplies(const Instruction& next) { return next.kind == Kind::multiply || next.kind == Kind::long_multiply; }

Use m55_use(const Instruction& next) {
  if (next.is_vector) return m55_vector_use(next);
  if (const int beats = (next.words + 1) / 2; next.is_load() || next.is_store())
    return {beats, Pipe::memory, beats, beats + 1};
  if (next.kind == Kind::divide || next.is("vdiv|vsqrt")) return {next.kind == Kind::divide ? 7 : 16, Pipe::none, 0, 0};
  if (next.kind == Kind::loop_end) return {0, Pipe::none, 0, 0};
  return {1, Pipe::none, 0, multiplies(next) || next.name[0] == 'v' ? 2 : 1};
}

int64_t m55_cycles(const Run& before, const Run& run) {
  int64_t now = 0;
  std::map<Pipe, int64_t> free;
  std::map<std::string, int64_t> ready;
  const auto issue = [&](const Instruction& next) {
    const Use use = m55_use(next);
    now = std::max(now, free[use.pipe]);
    for (const std::string& name : next.reads) {
      // A value to store, or to add to a product, is needed a cycle later than other operands.
      const bool is_stored = !overlap({name}, next.address) && next.writes.empty() && use.pipe == Pipe::memory;
      now = std::max(now, ready[name] - (is_stored || (multiplies(next) && overlap({name}, next.writes)) ? 1 : 0));
    }
    free[use.pipe] = now + use.busy;
    for (const std::string& name : next.writes) ready[name] = now + use.latency;
    now += use.issue;
  };
  std::ranges::for_each(before, issue);
  const int64_t start = now;
  if (jumped(before, run) && before.back().kind != Kind::loop_end) now += before.back().kind == Kind::branch ? 1 : 2;
  std::ranges::for_each(run, issue);
  return now - start;
}

}  // namespace

const Model m4_model{m4_cycles, 1}, m55_model{m55_cycles, 0};

}  // namespace meter
