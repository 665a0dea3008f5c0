/* A QEMU plugin that only counts. Time is worked out afterwards, from these counts and the disassembly.

   Arguments: on=ADDRESS off=ADDRESS rom=ADDRESS, where 4 MB of flash start. For each region, "counts" gets
     E FROM_PC FROM_LENGTH TO_PC TO_LENGTH TIMES      for each pair of blocks that ran one after the other
     R EXTRA_TRANSFERS MISSES                         for unaligned accesses, and lines fetched from flash */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The part of QEMU's plugin interface that is used here, since distributions ship no header for it. */
int qemu_plugin_version = API_VERSION;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void*));
void qemu_plugin_register_vcpu_tb_exec_cb(void*, void (*)(unsigned, void*), int, void*);
void qemu_plugin_register_vcpu_mem_cb(void*, void (*)(unsigned, uint32_t, uint64_t, void*), int, int, void*);
size_t qemu_plugin_tb_n_insns(const void*);
uint64_t qemu_plugin_tb_vaddr(const void*);
void* qemu_plugin_tb_get_insn(const void*, size_t);
size_t qemu_plugin_insn_size(const void*);
unsigned qemu_plugin_mem_size_shift(uint32_t);
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

enum { ROM_BYTES = 4 << 20, LINE_BYTES = 16, CODE_LINES = 64, CONSTANT_LINES = 8 };

struct edge {
  struct block* to;
  struct edge* next;
  unsigned long long times;
};
struct block {
  unsigned pc, end, length;
  struct edge* edges;
  struct block* next;
};

static struct block *blocks, *previous; /* The latter is null outside a region. */
static unsigned on_pc, off_pc, rom;
static unsigned long long extra_transfers, misses;
static unsigned code_cache[CODE_LINES], constant_cache[CONSTANT_LINES];
static FILE* out;

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes);
  if (!memory) abort();
  return memory;
}

/* Reads bytes through a cache whose lines are listed by their last use, the latest first. */
static void fetch(unsigned* cache, unsigned lines, unsigned first, unsigned end) {
  for (unsigned line = first / LINE_BYTES; line * LINE_BYTES < end; ++line) {
    unsigned age = 0;
    while (age < lines - 1 && cache[age] != line) ++age;
    misses += cache[age] != line;
    memmove(cache + 1, cache, age * sizeof *cache);
    cache[0] = line;
  }
}

static void end_region(void) {
  for (const struct block* from = blocks; from; from = from->next) {
    for (struct edge* edge = from->edges; edge; edge = edge->next) {
      if (edge->times)
        fprintf(out, "E %u %u %u %u %llu\n", from->pc, from->length, edge->to->pc, edge->to->length, edge->times);
      edge->times = 0;
    }
  }
  fprintf(out, "R %llu %llu\n", extra_transfers, misses);
  fflush(out);
  extra_transfers = misses = 0;
  previous = NULL;
}

static void on_block(unsigned cpu, void* data) {
  struct block* block = data;
  (void)cpu;
  if (!previous) {
    if (block->pc == on_pc) previous = block;
    return;
  }
  struct edge* edge = previous->edges;
  while (edge && edge->to != block) edge = edge->next;
  if (!edge) {
    edge = allocate(sizeof *edge);
    *edge = (struct edge){block, previous->edges, 0};
    previous->edges = edge;
  }
  ++edge->times;
  previous = block;
  if (block->pc == off_pc)
    end_region();
  else
    fetch(code_cache, CODE_LINES, block->pc, block->end);
}

static void on_access(unsigned cpu, uint32_t info, uint64_t address, void* data) {
  (void)cpu, (void)data;
  if (!previous) return;
  const unsigned bytes = 1U << qemu_plugin_mem_size_shift(info);
  if (address % bytes) extra_transfers += bytes == 4 && address % 2 ? 2 : 1;
  if (address - rom < ROM_BYTES) fetch(constant_cache, CONSTANT_LINES, address, address + bytes);
}

static void on_translation(uint64_t id, void* translated) {
  struct block* block = allocate(sizeof *block);
  const unsigned pc = qemu_plugin_tb_vaddr(translated);
  (void)id;
  *block = (struct block){pc, pc, qemu_plugin_tb_n_insns(translated), NULL, blocks};
  blocks = block;
  qemu_plugin_register_vcpu_tb_exec_cb(translated, on_block, NO_REGISTERS, block);
  for (unsigned k = 0; k < block->length; ++k) {
    void* instruction = qemu_plugin_tb_get_insn(translated, k);
    block->end += qemu_plugin_insn_size(instruction);
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, READS_AND_WRITES, NULL);
  }
}

int qemu_plugin_install(uint64_t id, const void* info, int count, char** arguments) {
  (void)info;
  for (int k = 0; k < count; ++k) {
    sscanf(arguments[k], "on=%u", &on_pc);
    sscanf(arguments[k], "off=%u", &off_pc);
    sscanf(arguments[k], "rom=%u", &rom);
  }
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  return (out = fopen("counts", "w")) == NULL;
}
