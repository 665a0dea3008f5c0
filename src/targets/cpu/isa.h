#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/instruction.h"
#include "lower/lower.h"

/// What the schedules of vector CPUs need to know of an instruction set.
namespace convmill::cpu {

/// An instruction that adds products to 32-bit sums: each lane has an output channel, and all share the pixel.
struct Dot {
  DType data, weights;
  /// How many products a lane adds, from weights that lie side by side.
  int64_t depth = 1;
  /// How many such vectors of weights it goes through, with the pixel's next values.
  int64_t steps = 1;
  /// For how many pixels at once: 1 or 2. The sums of a pair lie in `Isa::pair_memory`, channel by channel.
  int64_t pixels = 1;
  /// The cycles for one step in one register, as a multiple of those for a float's multiply-add.
  double cost = 1;
  /// The registers that it needs beside the sums and the weights.
  int64_t working = 1;
  /// Whether no weight may be -128.
  bool is_symmetric = false;

  /// How many of a pixel's values it takes.
  int64_t span() const { return depth * steps; }
};

/// A dot that goes down the columns of an image, for depthwise layers of bytes: each lane has a channel of its own.
struct ColumnDot {
  Dot dot;
  /// The best tile.
  int64_t lanes, pixels;
};

/// The figures of a typical core, for the cost model.
struct Core {
  /// What we count on keeping in each level of cache.
  int64_t l1_bytes, l2_bytes;
  /// The cycles that a register of weights takes to come from L2.
  double fetch_cycles;
  /// How much longer a tile takes than on a core that issues two multiply-adds a cycle.
  double slowness = 1;
  /// The most pixels in a tile. Each takes a general register for its address.
  int64_t most_pixels;
  /// What a tile leaves free if its layer does more than limit the results. C compilers keep the constants for that in
  /// registers, and would sooner spill the sums.
  int64_t spare_registers = 0;
};

/// One operation on `count` lanes. `meanings.cpp` has the meaning of each kind, and the names of its operands.
struct VectorOp {
  enum class Kind : uint8_t {
    dot,                  ///< sum += pixel . weights, for `times` pixels
    dot_down,             ///< sum += rows . weights: each lane has a channel of its own, in `times` rows.
    interleave,           ///< to[lane, pixel] = from[pixel, lane], for `times` pixels, into the memory of pairs
    deinterleave,         ///< The reverse.
    fma,                  ///< sum += a * b
    multiply_add,         ///< to = a * b + c
    multiply_add_scalar,  ///< The same, where b is one number for all lanes.
    multiply_add_short,   ///< sum += a * weights, where both fit int16
    look_up,            ///< to = table[index], in a table of 256 or, if `times` is over 1, of up to so many times that
    gather,             ///< The same, to a register.
    broadcast,          ///< to = value
    load,               ///< to = from, widened to 32 bits
    load_as_floats,     ///< The same, from integers to floats.
    load_repeated,      ///< The same as `load`, but elements `stride` apart each go to `times` neighbouring lanes.
    store,              ///< to = from, cut down to `dtype`
    store_saturated,    ///< The same, but limited to the type's range.
    store_in_range,     ///< The same, for values that lie in that range already.
    store_short,        ///< The same as `store_saturated`, after wrapping to int16.
    store_offset,       ///< The same, but `zero` is added in between.
    store_shifted,      ///< The same as `store_saturated`, of ((from + offset) >> bits) + zero.
    multiply_high_by,   ///< to = multiply_high(a, by), with `by` in memory
    add_sign,           ///< to = a + (a >> 31)
    shift_rounding_up,  ///< to = a / 2^-left, with `left` in memory
    round_through,      ///< to = a, rounded to a 16-bit float
    apply,              ///< to = op(a) or op(a, b)
    apply_scalar,       ///< The same, where b is one number for all lanes.
    limit,              ///< to = op(bound, a), for min or max with one float, which is most often a constant
    logistic,           ///< to = 1 / (1 + e^-a)
    select_by_sign,     ///< to = a < 0 ? below : others
    count_steps,        ///< to = op(a / scale) as an integer, for `round` or `rint`
    to_floats,          ///< to = a
    transpose,          ///< to[row, column] = from[column, row], for `times` rows of `count` floats in memory
    reduce_run,         ///< sum = op(sum, from[0], from[1], ...), for `count` floats in memory
    reduce_lanes,       ///< The same, for the integers in a register.
    prefetch,           ///< Fetches the line `bytes` after `start`, even past the end of its buffer.
  };
  Kind kind;
  int64_t count;
  /// Of the elements in memory, or else of the lanes.
  DType dtype = DType::float32;
  ir::Op op = ir::Op::add;
  Dot dot{};
  int64_t times = 1, stride = 1;
};

/// The parts of an ir::Instruction that an instruction set supplies.
struct Text {
  std::string code;
  std::vector<std::string> helpers;
  std::string mnemonic;
};

struct Isa {
  std::string name;
  /// The number of 32-bit lanes in a register, and of registers.
  int64_t lanes, registers;
  /// The most lanes that an operation takes. Where registers are short it spans several, so that the bytes which it
  /// loads or stores fill one.
  int64_t widest = lanes;
  /// Where the values of that many lanes lie.
  ir::Memory memory;
  std::optional<ir::Memory> pair_memory;
  /// There is one for float32 and one for int16. Of two that cost the same, the first is taken.
  std::vector<Dot> dots;
  std::optional<ColumnDot> dot_down;
  /// A 16-bit float that it can load and store.
  std::optional<DType> narrow_float;
  ShortScaling scaling = ShortScaling::none;
  Core core;
  /// Operations that only this instruction set has. They are tried before the usual ones, with every `count`.
  std::vector<VectorOp> own_operations;
  /// Each comes for every number of lanes, so that a tail is a loop like any other. Larger patterns come first.
  std::vector<ir::Instruction> instructions;

  /// The most lanes with which so many values fit in the registers at once.
  int64_t lanes_for(int64_t values) const;
  /// The last of the dots that takes this type, which is the one that asks least of a layer.
  const Dot& dot_of(DType data) const;
  const ir::Instruction& prefetch(DType dtype) const;
};

/// An operation's text, or nothing if the instruction set lacks it.
using Speller = std::function<std::optional<Text>(const Isa&, const VectorOp&)>;

/// Fills in the instructions: every operation that has a text, with its meaning.
Isa with_instructions(Isa isa, const Speller& spell);

/// The most floats in a `reduce_run`, and the most rows and columns in a `transpose`.
constexpr int64_t longest_run = 64, transpose_side = 8;

}  // namespace convmill::cpu
