#include <fmt/core.h>

#include "cuda/emulator.h"
#include "driver/nvcc.h"

/// Builds a CUDA program whose `main` takes no arguments, and runs it on the emulator.
int main(int argc, char** argv) try {
  if (argc != 3) {
    fmt::print(stderr, "usage: emulate FILE.cu 75|80|90a|100a\n");
    return 2;
  }
  const convmill::TemporaryFolder folder;
  const convmill::EmulatedLibrary program{folder.path(), argv[2], {std::filesystem::absolute(argv[1])}};
  const cudasim::Device device{{.architecture = std::stoi(argv[2])}};
  return program.function<int()>("main")();
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
