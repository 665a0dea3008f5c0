#include <string.h>

#include "machine.h"

static int half_rows(const struct gemsim* m) { return m->sizes.scratchpad_rows / 2; }

static size_t lane_index(struct gemsim* m, const char* memory, int rows, int row, int lane) {
  REQUIRE(m, row < rows, "row %d is beyond the %s's capacity of %d", row, memory, rows);
  return (size_t)row * m->sizes.dim + lane;
}

/* Whether two areas can share a row. With id 0 the machine may choose either half. */
static int may_overlap(const struct area* a, const struct area* b) {
  return (a->id == 0 || b->id == 0 || a->half == b->half) && a->first < b->first + b->size &&
         b->first < a->first + a->size;
}

static void unpin_under(struct gemsim* m, const struct area* written) {
  for (int operand = INPUT; operand <= WEIGHTS; ++operand)
    for (int half = 0; half < 2; ++half)
      if (may_overlap(&m->pinned[operand][half], written)) memset(&m->pinned[operand][half], 0, sizeof *written);
}

int8_t gemsim_byte(struct gemsim* m, int row, int lane) {
  const size_t at = lane_index(m, "scratchpad", m->sizes.scratchpad_rows, row, lane);
  REQUIRE(m, m->scratchpad_is_set[at], "lane %d of scratchpad row %d is uninitialised", lane, row);
  return m->scratchpad[at];
}

int8_t gemsim_pooled_byte(struct gemsim* m, int row, int lane) {
  const int8_t value = gemsim_byte(m, row, lane);
  REQUIRE(m, m->unfenced_use[row] != ROW_LOADED,
          "a fence is missing: a pooled store may overtake the load of scratchpad row %d", row);
  m->unfenced_use[row] = ROW_POOLED;
  return value;
}

static void mark_loaded(struct gemsim* m, int row) {
  REQUIRE(m, m->unfenced_use[row] != ROW_POOLED,
          "a fence is missing: a load may overtake the pooled store of scratchpad row %d", row);
  m->unfenced_use[row] = ROW_LOADED;
}

void gemsim_set_byte(struct gemsim* m, int row, int lane, int8_t value) {
  const size_t at = lane_index(m, "scratchpad", m->sizes.scratchpad_rows, row, lane);
  const int half = row / half_rows(m);
  unpin_under(m, &(struct area){.id = half + 1, .half = half, .first = row % half_rows(m), .size = 1});
  mark_loaded(m, row);
  m->scratchpad_is_set[at] = 1;
  m->scratchpad[at] = value;
}

int32_t gemsim_sum(struct gemsim* m, int row, int lane) {
  const size_t at = lane_index(m, "accumulator", m->sizes.accumulator_rows, row, lane);
  REQUIRE(m, m->accumulator_is_set[at], "lane %d of accumulator row %d is uninitialised", lane, row);
  return m->accumulator[at];
}

void gemsim_set_sum(struct gemsim* m, int row, int lane, int32_t value) {
  const size_t at = lane_index(m, "accumulator", m->sizes.accumulator_rows, row, lane);
  m->product_rows = 0;
  m->accumulator_is_set[at] = 1;
  m->accumulator[at] = value;
}

struct area gemsim_claim(struct gemsim* m, int operand, int id, int loads, int size, int rows, int columns) {
  const char* name = operand == INPUT ? "input" : "weights";
  REQUIRE(m, id <= 2, "the %s's id is %d", name, id);
  const struct area area = {id,     id ? id - 1 : m->free_half, operand == INPUT ? 0 : half_rows(m) - size, size, rows,
                            columns};
  if (!loads) {
    REQUIRE(m, id != 0, "the run reuses %s that no id has pinned", name);
    REQUIRE(m, memcmp(&m->pinned[operand][area.half], &area, sizeof area) == 0,
            "id %d does not hold %s of this shape: it is uninitialised or overwritten", id, name);
    return area;
  }
  for (int other = INPUT; other <= WEIGHTS; ++other) {
    const struct area* used = &m->in_flight[other];
    REQUIRE(m, (id == 0 && used->id == 0) || !may_overlap(&area, used),
            "the run loads its %s over rows that the run before may still be using", name);
  }
  unpin_under(m, &area);
  if (id != 0) m->pinned[operand][area.half] = area;
  /* A run's layout is the machine's own business, so plain commands may not count on these rows. */
  for (int half = 0; half < 2; ++half) {
    if (id != 0 && half != area.half) continue;
    const int first = half * half_rows(m) + area.first;
    memset(m->scratchpad_is_set + (size_t)first * m->sizes.dim, 0, (size_t)size * m->sizes.dim);
    for (int row = first; row < first + size; ++row) mark_loaded(m, row);
  }
  return area;
}

int8_t* gemsim_element(const struct gemsim* m, const struct area* area, int row, int column) {
  const int dim = m->sizes.dim, local_row = area->half * half_rows(m) + area->first + column / dim * area->rows + row;
  return m->scratchpad + (size_t)local_row * dim + column % dim;
}

void gemsim_end_run(struct gemsim* m, struct area input, struct area weights) {
  m->in_flight[INPUT] = input;
  m->in_flight[WEIGHTS] = weights;
  m->free_half ^= 1;
  m->has_weights = 0;
}

struct block gemsim_block(struct gemsim* m, uint64_t word) {
  if ((uint32_t)word == UINT32_MAX) return (struct block){.is_none = 1};
  REQUIRE(m, field(word, 28, 14) == 0, "a field overflows: a local row has 14 bits");
  return (struct block){.in_accumulator = field(word, 31, 31),
                        .adds = field(word, 30, 30),
                        .is_wide = field(word, 29, 29),
                        .row = field(word, 13, 0),
                        .columns = field(word, 47, 32),
                        .rows = field(word, 63, 48)};
}
