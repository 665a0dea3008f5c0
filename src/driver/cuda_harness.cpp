#include "driver/cuda_harness.h"

#include <fmt/format.h>

#include <algorithm>

#include "emit/c_kernel.h"
#include "emit/control.h"
#include "emit/source.h"

namespace convmill {
namespace {

constexpr std::string_view cuda_head = R"(#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void (*hook)(int);
#define @AFTER_LAYER(index) if (is_last_run(index, seen) && hook) hook(index)
)";

constexpr std::string_view cuda_tools = R"(
static FILE *in, *out;
static void *arena;
static cudaStream_t stream;

static void check(int status) {
  if (status) throw cudaGetErrorString((cudaError_t)status);
}
/* Aligned as the interface promises and no better, and with nothing after it. */
static void *junk(size_t bytes, size_t alignment) {
  char *memory;
  check(cudaMalloc((void **)&memory, bytes + alignment));
  check(cudaMemset(memory, 0xff, bytes + alignment));
  return memory + alignment;
}
static void transfer(void *memory, size_t bytes, bool is_input) {
  void *host = malloc(bytes + 1);
  int status = cudaStreamSynchronize(stream);
  bool is_whole = host && (!is_input || fread(host, 1, bytes, in) == bytes);
  if (is_whole && !status)
    status = is_input ? cudaMemcpy(memory, host, bytes, cudaMemcpyHostToDevice)
                      : cudaMemcpy(host, memory, bytes, cudaMemcpyDeviceToHost);
  is_whole = is_whole && (is_input || fwrite(host, 1, bytes, out) == bytes);
  free(host);
  check(status);
  if (!is_whole) throw "cannot move a tensor between the device and a file";
}
)";

constexpr std::string_view cuda_tail = R"(
static cudaGraph_t graphs[@LAYER_COUNT + 1];
static void cut_graph(int index) {
  check(cudaStreamEndCapture(stream, &graphs[index]));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

/* The least time of one run of a graph. It is replayed many times over, so that its launch counts for little. */
static double least_time(cudaGraph_t graph, double seconds) {
  const int copies = seconds > 0 ? 20 : 1;
  cudaGraph_t chain;
  cudaGraphNode_t nodes[20];
  cudaGraphExec_t executable;
  cudaEvent_t before, after;
  check(cudaGraphCreate(&chain, 0));
  for (int k = 0; k < copies; ++k) check(cudaGraphAddChildGraphNode(&nodes[k], chain, k ? &nodes[k - 1] : NULL, k > 0, graph));
  check(cudaGraphInstantiate(&executable, chain, 0));
  check(cudaEventCreate(&before));
  check(cudaEventCreate(&after));
  double least = 1e9, spent = 0;
  for (int round = 0; round < (seconds > 0 ? 3 : 1) || (spent < seconds && round < 100000); ++round) {
    float milliseconds;
    check(cudaEventRecord(before, stream));
    check(cudaGraphLaunch(executable, stream));
    check(cudaEventRecord(after, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaEventElapsedTime(&milliseconds, before, after));
    spent += milliseconds * 1e-3;
    if (milliseconds * 1e-3 < least) least = milliseconds * 1e-3;
  }
  check(cudaEventDestroy(before));
  check(cudaEventDestroy(after));
  return least / copies;
}

static void measure(double seconds) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  hook = cut_graph;
  run();
  hook = NULL;
  run();
  check(cudaStreamEndCapture(stream, &graphs[@LAYER_COUNT]));
  for (int k = 0; k <= @LAYER_COUNT; ++k) {
    const double least = graphs[k] ? least_time(graphs[k], seconds / 2 / (k < @LAYER_COUNT ? @LAYER_COUNT + 1 : 1)) : 0;
    fwrite(&least, sizeof least, 1, out);
  }
}

static bool traces;
static void (*listener)(void *);
static void *listener_context;
static void end_layer(int index) {
  if (traces) trace(index);
  if (listener) listener(listener_context);
}

extern "C" const char *convmill_harness(const char *in_name, const char *out_name, const char *mode, double seconds,
                                        void (*after_layer)(void *), void *context) {
  const char *failure = NULL;
  in = fopen(in_name, "rb");
  out = fopen(out_name, "wb");
  if (!in || !out) return "cannot open in.bin or out.bin";
  traces = !strcmp(mode, "trace");
  listener = after_layer;
  listener_context = context;
  try {
    check(cudaStreamCreate(&stream));
    check(@load());
    arena = junk(@ARENA_SIZE, @ARENA_ALIGN);
    start();
    check(cudaDeviceSynchronize());
    hook = end_layer;
    run();
    check(cudaStreamSynchronize(stream));
    strcmp(mode, "time") ? finish() : measure(seconds);
    put_status();
  } catch (const char *message) {
    failure = message;
  }
  fclose(in);
  return fclose(out) && !failure ? "cannot write out.bin" : failure;
}

int main(int argc, char **argv) {
  const char *failure = argc == 3 ? convmill_harness("in.bin", "out.bin", argv[1], atof(argv[2]), NULL, NULL)
                                  : "usage: harness run|trace|time SECONDS";
  if (failure) puts(failure);
  return failure != NULL;
}
)";

/// The statements that write the layer whose check failed, if the program has any. Its last layer joins their results.
std::string status_statements(const Program& program) {
  std::vector<size_t> layers;
  for (size_t k = 0; k < program.steps.size(); ++k)
    if (program.steps[k].check) layers.push_back(k);
  if (layers.empty()) return "";
  return fmt::format(R"(  const int status = @status(arena, stream), layers[] = {{{}}};
  int failed = -1, results[{}];
  if (status > 0) check(status);
  check(cudaMemcpy(results, {}, sizeof results, cudaMemcpyDeviceToHost));
  for (int k = sizeof results / sizeof *results; status && k-- > 0;)
    if (results[k]) failed = layers[k];
  fwrite(&failed, sizeof failed, 1, out);
)",
                     fmt::join(layers, ", "), layers.size(), c_address(program, program.steps.back().result_place()));
}

}  // namespace

std::string cuda_harness_source(const Program& program) {
  std::string globals, arguments, start, finish, trace;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const ProgramPort& port = program.ports[k];
    const std::string name = program.port_name(k);
    const bool is_input = k < program.input_count;
    globals += fmt::format("static Pointer {};\n", name);
    arguments += name + ", ";
    start += fmt::format(
        "  {}.address = {};\n", name,
        port.offset ? c_address(program, InArena{*port.offset}) : fmt::format("junk({}, 16)", port.type.bytes()));
    (is_input ? start : finish) += fmt::format("  transfer({}, {}, {});\n", name, port.type.bytes(), is_input);
  }
  if (program.state_bytes > 0) {
    globals += "static void *state;\n";
    start +=
        "  @reset(state = junk(@STATE_SIZE, @ARENA_ALIGN));\n  if (ungetc(fgetc(in), in) != EOF) transfer(state, "
        "@STATE_SIZE, true);\n";
    finish += "  transfer(state, @STATE_SIZE, false);\n";
  }
  const std::string counting =
      last_run_function(program) + fmt::format("static long long seen[{}];\n", program.steps.size() + 1);
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    trace += fmt::format("  if (index == {}) transfer({}, {}, false);\n", k, c_address(program, step.result_place()),
                         step.result.bytes());
  }
  return with_prefix(
      fmt::format("{}#include \"{}.cu\"\n{}\n"
                  "struct Pointer {{\n  void *address;\n  template <class T> operator T *() const {{ return (T "
                  "*)address; }}\n}};\n"
                  "{}static void start(void) {{\n{}}}\nstatic void run(void) {{ check(@run({}, stream)); }}\n"
                  "static void trace(int index) {{\n{}}}\nstatic void finish(void) {{\n{}}}\n"
                  "static void put_status(void) {{\n{}}}\n{}",
                  std::string{cuda_head} + counting, program.name, cuda_tools, globals, start,
                  arguments + program.memories(), trace, finish, status_statements(program), cuda_tail),
      program.name);
}

}  // namespace convmill
