/* A functional model of Gemmini, weight-stationary on int8, that refuses whatever hardware could get wrong. */
#ifndef GEMSIM_H
#define GEMSIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct gemsim;

/* What the generator was told: the side of the array, and the rows of each local memory. */
struct gemsim_sizes {
  int dim, scratchpad_rows, accumulator_rows;
};

/* `array_slots` is the number of products for which the array had room: dim^3 for each pass through it. */
struct gemsim_counts {
  int64_t commands, runs, input_bytes, weight_bytes, bytes_in, bytes_out, array_slots;
};

/* A machine just out of reset. A command's address plus `memory_offset` is a pointer. */
struct gemsim* gemsim_create(struct gemsim_sizes sizes, uintptr_t memory_offset);
void gemsim_destroy(struct gemsim* m);

/* These give NULL, or the reason for a refusal, after which the machine is of no further use. */
const char* gemsim_command(struct gemsim* m, int funct, uint64_t rs1, uint64_t rs2);
/* Stores reach memory only here, so a core that reads too early sees stale bytes. */
const char* gemsim_fence(struct gemsim* m);
/* Checks that other code may take over: all is fenced, and the next run will use the accumulator's first half. */
const char* gemsim_check_idle(struct gemsim* m);

/* The counts since they were last taken. */
struct gemsim_counts gemsim_take_counts(struct gemsim* m);

#ifdef __cplusplus
}
#endif
#endif
