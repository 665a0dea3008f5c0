#include "simulator.h"

#include <stdio.h>
#include <stdlib.h>

#include "gemsim.h"

/* Whoever builds this file defines the machine. */
extern const struct gemsim_sizes simulator_sizes;

static int layer;

static struct gemsim* machine(void) {
  static struct gemsim* only;
  return only ? only : (only = gemsim_create(simulator_sizes, 0));
}

static void check(const char* refusal) {
  if (!refusal) return;
  fprintf(stderr, "the Gemmini simulator refuses layer %d: %s\n", layer, refusal);
  exit(1);
}

void simulator_command(int funct, uint64_t rs1, uint64_t rs2) { check(gemsim_command(machine(), funct, rs1, rs2)); }

void simulator_fence(void) { check(gemsim_fence(machine())); }

void simulator_end_layer(void) {
  check(gemsim_check_idle(machine()));
  const struct gemsim_counts counts = gemsim_take_counts(machine());
  FILE* file = fopen("counts.bin", layer++ == 0 ? "wb" : "ab");
  if (!file || fwrite(&counts, sizeof counts, 1, file) != 1 || fclose(file) != 0) {
    perror("counts.bin");
    exit(1);
  }
}
