#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/instruction.h"
#include "ir/walk.h"
#include "schedule/names.h"
#include "schedule/site_nest.h"
#include "support/error.h"

namespace convmill::ir {

/// A primitive's refusal, with the reason. A strategy that meets one declines the layer.
using ScheduleError = ErrorOf<struct ScheduleFault>;

/// Every loop with this variable or, if `outer` is given, those inside a loop with that one. There can be several,
/// since `reorder` and `partition` copy loops.
struct Site {
  Site(Var loop, std::optional<Var> outer = {}) : loop{std::move(loop)}, outer{std::move(outer)} {}
  Var loop;
  std::optional<Var> outer;
};

/// What `split` does if the factor does not divide the extent.
enum class Tail : uint8_t {
  refuse,
  shorten,  ///< The inner loop is shorter the last time. `partition` gives that time code of its own.
  pad,      ///< For sums of products: the extra steps add zero.
  overrun,  ///< The extra iterations read zeros, add nothing to a sum that lies outside the loop, and store nothing.
};

/// A new buffer for a copy of some values.
struct Staging {
  std::string name;
  Memory memory = arena_memory;
  /// A narrower integer type, which must hold every value.
  std::optional<DType> dtype;
  /// For `stage`: the axes on which to leave out the elements that a stride or a dilation steps over.
  std::vector<size_t> sparse_axes;
  /// For `stage`: if given, each axis is filled up with padding to a multiple of this.
  Shape multiples;
};

/// A buffer that a primitive has made, and the loops that copy it: one for each axis, the outermost first.
struct Staged {
  std::string buffer;
  std::vector<Var> loops;
};

/// How the names start of the constants that `tabulate` and `encode` make.
constexpr std::string_view tabulated_prefix = "results", encoded_prefix = "encoded";

/// The loops that `preload` makes: one that runs once, around one over the elements of the row.
struct PreloadLoops {
  Var once, element;
};

/// Makes an instruction to fit the loops.
using Generator = std::function<std::shared_ptr<const Instruction>(const SiteNest&)>;
/// Makes the elements of an instruction's operand `table` from the constants that the loops read.
using Encoder = std::function<std::vector<int64_t>(const SiteNest&)>;
struct Encoding {
  std::shared_ptr<const Instruction> instruction;
  Encoder table;
};

/// When a look-up is worth its table, and how to index that.
struct Tabulation {
  int64_t least_operations, most_bytes;
  /// Whether to read the start of each row from a constant, as vectors need, rather than multiply to find it.
  bool loads_starts = false;
};

/// For each axis of a new buffer, the loops that make it up, the slowest first.
using Axes = std::vector<std::vector<Var>>;

/// The digit `index / stride % extent` of the index on one axis. An extent of 0 stands for the axis's own.
struct AxisPart {
  size_t axis;
  int64_t stride, extent;
};

/// The loops that `widen` leaves for `tensorize`: from memory to a local run, the reverse, and from memory to memory.
struct WideLoops {
  Var read{"wide_read"}, write{"wide_write"}, copy{"wide_copy"};
};

/// How many terms a float sum may add one after another. Each addition can lose 6e-8 of the sum so far, and where the
/// terms are alike about a quarter of that builds up.
struct SumLimits {
  /// A sum of more terms than this is cut into blocks of `block`.
  int64_t longest, block;
};
/// A norm magnifies the error in its mean, and short blocks cost a plain sum nothing.
constexpr SumLimits plain_sums{.longest = 128, .block = 64};
/// A 3x3 filter on 512 channels keeps within 1e-4 as it is. Each block costs a pass over the tile of sums.
constexpr SumLimits dot_products{.longest = 4608, .block = 256};

/// Rewrites a kernel's loops without changing what it computes, bar the order of floating-point sums. Each primitive
/// throws ScheduleError, and changes nothing, if it cannot show that it is legal. An unknown loop or buffer is a bug
/// in the schedule, and throws InternalError.
class Schedule {
 public:
  explicit Schedule(Kernel kernel);
  const Kernel& kernel() const { return kernel_; }
  /// The parameter or allocation of this name. Where `partition` has made several, it is the largest.
  Buffer buffer(const std::string& name) const;

  /// `for i < n` becomes `for outer < n / factor: for inner < factor`. Either may keep the old name. An overrun
  /// reads zeros from `zeroed` even where the index does not use the loop, as it may not if that ran once.
  Schedule& split(const Site& site, const Var& outer, const Var& inner, int64_t factor, Tail tail = Tail::shorten,
                  std::string_view zeroed = {});
  /// `for i < n` becomes `for phase < count: for inner`, where i is `inner * count + phase`.
  Schedule& deal(const Site& site, const Var& phase, const Var& inner, int64_t count);
  /// `for outer < m: for inner < n` becomes `for fused < m * n`.
  Schedule& fuse(const Var& outer, const Var& inner, const Var& fused);
  Schedule& rename(const Site& site, const Var& renamed);
  /// In a nest around one store, lets a loop do the iterations of the one outside it too, wherever every access runs on
  /// from one to the next. The outer loop stays, with one iteration, and the buffers become flat.
  Schedule& coalesce(const Site& site);
  /// Gives each statement in a loop its own copy of the loop.
  Schedule& distribute(const Site& site);
  /// Takes a sum of integer products through a flat buffer in another order, and packs the weights to match, as `name`.
  /// The walk may meet an element again, or one that the sum does not need: its weight there is zero.
  Schedule& linearize(const Site& site, const Walk& walk, const std::string& name);
  /// For `sum = start; for part: for ...: sum += products; last`, sums each part from zero in 32 bits. The last
  /// statement adds up the start and the parts.
  Schedule& narrow_sum(const std::string& name);
  /// In a nest around one sum, whose outermost loop is `part`, sums each part on its own, into a new buffer in the
  /// arena. A second nest adds the parts in order. Its loops are returned, first the one over the parts.
  Staged split_sum(const Site& site, const Var& part, const std::string& name);
  /// Sums each long float sum in blocks, and those in blocks again, so that its error grows with the logarithm of its
  /// length. `sum = s; for r < n: sum += x[r]` becomes
  ///
  ///     sum_total = s
  ///     for sum_block0 < n / block:
  ///       sum = 0
  ///       for r < block: sum += x[sum_block0 * block + r]
  ///       sum_total += sum
  ///
  /// Every schedule of floats calls this, once it has put the loops in order and before they become instructions.
  Schedule& block_sums(const SumLimits& limits);
  /// Nests the loops in this order, outermost first. A loop that moves inwards past several statements is copied
  /// around each, and a buffer that it passes gains an axis: that is how one sum becomes a tile of sums.
  Schedule& reorder(const std::vector<Var>& order);
  /// In a nest of loops around one allocation, gives the last statement a nest of its own after the rest, whose
  /// outermost loop is `renamed`. The buffer gains an axis for each loop.
  Schedule& defer(const Site& site, const Var& renamed);

  /// Splits a loop into its interior, where no tail is short and no index is outside, and the borders around that.
  Schedule& partition(const Site& site);
  /// Gives the iterations after the last multiple of `unit` a loop of their own.
  Schedule& peel(const Site& site, int64_t unit);
  /// Splits a loop into runs of iterations that have the same extents inside, and meet padding in the same places.
  Schedule& specialize(const Site& site);
  /// Tests for padding once at the top of the loop's body, where the test does not depend on the loops inside.
  Schedule& guard(const Site& site);

  /// Moves an allocation to another memory.
  Schedule& place(const std::string& buffer, Memory memory);
  /// Gives an allocation new axes: the digits of its old ones, in any order. A top digit may have room to spare.
  Schedule& lay_out(const std::string& buffer, const std::vector<AxisPart>& parts);
  /// The same for any layout: it becomes `size` elements in one axis, in which no two of the old may share a place.
  Schedule& lay_out(const std::string& buffer, int64_t size,
                    const std::function<Expr(const std::vector<Expr>&)>& place);
  /// The same elements in the same order, under another shape.
  Schedule& reshape(const std::string& buffer, const Shape& shape);
  /// Keeps a constant of float32 as nibbles or bytes times a scale for each index on `scaled_axes`, or else as
  /// float16, if that changes no value.
  Schedule& compress(const std::string& buffer, const std::vector<size_t>& scaled_axes);
  /// In what is stored, replaces each long function of a number with at most 256 values, and perhaps of one loop's
  /// variable, by a look-up.
  Schedule& tabulate(const Tabulation& how);
  /// Copies to the arena, in each iteration, the one row that it reads of each constant whose name starts with
  /// `prefix`, even where that is an instruction's operand.
  PreloadLoops preload(std::string_view prefix, const Site& site);
  /// Copies, in each iteration, the window of `buffer` that the iteration uses. Padding, and constant arithmetic on
  /// each element, move into the copy. A window that the iteration writes is copied back, by the same loops.
  Staged stage(const std::string& buffer, const Site& site, const Staging& into);
  /// Lays out the values read from `buffer` in the order of these loops. For a constant that happens now, and
  /// otherwise at the start of the kernel. The last axis has room for at least `least_run` values.
  Schedule& pack(const std::string& buffer, const std::vector<Var>& order, const Staging& into, int64_t least_run = 1);
  /// Copies, in each iteration, the elements that the loops in `axes` read from `buffer`, to a tile with those axes.
  Staged gather(const std::string& buffer, const Site& site, const Axes& axes, const Staging& into);
  /// The same for elements that are stored, and copied out at the iteration's end.
  Staged scatter(const std::string& buffer, const Site& site, const Axes& axes, const Staging& into);
  /// Unrolls a short loop around one statement. Each access that covers a run of memory, aligned to its length, gets a
  /// loop of its own (WideLoops), with one condition for the whole run.
  Schedule& widen(const Site& site);

  /// Has the emitter write out every iteration.
  Schedule& unroll(const std::vector<Var>& loops);
  /// Shows that the iterations of these loops, the kernel's outermost, are all independent. So are those of any loop
  /// that is made of them later, however tangled its indices have become.
  Schedule& prove_parallel(const std::vector<Var>& loops);
  /// Marks a loop's iterations, which must be independent, as shared among the hardware's `workers`.
  Schedule& bind(const Site& site, const std::string& workers);
  /// Marks the copies staged at a loop as free to run `stages - 1` iterations ahead.
  Schedule& pipeline(const Site& site, int stages);
  /// Starts each iteration with an instruction that means nothing, such as a prefetch.
  Schedule& hint(const Site& site, const Call& call);

  /// Replaces a loop by a call of the first instruction that means the same.
  Schedule& tensorize(const Site& site, std::span<const Instruction> instructions);
  /// The same for an instruction that was generated from parameters, which its calls keep alive. `advice` gives, by
  /// name, the values of scalar operands that its meaning does not read, such as what to keep in a local memory.
  Schedule& tensorize(const Site& site, const std::shared_ptr<const Instruction>& instruction,
                      const std::map<std::string, Expr>& advice = {});
  /// The same for an instruction that is generated for each loop at the site. Where its meaning and the loop both have
  /// something that is known at compile time, such as a test for padding, they need only agree in every iteration.
  Schedule& tensorize(const Site& site, const Generator& generate);
  /// The same for an instruction whose operand `table` folds several constants together, such as weights, bias and
  /// scaling. What its meaning decodes from the table is checked against the loop's constants, element by element.
  Schedule& encode(const Site& site, const std::function<Encoding(const SiteNest&)>& generate);
  /// Replaces a nest that only copies by this call, whose views are dense, if it copies the same elements. That is for
  /// instructions such as a copy engine's, whose scalar operands `tensorize` cannot solve for.
  Schedule& replace(const Site& site, const Call& call);
  /// The same as `tensorize`, but where no single instruction fits, covers each expression with several, through
  /// registers.
  Schedule& vectorize(const Site& site, std::span<const Instruction> instructions);

 private:
  class Applying;

  /// Replaces each loop at the site by what `change` makes of it, given the scope around the loop.
  Schedule& rewrite(std::string_view primitive, const Site& site,
                    const std::function<Block(For, const Scope&)>& change);
  /// Lets later primitives name a copy with so many axes, and its loops.
  Staged add_copy(const std::string& name, size_t rank);
  /// After a primitive has replaced the loops at a site: their name is unknown if no loop has it any longer.
  Schedule& retire(const Site& site);
  void require_loops(std::string_view primitive, std::span<const Var> loops) const;
  void require_new_buffer(std::string_view primitive, const std::string& name) const;
  /// The parameter with these elements, which is added if there is none. Its name starts with `stem`.
  Buffer add_constant(const std::string& stem, const Array& elements);
  Schedule& drop_unused_constants();

  /// Notes that loops of these names are about to be made, from loops of those.
  void derive(const std::vector<Var>& made, const std::vector<Var>& sources);

  Kernel kernel_;
  Names names_;
  /// How many primitives are under way.
  int depth_ = 0;
  /// The names of the loops that `prove_parallel` vouches for.
  std::set<std::string> parallel_;
};

}  // namespace convmill::ir
