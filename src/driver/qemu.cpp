#include "driver/qemu.h"

#include "driver/harness.h"
#include "emit/package.h"
#include "support/error.h"

namespace convmill {
namespace {

/// "in.bin" starts with a letter: r to run, t to trace or m to measure. That writes the stack used by a whole run, and
/// then the layer to which each further region belongs.
constexpr std::string_view board_main = R"(
#include "meter.h"

static void lap(int index) {
  METER_STOP();
  put(&index, sizeof index);
  METER_START();
}

int main(void) {
  in = fopen("in.bin", "rb");
  out = fopen("out.bin", "wb");
  if (!in || !out) { perror("in.bin or out.bin"); return 1; }
  const int mode = fgetc(in);
  void (*volatile whole)(void) = run;
  arena = junk(@ARENA_SIZE);
  start();
  if (mode == 'm') {
    METER_START();
    whole();
    METER_STOP();
    put(&meter_stack_bytes, sizeof meter_stack_bytes);
    hook = lap;
    METER_START();
    whole();
    METER_STOP();
  } else {
    hook = mode == 't' ? trace : NULL;
    whole();
    finish();
  }
  return close_output();
}
)";

void require_room(const Program& program, const Board& board) {
  int64_t ram = program.arena_bytes + program.state_bytes;
  for (const ProgramPort& port : program.ports) ram += port.offset ? 0 : port.type.bytes();
  if (std::max(ram, program.weight_bytes()) > Board::memory_bytes)
    throw ModelError{program.name,  "it needs {} bytes of RAM and {} of flash, and QEMU's {} has room for {} of each",
                     ram,           program.weight_bytes(),
                     board.machine, Board::memory_bytes}
        .hint("`convmill compile` has no such limit");
}

}  // namespace

QemuBuild::QemuBuild(const Program& program, Board board) : Build{program}, board_{std::move(board)} {
  require_room(program_, board_);
  Package package = make_package(program_);
  package.wrap("convmill-harness.c", harness_source(program_, board_main));
  write_files(folder_.path(), package.files);
  board_.link(folder_.path(), package.arguments());
}

std::string QemuBuild::description() const {
  return fmt::format("{} code on QEMU's {}", program_.target, board_.machine);
}

std::string QemuBuild::execute(const std::string& inputs, bool with_layers) const {
  write_files(folder_.path(), {{"in.bin", (with_layers ? "t" : "r") + inputs}});
  board_.run(folder_.path());
  return read_file(folder_.path() / "out.bin");
}

Metering QemuBuild::measure(const std::vector<Array>& inputs) const {
  write_files(folder_.path(), {{"in.bin", "m" + joined(inputs)}});
  const std::vector<meter::Cost> regions = board_.measure(folder_.path());
  const std::string written = unless_failed(read_file(folder_.path() / "out.bin"));
  // The last region is only the return.
  const Array words{DType::int32, {std::ssize(regions) - 1}, written};
  Metering result{regions[0], std::vector<meter::Cost>(program_.steps.size()), words.integer(0)};
  for (int64_t k = 1; k < words.size(); ++k) result.layers.at(words.integer(k)) += regions[k];
  return result;
}

}  // namespace convmill
