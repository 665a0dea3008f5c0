#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace convmill {

/// The tools with which a program for another kind of processor is built and run on this one.
struct CrossTools {
  /// Commands. The compiler's further arguments are those of a C compiler, and the launcher's a program and its own.
  std::vector<std::string> compiler, launcher;
  /// What the code then runs on, such as "QEMU's cortex-a76", and the Debian packages that have the tools.
  std::string machine, packages;
  /// If the launcher is an emulator, whose times mean nothing: llvm-mca's name for the core whose cycles are modelled.
  std::optional<std::string> modelled_core;
};

/// The code is an ordinary program.
struct OnHost {
  /// Whether this machine's processor has the target's instructions.
  bool is_supported = true;
  /// If it has not, these run the code. Without them, each instruction is replaced by its meaning.
  std::optional<CrossTools> cross;
};

/// The code is firmware, for one of QEMU's machines.
struct OnBoard {
  enum class Pipeline : uint8_t { unmodelled, m4, m55 };

  std::string machine;
  /// What the target's own flags leave open: the float ABI.
  std::vector<std::string> flags;
  uint32_t boot, rom, ram;
  Pipeline pipeline = Pipeline::unmodelled;
};

/// The code is CUDA. It runs on a GPU if one fits, and otherwise on the emulator.
struct OnGpu {
  /// Such as "90a".
  std::string architecture;
};

/// C source with which an accelerator's code runs on any processor.
struct Simulator {
  std::string name;
  /// Texts by file name. "simulator.h" comes before the generated code, and offers `void simulator_end_layer(void)`,
  /// which appends the layer's AcceleratorCounts to "counts.bin". A refusal ends the program with a message.
  std::map<std::string, std::string> files;
};

/// What a simulator counts. `array_slots` is the number of products for which the array had room while in use.
struct AcceleratorCounts {
  int64_t commands, runs, input_bytes, weight_bytes, bytes_in, bytes_out, array_slots;
};

/// How a target's code is built and run.
using Runner = std::variant<OnHost, OnBoard, OnGpu, Simulator>;

}  // namespace convmill
