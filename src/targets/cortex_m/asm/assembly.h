#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/instruction.h"

namespace convmill::cortex_m {

/// Armv6-M; Armv7-M with the DSP extension; and Armv8.1-M with both that and Helium.
enum class Isa : uint8_t { thumb, dsp, helium };

/// An instruction that was generated from parameters.
using MicroKernel = std::shared_ptr<const ir::Instruction>;

/// A place in memory: `offset` bytes from where the register `pointer` pointed at the start, in a loop's first pass.
struct Address {
  std::string pointer;
  int64_t offset;
};

/// The text of a micro-kernel, under construction. It keeps track of where each pointer stands, so that any address can
/// be asked for: one that is out of an instruction's reach costs an addition.
class Assembly {
 public:
  /// The bytes by which each pointer's addresses move in one pass of a loop.
  using Steps = std::map<std::string, int64_t>;

  /// `spare` is a register that is free whenever a loop starts or ends. The stack has room for `slots` words.
  Assembly(Isa isa, std::string spare, int slots = 0) : isa_{isa}, spare_{std::move(spare)}, slots_{slots} {}

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    lines_.push_back(fmt::format(text, std::forward<Args>(args)...));
  }
  static std::string slot(int index) { return fmt::format("[sp, #{}]", 4 * index); }

  void set(const std::string& target, int64_t value);
  void add(const std::string& target, int64_t value);
  /// A load or store of the registers in `data`.
  void transfer(const std::string& mnemonic, const std::string& data, const Address& address);
  /// Makes the pointer point there.
  void move(const Address& address);
  /// Records that the pointer points there, since it has just been set.
  void assume(const Address& address) { positions_[address.pointer] = address.offset; }
  /// From now on, each transfer leaves this pointer at its address. That suits the short reach of vector transfers.
  void trail(const std::string& pointer) { trailing_.insert(pointer); }

  /// A loop, unless it runs once or never. The counter is a register or a slot; lr makes it Helium's own kind of loop.
  /// The body may be called more than once, and must then do the same.
  void repeat(int64_t times, const std::string& counter, const Steps& steps, const std::function<void()>& body);
  /// The same for a counter that already holds a positive count. The pointers are lost afterwards.
  void repeat_counted(const std::string& counter, const Steps& steps, const std::function<void()>& body);
  /// The same for a loop that ends when `pointer` equals the word in the slot `end`.
  void repeat_until(int64_t times, const std::string& pointer, const std::string& end, const Steps& steps,
                    const std::function<void()>& body);
  /// Calls `body(first, count)` for all of `count` items, in a loop if there are over `most`. `steps` are for one item.
  void unroll(int64_t count, int64_t most, const std::string& counter, Steps steps,
              const std::function<void(int64_t, int64_t)>& body);

  /// Gives the instruction this text, as a function that takes the operands in r0 to r3. A `count` follows them, so
  /// that instructions which differ only in that share one function.
  MicroKernel finish(ir::Instruction instruction, std::optional<int64_t> count = {}) const;

 private:
  void loop(int64_t times, const Steps& steps, const std::function<void()>& body,
            const std::function<void(int)>& close);
  void count_down(const std::string& counter, int label);
  void branch_unless_equal(int label);

  Isa isa_;
  std::string spare_;
  int slots_, labels_ = 0;
  std::vector<std::string> lines_;
  Steps positions_;
  /// Where the innermost loop must leave each pointer.
  Steps goals_;
  std::set<std::string> trailing_;
};

/// The number of items in a loop's pass that makes the fewest passes, if one pass and the items left over may be
/// `most`.
int64_t items_per_pass(int64_t count, int64_t most);

/// The registers r`first` to r`last`, where r13 stands for lr.
std::vector<std::string> registers(int first, int last);
/// The instructions that load an element into a whole register, and that store one.
std::string load_of(DType dtype);
std::string store_of(DType dtype);
/// A word full of copies of a value.
int64_t replicated(DType dtype, int64_t value);

}  // namespace convmill::cortex_m
