#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "cortex_m/clang.h"
#include "driver/cross.h"
#include "driver/host.h"
#include "emit/c_kernel.h"
#include "ir/interpret.h"
#include "ir/walk.h"
#include "support/lists.h"
#include "support/process.h"

namespace convmill {
namespace {

using namespace ir;

constexpr int rounds = 8;

/// Reads each trial's operands from "in.bin", so that each ends at a page that faults, and writes them back to
/// "out.bin".
constexpr std::string_view trials_main = R"(
int main(void) {
  enum { ROOM = 1 << 16, OPERANDS = 5 };
  FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
  static char memory[OPERANDS][2 * ROOM] __attribute__((aligned(ROOM)));
#ifdef __linux__
  for (int k = 0; k < OPERANDS; ++k)
    if (mprotect(memory[k] + ROOM, ROOM, PROT_NONE)) return 1;
#endif
  for (size_t round = 0; round < ROUNDS * sizeof trials / sizeof *trials; ++round) {
    const struct trial *trial = &trials[round / ROUNDS];
    void *p[OPERANDS];
    for (int k = 0; k < OPERANDS; ++k) {
      p[k] = memory[k] + ROOM - trial->bytes[k];
      if (fread(p[k], 1, trial->bytes[k], in) != trial->bytes[k]) return 1;
    }
    trial->run(p);
    for (int k = 0; k < OPERANDS; ++k) fwrite(p[k], 1, trial->bytes[k], out);
  }
  return fclose(out);
}
)";

/// An instruction with each operand in a parameter of its own, moved to and from registers by plain copies.
struct Trial {
  std::vector<Buffer> parameters;
  Block call;
  std::string source, entry;

  Trial(const Instruction& instruction, size_t index, Prelude& prelude) {
    std::string before, after, text = instruction.text;
    Call on_parameters{&instruction};
    entry = fmt::format("{{trial{}, {{", index);
    for (const Operand& operand : instruction.operands) {
      const BufferInfo& formal = *operand.buffer;
      std::vector<int64_t> strides = operand.strides;
      std::ranges::replace(strides, any_stride, strides.size() > 1 ? 40 : 1);
      int64_t reach = 1;
      for (size_t axis = 0; axis < strides.size(); ++axis) reach += strides[axis] * (formal.shape[axis] - 1);
      const Ref first{make_buffer(formal.name + "_p", formal.dtype, {reach}), {0}};
      before += fmt::format("{0} *{1}_p = ({0} *)p[{2}];\n", c_type(formal.dtype), formal.name, parameters.size());
      parameters.push_back(first.buffer);
      entry += fmt::format("{}, ", first.buffer->bytes());
      on_parameters.arguments.push_back(operand.is_scalar() ? Argument{load(first)} : View{first, strides});
      for (size_t axis = 0; axis < strides.size(); ++axis)
        replace(text, fmt::format("${}.{}", formal.name, axis), std::to_string(strides[axis]));
      if (!formal.memory.is_register()) {
        replace(text, "$" + formal.name, formal.name + (operand.is_scalar() ? "_p[0]" : "_p"));
        continue;
      }
      const bool has_rows = operand.strides[0] == any_stride;
      for (int64_t row = 0; row < (has_rows ? formal.shape[0] : 1); ++row) {
        const std::string name = fmt::format("{}{}", formal.name, row),
                          place = fmt::format("{}_p + {}", formal.name, row * strides[0]);
        const int64_t bytes = has_rows ? formal.bytes() / formal.shape[0] : first.buffer->bytes();
        replace(text, has_rows ? fmt::format("${}:{}", formal.name, row) : "$" + formal.name, name);
        before += fmt::format("{0} {1}; memset(&{1}, 0x55, sizeof {1}); memcpy(&{1}, {2}, {3});\n",
                              is_float(formal.dtype) ? formal.memory.float_register : formal.memory.integer_register,
                              name, place, bytes);
        // Lanes that lie between those of an operand may hold anything.
        const int64_t step = has_rows || formal.shape.back() > 1 ? bytes : 4, apart = has_rows ? 4 : 4 * strides[0];
        for (int64_t at = 0; at < bytes; at += std::max(step, apart))
          after += fmt::format("memcpy((char *)({}) + {}, (char *)&{} + {}, {});\n", place, at, name, at, step);
      }
    }
    call = {on_parameters};
    source = fmt::format("static void trial{}(void **p) {{\n{}{}\n{}}}\n", index, before, text, after);
    entry += "}},\n";
    for (const std::string& helper : instruction.helpers) prelude.add(helper);
  }

  static void replace(std::string& text, const std::string& old, const std::string& with) {
    for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
      text.replace(at, old.size(), with);
  }
};

/// Integers come from the whole range, and often from its ends. Floats are eighths, which FMA leaves exact.
Array random_operand(const Operand& operand, const Buffer& buffer, std::mt19937_64& random) {
  Array array{buffer->dtype, buffer->shape};
  const Interval range = operand.range.value_or(Interval::of(buffer->dtype));
  for (int64_t at = 0; at < array.size(); ++at) {
    const auto any = static_cast<int64_t>(random() % (range.high - range.low + 1)) + range.low;
    const std::array choices{range.low, range.high, std::clamp(any % 9, range.low, range.high), any, any, any};
    if (is_float(array.dtype()))
      array.set_real(at, static_cast<int8_t>(random() | 1) / 8.0);
    else
      array.set_integer(at, choices.at(random() % choices.size()));
  }
  return array;
}

/// No finite code computes these exactly, not even the C library's.
bool is_transcendental(const Instruction& instruction) {
  const auto* step =
      instruction.meaning.empty() ? nullptr : perfect_nest(instruction.meaning[0]).back()->body[0].as<Store>();
  return step != nullptr && std::ranges::any_of(std::array{ir::Op::exp, ir::Op::tanh, ir::Op::erf}, [&](ir::Op op) {
           return any_node(step->value, [&](const Expr& node) { return as_op(node, op) != nullptr; });
         });
}

struct Subject {
  const char* target;
  /// If set, a target whose instructions are tested already.
  const char* beyond = nullptr;
  std::optional<Precision> precision;
  /// If set, a flag for the compiler, under which the multiplying instructions are tested.
  const char* flag = nullptr;
};

std::vector<Instruction> instructions_of(const Subject& subject, const Target& target) {
  std::vector<Instruction> chosen{target.instructions.begin(), target.instructions.end()};
  if (subject.flag != nullptr) std::erase_if(chosen, [](const Instruction& each) { return each.mnemonic.empty(); });
  // AMX's tiles are no C variables, so amx_test.cpp tries their instructions in whole kernels.
  std::erase_if(chosen, [](const Instruction& each) { return each.text.find("_tile_") != std::string::npos; });
  // A board reads files slowly. These cover whole registers and parts of them.
  const auto is_spared = [](const Instruction& each) {
    return !each.name.ends_with("_x8") && !each.name.ends_with("_x5");
  };
  if (target.runs<OnBoard>() != nullptr) std::erase_if(chosen, is_spared);
  if (subject.beyond == nullptr) return chosen;
  std::map<std::string, std::vector<std::string>> known;
  for (const Instruction& each : target_named(subject.beyond).instructions) known[each.text] = each.helpers;
  std::erase_if(chosen, [&](const Instruction& each) {
    return known.contains(each.text) && known.at(each.text) == each.helpers;
  });
  return chosen;
}

/// The text is always built for the real processor. Where an x86 is absent, it runs on portable intrinsics.
void run_trials(const Target& target, const std::string& compiler, const std::string& body,
                const std::filesystem::path& folder) {
  const std::string includes = fmt::format(
      "#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\n#ifdef __linux__\n#include "
      "<sys/mman.h>\n#endif\n#define ROUNDS {}\n",
      rounds);
  write_files(folder,
              {{"real.c", with_prefix(includes + target.dialect.prologue + body, "t")},
               {"portable.c",
                includes + "#include \"" CONVMILL_ROOT "/tests/targets/portable_intrinsics.inc\"\n#define __clang__\n" +
                    with_prefix(body, "t")}});
  if (target.runs<OnBoard>() != nullptr) {
    const Board board = Board::of(target.name);
    const auto flags =
        concatenated({target.dialect.cflags, {"-Wall", "-Wextra", "-Werror", "-Wno-unused-function", "-O1"}});
    if (compiler == "clang") build_with_clang(board, flags, "real.c", folder);
    board.link(folder, concatenated({flags, {compiler == "clang" ? "real.o" : "real.c"}}));
    board.run(folder);
    return;
  }
  const CrossTools* tools = cross_tools_of(target);
  std::vector<std::string> command{compiler};
  if (tools != nullptr && tools->modelled_core)
    command = compiler == "gcc" ? tools->compiler
                                : std::vector<std::string>{"clang", "--target=aarch64-linux-gnu", "-static"};
  const auto run = [&](const std::vector<std::string>& words) {
    const ProcessResult result = run_process(words, folder).value();
    ASSERT_EQ(result.status, 0) << result.output.substr(0, 4000);
  };
  run(concatenated(
      {command, target.dialect.cflags, {"-Wall", "-Werror", "-Wno-unused-function", "-O1", "-o", "trials", "real.c"}}));
  if (tools == nullptr && !target.is_native())
    run({compiler, "-w", "-Werror=implicit-function-declaration", "-o", "trials", "portable.c", "-lm"});
  run(concatenated({tools != nullptr ? tools->launcher : std::vector<std::string>{}, {"./trials"}}));
}

class Instructions : public testing::TestWithParam<std::tuple<Subject, const char*>> {};

TEST_P(Instructions, TextAgreesWithMeaning) {
  const auto [subject, compiler] = GetParam();
  // Small weights are what brings vdpbf16ps into the table.
  const Optimize aim = subject.precision ? Optimize::flash : Optimize::speed;
  Target target = target_with(subject.target, {.optimize = aim, .precision = subject.precision});
  if (subject.flag != nullptr) target.dialect.cflags.emplace_back(subject.flag);
  const std::vector<Instruction> instructions = instructions_of(subject, target);
  ASSERT_FALSE(instructions.empty());
  Prelude prelude;
  std::mt19937_64 random{target.name.size()};
  std::string functions, table, operands;
  std::vector<std::vector<Array>> meant;
  for (size_t index = 0; index < instructions.size(); ++index) {
    const Trial trial{instructions[index], index, prelude};
    functions += trial.source;
    table += trial.entry;
    for (int round = 0; round < rounds; ++round) {
      std::map<std::string, Array> arrays;
      meant.emplace_back();
      for (const Buffer& parameter : trial.parameters) {
        const Array array = random_operand(instructions[index].operands[meant.back().size()], parameter, random);
        operands += array.bytes();
        arrays.emplace(parameter->name, meant.back().emplace_back(array));
      }
      interpret(trial.call, arrays);
    }
  }

  const TemporaryFolder folder;
  write_file(folder.path() / "in.bin", operands);
  ASSERT_NO_FATAL_FAILURE(run_trials(
      target, compiler,
      fmt::format("{}{}static const struct trial {{ void (*run)(void **); size_t bytes[5]; }} trials[] = {{\n{}}};{}",
                  prelude.text(), functions, table, trials_main),
      folder.path()));
  const std::string results = read_file(folder.path() / "out.bin");
  std::string_view rest = results;
  for (size_t round = 0; round < meant.size(); ++round) {
    const Instruction& instruction = instructions[round / rounds];
    for (const Array& expected : meant[round]) {
      const Array got{expected.dtype(), expected.shape(), rest.substr(0, expected.bytes().size())};
      rest.remove_prefix(expected.bytes().size());
      if (got == expected) continue;
      // Processors differ in the bits of the NaNs that they make.
      const double share = is_transcendental(instruction) ? 1e-6 : 0;
      for (int64_t at = 0; at < expected.size(); ++at) {
        const double value = expected.real(at);
        ASSERT_THAT(got.real(at),
                    testing::NanSensitiveDoubleNear(value, std::isfinite(value) ? share * std::abs(value) : 0))
            << instruction.name << ", element " << at;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Cpus, Instructions,
    testing::Combine(testing::Values(Subject{"x86-avx2"}, Subject{"x86-avx512"},
                                     Subject{"x86-avx512", "x86-avx512", Precision::bfloat16},
                                     Subject{"x86-avxvnni", "x86-avx2"}, Subject{"x86-avx512bw", "x86-avx512"},
                                     Subject{"x86-amx", "x86-avx512"}, Subject{"arm64-neon"},
                                     Subject{"arm64-dotprod", "arm64-neon"}, Subject{"arm64-i8mm", "arm64-dotprod"}),
                     testing::Values("gcc", "clang")));
INSTANTIATE_TEST_SUITE_P(IntelSyntax, Instructions,
                         testing::Combine(testing::Values(Subject{.target = "x86-avx2", .flag = "-masm=intel"},
                                                          Subject{.target = "x86-avxvnni", .flag = "-masm=intel"},
                                                          Subject{.target = "x86-avx512", .flag = "-masm=intel"}),
                                          testing::Values("gcc")));
INSTANTIATE_TEST_SUITE_P(Helium, Instructions,
                         testing::Values(std::tuple{Subject{"cortex-m55"}, "gcc"},
                                         std::tuple{Subject{"cortex-m55"}, "clang"},
                                         std::tuple{Subject{"cortex-m55+nomve.fp"}, "gcc"}));
INSTANTIATE_TEST_SUITE_P(WebAssembly, Instructions,
                         testing::Combine(testing::Values(Subject{"wasm-simd"}), testing::Values("clang")));

}  // namespace
}  // namespace convmill
