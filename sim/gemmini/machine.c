#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void gemsim_refuse(struct gemsim* m, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(m->reason, sizeof m->reason, format, arguments);
  va_end(arguments);
  longjmp(m->escape, 1);
}

void gemsim_require_bits(struct gemsim* m, uint64_t rs1, uint64_t mask1, uint64_t rs2, uint64_t mask2) {
  REQUIRE(m, !(rs1 & ~mask1) && !(rs2 & ~mask2), "a field overflows: bits %#llx of rs1 and %#llx of rs2 must be 0",
          (unsigned long long)(rs1 & ~mask1), (unsigned long long)(rs2 & ~mask2));
}

void* gemsim_allocate(size_t bytes) {
  void* memory = calloc(bytes, 1);
  if (!memory) abort();
  return memory;
}

struct gemsim* gemsim_create(struct gemsim_sizes sizes, uintptr_t memory_offset) {
  const size_t bytes = (size_t)sizes.scratchpad_rows * sizes.dim, sums = (size_t)sizes.accumulator_rows * sizes.dim;
  struct gemsim* m = gemsim_allocate(sizeof *m);
  m->sizes = sizes;
  m->memory_offset = memory_offset;
  m->scratchpad = gemsim_allocate(bytes);
  m->scratchpad_is_set = gemsim_allocate(bytes);
  m->unfenced_use = gemsim_allocate(sizes.scratchpad_rows);
  m->accumulator = gemsim_allocate(sums * sizeof(int32_t));
  m->accumulator_is_set = gemsim_allocate(sums);
  m->product = gemsim_allocate(sums * sizeof(int32_t));
  m->array = gemsim_allocate((size_t)sizes.dim * sizes.dim);
  return m;
}

void gemsim_destroy(struct gemsim* m) {
  gemsim_free_pages(m);
  free(m->scratchpad);
  free(m->scratchpad_is_set);
  free(m->unfenced_use);
  free(m->accumulator);
  free(m->accumulator_is_set);
  free(m->product);
  free(m->array);
  free(m);
}

/* Hardware has two alternating sets of a run's registers, so each run must send them all. */
static void run(struct gemsim* m, int first, int last, void (*loop)(struct gemsim*)) {
  for (int funct = first; funct <= last; ++funct)
    REQUIRE(m, m->sent >> funct & 1, "a run must be preceded by its own command %d", funct);
  m->sent = 0;
  ++m->counts.runs;
  loop(m);
}

static void dispatch(struct gemsim* m, int funct, uint64_t rs1, uint64_t rs2) {
  REQUIRE(m, m->is_preloaded == (funct == 4 || funct == 5), "preload and compute must come as a pair");
  if (funct >= 8 && funct <= 21 && funct != 14) {
    m->rs1[funct] = rs1;
    m->rs2[funct] = rs2;
    m->sent |= UINT32_C(1) << funct;
    if (funct == 8) run(m, 9, 13, gemsim_loop_ws);
    if (funct == 15) run(m, 16, 21, gemsim_loop_conv_ws);
    return;
  }
  switch (funct) {
    case 0: gemsim_configure(m, rs1, rs2); break;
    case 2: gemsim_move_in(m, 0, rs1, rs2); break;
    case 1: gemsim_move_in(m, 1, rs1, rs2); break;
    case 14: gemsim_move_in(m, 2, rs1, rs2); break;
    case 3: gemsim_move_out(m, rs1, rs2); break;
    case 4:
    case 5: gemsim_compute(m, funct == 4, rs1, rs2); break;
    case 6:
      m->is_preloaded = 1;
      m->preload_b = rs1;
      m->preload_c = rs2;
      break;
    case 7: gemsim_require_bits(m, rs1, 0, rs2, 0); break;
    default: gemsim_refuse(m, "there is no command %d", funct);
  }
}

const char* gemsim_command(struct gemsim* m, int funct, uint64_t rs1, uint64_t rs2) {
  if (setjmp(m->escape)) return m->reason;
  ++m->counts.commands;
  dispatch(m, funct, rs1, rs2);
  return NULL;
}

const char* gemsim_fence(struct gemsim* m) {
  if (setjmp(m->escape)) return m->reason;
  gemsim_settle_memory(m);
  memset(m->unfenced_use, 0, m->sizes.scratchpad_rows);
  memset(m->in_flight, 0, sizeof m->in_flight);
  m->loop_in_flight = NO_LOOP;
  return NULL;
}

const char* gemsim_check_idle(struct gemsim* m) {
  if (m->is_busy) return "a fence is missing after the last command that touches memory";
  if (m->bias_awaits_output) return "a run's bias was never paired with an output";
  if (m->accumulator_half != 0) return "an odd number of runs had an output, and no command resets the half in use";
  return NULL;
}

struct gemsim_counts gemsim_take_counts(struct gemsim* m) {
  const struct gemsim_counts counts = m->counts;
  memset(&m->counts, 0, sizeof m->counts);
  return counts;
}
