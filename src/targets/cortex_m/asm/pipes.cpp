#include "targets/cortex_m/asm/pipes.h"

#include <fmt/format.h>

#include <algorithm>

namespace convmill::cortex_m {

void Pipes::compute(std::string mnemonic, std::vector<std::string> operands) {
  const bool multiplies = mnemonic.find("mul") != std::string::npos || mnemonic.find("mla") != std::string::npos;
  const int latency = multiplies || mnemonic.starts_with("vq") ? 2 : 1;
  const std::string text = fmt::format("{} {}", mnemonic, fmt::join(operands, ", "));
  steps_.push_back({multiplies ? Pipe::multiply : Pipe::integer, 2, latency, operands, {operands[0]}, [this, text] {
                      assembly_.line("{}", text);
                    }});
}

void Pipes::narrow(bool to_top, const std::string& target, const std::string& source, int bits) {
  compute("vqshrn", {target, source});
  // The GNU assembler, 2.40 at least, gives these the encoding of their rounding forms.
  const uint32_t word =
      0xee900f40U | (16 - bits) << 16 | (target[1] - '0') << 13 | (to_top ? 1 << 12 : 0) | (source[1] - '0') << 1;
  steps_.back().emit = [=, this] {
    assembly_.line(".inst.w {:#x} /* vqshrn{}.s32 {}, {}, #{} */", word, to_top ? 't' : 'b', target, source, bits);
  };
}

void Pipes::load(const std::string& mnemonic, const std::string& vector, const Address& address) {
  // Naming the pointer as a result keeps its transfers in order.
  steps_.push_back({Pipe::memory, 2, 1, {address.pointer}, {vector, address.pointer}, [=, this] {
                      assembly_.transfer(mnemonic, vector, address);
                    }});
}

void Pipes::store(const std::string& mnemonic, std::vector<std::string> values, const Address& address) {
  const std::string data = fmt::format("{}", fmt::join(values, ", "));
  values.push_back(address.pointer);
  steps_.push_back({Pipe::memory, mnemonic[0] == 'v' ? 2 : 1, 1, values, {address.pointer}, [=, this] {
                      const bool is_predicated = mnemonic.find("t.") != std::string::npos;
                      if (is_predicated) assembly_.move(address);
                      if (is_predicated) assembly_.line("vpst");
                      assembly_.transfer(mnemonic, data, address);
                    }});
}

void Pipes::shuffle(const std::string& mnemonic, std::vector<std::string> vectors, const Address& address) {
  const std::string list = fmt::format("{{{}}}", fmt::join(vectors, ", "));
  const int64_t count = std::ssize(vectors);
  vectors.push_back(address.pointer);
  for (int64_t part = 0; part < count; ++part) {
    const std::vector<std::string> writes = mnemonic[1] == 'l' ? vectors : std::vector{address.pointer};
    steps_.push_back({Pipe::memory, 2, 1, vectors, writes, [=, this] {
                        const bool is_last = part == count - 1;
                        assembly_.move(address);
                        assembly_.line("{}{}{} {}, [{}]{}", mnemonic.substr(0, 4), part, mnemonic.substr(4), list,
                                       address.pointer, is_last ? "!" : "");
                        if (is_last) assembly_.assume({address.pointer, address.offset + 16 * count});
                      }});
  }
}

void Pipes::flush() {
  struct Node {
    /// The steps that must wait for this one, and for how many cycles.
    std::vector<std::pair<size_t, int>> followers;
    int waits_for = 0;
    int64_t ready = 0, height = 0;
  };
  std::vector<Node> nodes(steps_.size());
  std::map<std::string, size_t> writers;
  std::map<std::string, std::vector<size_t>> readers;
  for (size_t k = 0; k < steps_.size(); ++k) {
    const auto follow = [&](size_t earlier, int cycles) {
      nodes[earlier].followers.emplace_back(k, cycles);
      ++nodes[k].waits_for;
    };
    for (const std::string& name : steps_[k].reads)
      if (writers.contains(name)) follow(writers[name], steps_[writers[name]].latency);
    for (const std::string& name : steps_[k].writes) {
      if (writers.contains(name)) follow(writers[name], 1);
      for (const size_t reader : std::exchange(readers[name], {})) follow(reader, 1);
      writers[name] = k;
    }
    for (const std::string& name : steps_[k].reads) readers[name].push_back(k);
  }
  std::vector<size_t> candidates;
  for (size_t k = nodes.size(); k-- > 0;) {
    for (const auto& [follower, cycles] : nodes[k].followers)
      nodes[k].height = std::max(nodes[k].height, nodes[follower].height + cycles);
    if (nodes[k].waits_for == 0) candidates.push_back(k);
  }

  // Whatever can start soonest goes next; among equals, that with the longest chain after it.
  std::map<Pipe, int64_t> free;
  for (int64_t now = 0; !candidates.empty(); ++now) {
    const auto start = [&](size_t k) { return std::max({now, nodes[k].ready, free[steps_[k].pipe]}); };
    const size_t next =
        std::ranges::min(candidates, {}, [&](size_t k) { return std::tuple{start(k), -nodes[k].height, k}; });
    std::erase(candidates, next);
    now = start(next);
    free[steps_[next].pipe] = now + steps_[next].busy;
    steps_[next].emit();
    for (const auto& [follower, cycles] : nodes[next].followers) {
      nodes[follower].ready = std::max(nodes[follower].ready, now + cycles);
      if (--nodes[follower].waits_for == 0) candidates.push_back(follower);
    }
  }
  steps_.clear();
}

}  // namespace convmill::cortex_m
