/* A plugin for qemu-aarch64 that counts each layer's instructions, and samples them for a model of the pipeline.

   The program calls getppid with an argument: START, then after each piece of work the number of its layer, then END.
   For each layer, "counts" then gets
     L INSTRUCTIONS
     W WORD WORD ...     for each of some windows of consecutive instructions, evenly spread with jitter */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The part of QEMU's plugin interface that is used here, since distributions ship no header for it. */
int qemu_plugin_version = API_VERSION;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void*));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t, int64_t));
void qemu_plugin_register_vcpu_tb_exec_cb(void*, void (*)(unsigned, void*), int, void*);
size_t qemu_plugin_tb_n_insns(const void*);
void* qemu_plugin_tb_get_insn(const void*, size_t);
void* qemu_plugin_insn_haddr(const void*);

enum { GETPPID = 173, START = -1, END = -2 };
enum { WINDOW = 800, WINDOWS_IN_ALL = 200, LEAST_WINDOWS = 6 };

struct block {
  size_t length;
  uint32_t words[];
};
struct trace {
  const struct block** blocks;
  size_t count, room, instructions;
};

static struct trace piece, layers[LAYER_COUNT + 1];
static int is_on;

static void append(struct trace* trace, const struct block* block) {
  if (trace->count == trace->room) {
    trace->room = 2 * trace->room + 4096;
    trace->blocks = realloc(trace->blocks, trace->room * sizeof block);
    if (!trace->blocks) abort();
  }
  trace->blocks[trace->count++] = block;
  trace->instructions += block->length;
}

static void write_windows(FILE* out, const struct trace* trace, size_t windows) {
  const double step = (double)trace->instructions / (double)windows, slack = step > WINDOW ? step - WINDOW : 0;
  double next = slack * drand48();
  size_t at = 0, made = 0, left = 0;
  for (size_t k = 0; k < trace->count; ++k) {
    for (size_t j = 0; j < trace->blocks[k]->length; ++j, ++at) {
      if (!left && (double)at >= next) {
        fputs("\nW", out);
        left = WINDOW;
        next = (double)++made * step + slack * drand48();
      }
      if (left) fprintf(out, " %x", trace->blocks[k]->words[j]), --left;
    }
  }
}

static void write_counts(void) {
  FILE* out = fopen("counts", "w");
  size_t total = 1;
  if (!out) abort();
  for (int k = 0; k < LAYER_COUNT; ++k) total += layers[k].instructions;
  for (int k = 0; k < LAYER_COUNT; ++k) {
    fprintf(out, "\nL %zu", layers[k].instructions);
    write_windows(out, &layers[k], LEAST_WINDOWS + WINDOWS_IN_ALL * layers[k].instructions / total);
  }
  if (fclose(out)) abort();
}

static void on_block(unsigned cpu, void* block) {
  if (is_on && cpu == 0) append(&piece, block);
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number, int64_t argument) {
  (void)id, (void)cpu;
  if (number != GETPPID) return;
  for (size_t k = 0; argument >= 0 && k < piece.count; ++k) append(&layers[argument], piece.blocks[k]);
  piece.count = 0;
  is_on = argument != END;
  if (!is_on) write_counts();
}

static void on_translation(uint64_t id, void* tb) {
  const size_t length = qemu_plugin_tb_n_insns(tb);
  struct block* block = malloc(sizeof *block + length * sizeof(uint32_t));
  (void)id;
  if (!block) abort();
  block->length = length;
  for (size_t k = 0; k < length; ++k)
    memcpy(&block->words[k], qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(tb, k)), sizeof(uint32_t));
  qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, 0, block);
}

int qemu_plugin_install(uint64_t id, const void* info, int argc, char** argv) {
  (void)info, (void)argc, (void)argv;
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
  return 0;
}
