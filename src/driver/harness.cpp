#include "driver/harness.h"

#include <fmt/core.h>

#include <algorithm>

#include "emit/c_kernel.h"
#include "emit/control.h"
#include "emit/source.h"
#include "emit/status.h"

namespace convmill {
namespace {

constexpr std::string_view head = R"(#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void (*hook)(int);
#ifdef CONVMILL_SIMULATED
#include "simulator/simulator.h"
#define SIMULATE(index) if (is_last_run(index, simulated)) simulator_end_layer()
#else
#define SIMULATE(index) (void)simulated
#endif
#define @AFTER_LAYER(index) REACH(index); SIMULATE(index); if (hook) hook(index)
static const void *band;
static size_t band_bytes;
#define @AFTER_BAND(index, rows, bytes) if (hook) band = rows, band_bytes = bytes, hook(index)

static FILE *in, *out;
static void *arena;

static void *junk(size_t bytes) {
  static void *memory; /* were it local, gcc 12 for Arm64 would take the result for its address */
  if (posix_memalign(&memory, 64, bytes ? bytes : 1)) { puts("out of memory"); exit(1); }
  return memset(memory, 0xff, bytes);
}
static void get(void *memory, size_t bytes) {
  if (fread(memory, 1, bytes, in) != bytes) exit(1);
}
static void put(const void *memory, size_t bytes) {
  if (fwrite(memory, 1, bytes, out) != bytes) { perror("out.bin"); exit(1); }
}
)";

constexpr std::string_view tail = R"(
static double least[@LAYER_COUNT + 1], spent[@LAYER_COUNT + 1], last;
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}
static void lap(int index) {
  spent[index] += now() - last;
  last = now();
}

int main(int argc, char **argv) {
  in = fopen("in.bin", "rb");
  out = fopen("out.bin", "wb");
  if (!in || !out) { perror("in.bin or out.bin"); return 1; }
  arena = junk(@ARENA_SIZE);
  start();
  if (argc > 2 && !strcmp(argv[1], "time")) {
    const double end = now() + atof(argv[2]);
    for (int round = 0; round < 2 || now() < end; ++round) {
      hook = round % 2 ? NULL : lap;
      last = now();
      run();
      if (!hook) lap(@LAYER_COUNT);
      for (int k = 0; k <= @LAYER_COUNT; ++k) {
        if (least[k] == 0 || (spent[k] > 0 && spent[k] < least[k])) least[k] = spent[k];
        spent[k] = 0;
      }
    }
    put(least, sizeof least);
  } else {
    hook = strcmp(argv[1], "trace") ? NULL : trace;
    run();
    finish();
  }
  return close_output();
}
)";

}  // namespace

std::string harness_source(const Program& program) { return harness_source(program, tail); }

std::string harness_source(const Program& program, std::string_view main) {
  std::string globals, arguments, start, finish, trace;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const ProgramPort& port = program.ports[k];
    const std::string name = program.port_name(k);
    const int64_t bytes = port.type.bytes();
    const bool is_input = k < program.input_count;
    globals += fmt::format("static void *{};\n", name);
    arguments += name + ", ";
    const std::string place = port.offset ? c_address(program, InArena{*port.offset}) : fmt::format("junk({})", bytes);
    start += fmt::format("  {} = {};\n", name, place);
    if (is_input) start += fmt::format("  get({}, {});\n", name, bytes);
    if (!is_input) finish += fmt::format("  put({}, {});\n", name, bytes);
  }
  if (program.state_bytes > 0) {
    globals += "static void *state;\n";
    start +=
        "  state = junk(@STATE_SIZE);\n  @reset(state);\n  if (ungetc(fgetc(in), in) != EOF) get(state, "
        "@STATE_SIZE);\n";
    finish += "  put(state, @STATE_SIZE);\n";
  }
  trace = "  if (band) { put(band, band_bytes); band = NULL; return; }\n  if (!is_last_run(index, traced)) return;\n";
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    if (step.pace && !step.scattered) continue;
    const std::string place = c_address(program, step.result_place());
    if (step.pitch) {
      const int64_t size = size_of(step.result.dtype), run = step.result.shape.back() * size;
      trace += fmt::format("  if (index == {}) for (size_t k = 0; k < {}; ++k) put((const char *)({}) + k * {}, {});\n",
                           k, step.result.bytes() / run, place, *step.pitch * size, run);
    } else {
      trace += fmt::format("  if (index == {}) put({}, {});\n", k, place, step.result.bytes());
    }
  }
  // A model that cannot fail is timed and metered without this bookkeeping.
  const bool may_fail = !possible_failures(program).empty();
  const std::string reach =
      may_fail ? "static int reached, failed = -1;\n#define REACH(index) reached = index\n" : "#define REACH(index)\n";
  const std::string call = fmt::format("@run({}{})", arguments, program.memories());
  const std::string counting = last_run_function(program) +
                               fmt::format("static long long traced[{0}], simulated[{0}];\n", program.steps.size() + 1);
  return with_prefix(
      fmt::format("{}{}#include \"{}.c\"\n\n{}static void start(void) {{\n{}}}\nstatic void run(void) {{ {}; }}\n"
                  "static void trace(int index) {{\n{}}}\nstatic void finish(void) {{\n{}}}\n"
                  "static int close_output(void) {{\n{}  return fclose(out) != 0;\n}}\n{}",
                  head, counting + reach, program.name, globals, start,
                  may_fail ? "if (" + call + ") failed = reached" : call, trace, finish,
                  may_fail ? "  put(&failed, sizeof failed);\n" : "", main),
      program.name);
}

}  // namespace convmill
