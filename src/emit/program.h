#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "emit/launch.h"
#include "graph/chain.h"
#include "graph/sliding.h"
#include "ir/stmt.h"

namespace convmill {

struct Program;

/// How the constants reach the code.
enum class WeightForm : uint8_t {
  arrays,   ///< Typed arrays, as all weights under 1 MB are.
  strings,  ///< Little-endian string literals, which are plain C and compile twenty times as fast.
  binary,   ///< A file that the assembler includes, and that the compiler never sees.
  table,    ///< Whoever loads the code points `NAME_weights` at a list of their addresses, however small they are.
};

/// Statements that set a thread's floating-point mode in one of two ways, and that restore the one it had before.
struct FloatMode {
  std::string flush_subnormals, keep_subnormals, restore;
};

/// What a target adds to plain C. In all of it, `@` stands for the prefix of the model's symbols.
struct Dialect {
  /// Text before and after the kernels.
  std::string prologue, epilogue;
  /// Statements with which each inference starts.
  std::string entry;
  std::string kernel_attributes, constant_attributes;
  std::vector<std::string> cflags;
  bool is_cuda = false;
  /// Text before and after the constants, which have a file of their own.
  std::string constants_prologue, constants_epilogue;
  /// An expression that is true if the processor has the target's instructions. If there is one, the run function does
  /// nothing but test it and call the layers, and has `baseline_attributes`, which keep it from using them itself.
  std::string cpu_condition, baseline_attributes;
  /// For a processor that is slow on subnormal numbers. It needs a `cpu_condition`.
  std::optional<FloatMode> float_mode;
  std::vector<std::string> ldflags;
  /// Whether the processor has Arm's DSP extension.
  bool has_arm_dsp = false;
  /// A further file to write: the end of its name, and what makes its text.
  std::optional<std::pair<std::string, std::string (*)(const Program&)>> companion;
  WeightForm large_weights = WeightForm::strings;
};

/// Where a tensor lies while the model runs.
struct InPort {
  size_t index;
};
struct InArena {
  int64_t offset;
  /// Set for a tensor that moves on from there with the steps of a loop, which the int32 at `step_offset` counts.
  std::optional<graph::Sliding> sliding;
  int64_t step_offset = 0;
};
struct InState {
  int64_t offset;
};
struct InWeights {};
using Location = std::variant<InWeights, InPort, InArena, InState>;

/// An input or output of the generated function.
struct ProgramPort {
  std::string name;
  graph::TensorType type;
  /// Set if the port lies in the arena.
  std::optional<int64_t> offset;
  /// Whether `NAME_run_batch` takes one of these for each sample. If any port does, every output does.
  bool is_batched = false;
};

/// How a layer fares on an accelerator or a microcontroller.
struct Remarks {
  /// Why the host core does the layer, or part of it.
  std::optional<std::string> on_host;
  /// On a microcontroller: why the layer, or part of it, goes one element at a time.
  std::optional<std::string> scalar;
  /// Whether it is allowed to differ from the reference, and a warning if it is likely to differ by much.
  bool is_approximate = false;
  std::optional<std::string> warning;
};

/// One layer, ready to be emitted.
struct Step {
  /// The model's name for it, and its operators, such as "conv2d+add+clamp".
  std::string name, operators;
  graph::TensorType result;
  int64_t macs = 0;
  /// The strategy that scheduled it, and each that declined it before that, with its reason.
  std::string strategy;
  std::vector<std::pair<std::string, std::string>> declined;
  /// Why a convolution has plain loops, if it has.
  std::optional<std::string> fallback;
  Remarks remarks;
  /// If set, a result other than 0 makes the run fail.
  std::optional<graph::Check> check;

  ir::Kernel kernel;
  /// The value that each parameter stands for, bar the constants: in the graph or, in a chain, in that of one band.
  std::map<std::string, graph::ValueId> values;
  /// On a GPU: the kernel, as its threads run it.
  std::vector<Launch> launches;
  /// Set for a layer in a chain, whose kernel makes one band.
  std::optional<graph::Pace> pace;
  /// Set if its bands are not in one piece, as in planes or in a view: where its whole result lies.
  std::optional<Location> scattered;
  /// Set if its result is a view: how many elements apart the pixels lie.
  std::optional<int64_t> pitch;
  /// For each of the kernel's parameters, unless it is in a chain.
  std::vector<Location> arguments;
  int64_t scratch_offset = 0;
  /// It may be skipped unless the bool at each of these places has this value.
  std::vector<std::pair<Location, bool>> guards;
  /// How often one call of the model runs it. `macs` counts all those times.
  int64_t runs = 1;

  int64_t weight_bytes() const;
  /// Where its whole result lies, unless it is in a chain and is not `scattered`.
  const Location& result_place() const;
};

/// The loop that runs a chain of steps, calling each one's kernel as an instruction of the same name.
struct Turns {
  size_t first, count;
  ir::Kernel loop;
  std::vector<Location> arguments;
};

/// A compiled model, before it becomes text.
struct Program {
  std::string name, target;
  Dialect dialect;
  /// The inputs, then the outputs.
  std::vector<ProgramPort> ports;
  size_t input_count = 0;
  std::vector<Step> steps;
  std::vector<Turns> chains;
  std::vector<graph::LayerLoop> loops;
  /// For each output whose first extent depends on the data, the output that counts its valid rows.
  std::map<size_t, size_t> row_counts;
  /// What lies at each offset of the state after a reset.
  std::map<int64_t, Array> initial_state;
  int64_t state_bytes = 0;
  int64_t arena_bytes = 0, arena_align = 16;
  /// Among how many threads the loops that are bound to `cpu_threads` are shared.
  int threads = 1;
  /// An upper bound, on the targets that give one.
  std::optional<int64_t> stack_bytes;
  /// On a GPU, if the last output is a convolution's: the kernel that shows it to a function of the user's.
  std::optional<Launch> epilogue;
  /// Whether that takes the place of the last launch. If not it follows, and reads the output again.
  bool fuses_epilogue = false;

  /// "input0", "output1" and so on.
  std::string port_name(size_t index) const;
  /// The same as a parameter of the run function, such as "const float *input0".
  std::string port_declaration(size_t index) const;
  bool runs_batches() const { return ports.back().is_batched; }
  /// What the run function takes after the ports: "arena" or "arena, state", with this before each.
  std::string memories(std::string_view each = "") const;
  int64_t weight_bytes() const;
  /// The step of each result, or band of one, in the order in which the hooks can see them in one piece.
  std::vector<size_t> results_in_order() const;
};

/// The mnemonics of the instructions that a kernel calls, each once.
std::vector<std::string> mnemonics(const ir::Kernel& kernel);

}  // namespace convmill
