#include <dlfcn.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "driver/host.h"
#include "emit/c_kernel.h"
#include "ir/interpret.h"
#include "ir/walk.h"

namespace convmill {
namespace {

using namespace ir;

/// An instruction with each operand in a parameter of its own, moved to and from registers by plain copies.
struct Trial {
  std::vector<Buffer> parameters;
  Block call;
  std::string source;

  Trial(const Instruction& instruction, size_t index, Prelude& prelude) {
    std::string before, after, text = instruction.text;
    Call on_parameters{&instruction};
    for (const Operand& operand : instruction.operands) {
      const BufferInfo& formal = *operand.buffer;
      std::vector<int64_t> strides = operand.strides;
      std::ranges::replace(strides, any_stride, 23);
      int64_t reach = 1;
      for (size_t axis = 0; axis < strides.size(); ++axis) reach += strides[axis] * (formal.shape[axis] - 1);
      const Ref first{make_buffer(formal.name + "_p", formal.dtype, {reach}), {0}};
      before += fmt::format("{0} *{1}_p = ({0} *)p[{2}];\n", c_type(formal.dtype), formal.name, parameters.size());
      parameters.push_back(first.buffer);
      on_parameters.arguments.push_back(operand.is_scalar() ? Argument{load(first)} : View{first, strides});
      for (size_t axis = 0; axis < strides.size(); ++axis)
        replace(text, fmt::format("${}.{}", formal.name, axis), std::to_string(strides[axis]));
      replace(text, "$" + formal.name,
              formal.name + (formal.memory.is_register() ? ""
                             : operand.is_scalar()       ? "_p[0]"
                                                         : "_p"));
      if (!formal.memory.is_register()) continue;
      before += fmt::format("{0} {1}; memset(&{1}, 0x55, sizeof {1}); memcpy(&{1}, {1}_p, {2});\n",
                            is_float(formal.dtype) ? formal.memory.float_register : formal.memory.integer_register,
                            formal.name, formal.bytes());
      after += fmt::format("memcpy({0}_p, &{0}, {1});\n", formal.name, formal.bytes());
    }
    call = {on_parameters};
    source = fmt::format("void trial{}(void **p) {{\n{}{}\n{}}}\n", index, before, text, after);
    for (const std::string& helper : instruction.helpers) prelude.add(helper);
  }

  static void replace(std::string& text, const std::string& old, const std::string& with) {
    for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
      text.replace(at, old.size(), with);
  }
};

/// Memory whose end is followed by a page that faults.
class Fenced {
 public:
  Fenced() { mprotect(start_ + size, size, PROT_NONE); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(start_, 2 * size); }

  void* hold(std::string_view bytes) { return std::memcpy(start_ + size - bytes.size(), bytes.data(), bytes.size()); }

 private:
  static constexpr size_t size = 1 << 16;
  char* start_ =
      static_cast<char*>(mmap(nullptr, 2 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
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

class Instructions : public testing::TestWithParam<std::tuple<const char*, const char*, Precision>> {};

TEST_P(Instructions, TextAgreesWithMeaning) {
  const auto [target_name, compiler, precision] = GetParam();
  Target target = target_with(target_name, {.precision = precision});
  std::vector<Instruction> chosen{target.instructions.begin(), target.instructions.end()};
  if (precision != Precision::float32)  // the rest are tested already
    std::erase_if(chosen, [](const Instruction& each) { return each.name.find("float16") == std::string::npos; });
  target.instructions = chosen;
  Prelude prelude;
  std::vector<Trial> trials;
  std::string functions, helpers;
  for (const Instruction& instruction : target.instructions)
    functions += trials.emplace_back(instruction, trials.size(), prelude).source;
  for (const std::string& helper : prelude.helpers) helpers += helper + '\n';

  // The text is always built for the real processor. Where that is absent, it runs on portable intrinsics.
  const TemporaryFolder folder;
  const std::string body = with_prefix(helpers + functions, "t");
  write_files(folder.path(),
              {{"real.c", "#include <stddef.h>\n#include <stdint.h>\n" + target.dialect.prologue + body},
               {"portable.c",
                "#include \"" CONVMILL_ROOT "/tests/targets/portable_intrinsics.inc\"\n#define __clang__\n" + body}});
  setenv("CC", compiler, 1);
  std::vector<std::string> flags = target.dialect.cflags;
  flags.insert(flags.end(), {"-Wall", "-Werror", "-O1", "-shared", "-fPIC", "-o", "trials.so", "real.c"});
  run_c_compiler(flags, folder.path());
  if (!target.is_native())
    run_c_compiler(
        {"-w", "-Werror=implicit-function-declaration", "-shared", "-fPIC", "-o", "trials.so", "portable.c", "-lm"},
        folder.path());
  unsetenv("CC");
  void* library = dlopen((folder.path() / "trials.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();

  std::mt19937_64 random{std::string_view{target_name}.size()};
  std::array<Fenced, 4> memory;
  for (size_t index = 0; index < trials.size(); ++index) {
    const Instruction& instruction = target.instructions[index];
    const auto text = reinterpret_cast<void (*)(void**)>(dlsym(library, fmt::format("trial{}", index).c_str()));
    for (int round = 0; round < 8; ++round) {
      std::map<std::string, Array> arrays;
      std::vector<void*> pointers;
      for (const Buffer& parameter : trials[index].parameters) {
        const Array array = random_operand(instruction.operands[pointers.size()], parameter, random);
        arrays.emplace(parameter->name, array);
        pointers.push_back(memory.at(pointers.size()).hold(array.bytes()));
      }
      text(pointers.data());
      interpret(trials[index].call, arrays);
      for (size_t k = 0; k < pointers.size(); ++k) {
        const Array& meant = arrays.at(trials[index].parameters[k]->name);
        const Array got{meant.dtype(), meant.shape(), {static_cast<char*>(pointers[k]), meant.bytes().size()}};
        if (!is_transcendental(instruction)) {
          ASSERT_EQ(got.bytes(), meant.bytes()) << instruction.name << ", operand " << k;
          continue;
        }
        for (int64_t at = 0; at < meant.size(); ++at)
          ASSERT_NEAR(got.real(at), meant.real(at), 1e-6 * std::abs(meant.real(at))) << instruction.name;
      }
    }
  }
  dlclose(library);
}

INSTANTIATE_TEST_SUITE_P(X86, Instructions,
                         testing::Combine(testing::Values("x86-avx2", "x86-avx512"), testing::Values("gcc", "clang"),
                                          testing::Values(Precision::float32)));
INSTANTIATE_TEST_SUITE_P(Bfloat16, Instructions,
                         testing::Combine(testing::Values("x86-avx512"), testing::Values("gcc", "clang"),
                                          testing::Values(Precision::bfloat16)));

}  // namespace
}  // namespace convmill
