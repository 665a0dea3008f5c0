/* The simulator's state, and what its parts share. */
#ifndef GEMSIM_MACHINE_H
#define GEMSIM_MACHINE_H

#include <setjmp.h>
#include <stddef.h>

#include "gemsim.h"

enum { INPUT, WEIGHTS, ADDEND };
enum { PAGE_BUCKETS = 1024 };
enum { ROW_LOADED = 1, ROW_POOLED };

struct execute_config {
  int is_set, transposes, a_stride, c_stride;
};

struct load_config {
  int is_set, narrow, block_stride;
  float scale;
  uint64_t stride;
};

/* A maximum over windows of an image of `rows` by `columns`. A stride of 0 means none. */
struct pooling {
  int stride, size, up, left, out_pitch, out_rows, out_columns, rows, columns;
};

struct store_config {
  int is_set, relu;
  float scale;
  uint64_t stride;
  struct pooling pool;
};

/* A run's operand in the scratchpad: a matrix, stored as strips of `dim` columns. `first` counts within the half. */
struct area {
  int id, half, first, size, rows, columns;
};

struct gemsim {
  struct gemsim_sizes sizes;
  struct gemsim_counts counts;

  uintptr_t memory_offset;
  /* The bytes of main memory that commands have touched since the last fence. */
  struct page* pages[PAGE_BUCKETS];
  int is_busy;

  /* Each lane of local memory, and whether it has been written. */
  int8_t* scratchpad;
  int32_t* accumulator;
  uint8_t *scratchpad_is_set, *accumulator_is_set;
  /* For each row of the scratchpad, whether it has been loaded or pooled since the last fence. Hardware takes a pooled
     store's rows to end in the accumulator, and so does not order it with loads to the scratchpad. */
  uint8_t* unfenced_use;

  struct execute_config execute;
  struct load_config load[3];
  struct store_config store;

  int is_preloaded, has_weights;
  uint64_t preload_b, preload_c;
  int8_t* array;

  /* The operands of the commands that describe the next run, and a bit for each one that has been sent. */
  uint64_t rs1[22], rs2[22];
  uint32_t sent;
  int accumulator_half, bias_awaits_output, free_half;
  /* By operand and half, what may be reused; and by operand, what the last unfenced run uses. */
  struct area pinned[2][2], in_flight[2];

  /* The sums of loop_ws, while it has not stored them, and the kind of loop_ws in flight. */
  int32_t* product;
  int product_rows, product_columns;
  enum { NO_LOOP, PRODUCT_LOOP, RESADD_LOOP } loop_in_flight;

  jmp_buf escape;
  char reason[200];
};

static inline int field(uint64_t word, int high, int low) {
  return (int)(word >> low & ((UINT64_C(1) << (high - low + 1)) - 1));
}
static inline int blocks(const struct gemsim* m, int count) { return (count + m->sizes.dim - 1) / m->sizes.dim; }
static inline int32_t wrapping_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

/* Ends the command with a reason, formatted as by printf, unless the condition holds. */
#define REQUIRE(m, condition, ...) ((condition) ? (void)0 : gemsim_refuse(m, __VA_ARGS__))
__attribute__((noreturn, format(printf, 2, 3))) void gemsim_refuse(struct gemsim* m, const char* format, ...);
/* Refuses a bit outside the masks, which is how a field that overflows shows. */
void gemsim_require_bits(struct gemsim* m, uint64_t rs1, uint64_t mask1, uint64_t rs2, uint64_t mask2);
/* Zeroed memory. Aborts if there is none. */
void* gemsim_allocate(size_t bytes);

/* memory.c: main memory, as commands see it. */
int8_t gemsim_read8(struct gemsim* m, uint64_t address);
int32_t gemsim_read32(struct gemsim* m, uint64_t address);
void gemsim_write8(struct gemsim* m, uint64_t address, int8_t value);
void gemsim_write32(struct gemsim* m, uint64_t address, int32_t value);
/* Carries out the stores, and checks that the core has left the inputs alone. */
void gemsim_settle_memory(struct gemsim* m);
void gemsim_free_pages(struct gemsim* m);

/* local.c: the scratchpad and the accumulator. */
int8_t gemsim_byte(struct gemsim* m, int row, int lane);
void gemsim_set_byte(struct gemsim* m, int row, int lane, int8_t value);
int8_t gemsim_pooled_byte(struct gemsim* m, int row, int lane);
int32_t gemsim_sum(struct gemsim* m, int row, int lane);
void gemsim_set_sum(struct gemsim* m, int row, int lane, int32_t value);
/* Finds room for a run's INPUT or WEIGHTS of `size` rows or, if nothing is loaded, the pinned copy. */
struct area gemsim_claim(struct gemsim* m, int operand, int id, int loads, int size, int rows, int columns);
int8_t* gemsim_element(const struct gemsim* m, const struct area* area, int row, int column);
void gemsim_end_run(struct gemsim* m, struct area input, struct area weights);

/* moves.c: configuration, and moves between main and local memory. */
int8_t gemsim_scale8(int32_t value, float scale);
/* A sum, scaled and activated as config_st says. */
int8_t gemsim_read_out(const struct gemsim* m, int32_t sum);
void gemsim_configure(struct gemsim* m, uint64_t rs1, uint64_t rs2);
void gemsim_move_in(struct gemsim* m, int state, uint64_t address, uint64_t block);
void gemsim_move_out(struct gemsim* m, uint64_t address, uint64_t block);
void gemsim_pool_out(struct gemsim* m, const struct pooling* pool, uint64_t address, int from_sums, int row, int lanes);

/* product.c and conv.c: the array. */
void gemsim_compute(struct gemsim* m, int takes_new_weights, uint64_t a, uint64_t d);
void gemsim_loop_ws(struct gemsim* m);
void gemsim_loop_conv_ws(struct gemsim* m);

/* An operand in local memory. */
struct block {
  int is_none, in_accumulator, adds, is_wide, row, columns, rows;
};
struct block gemsim_block(struct gemsim* m, uint64_t word);

#endif
