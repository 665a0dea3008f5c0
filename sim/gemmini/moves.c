#include <math.h>
#include <string.h>

#include "machine.h"

/* The bytes that one request to memory can carry. */
enum { WIDEST_MOVE = 64 };

static float high_float(uint64_t word) {
  const uint32_t bits = (uint32_t)(word >> 32);
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

int8_t gemsim_scale8(int32_t value, float scale) {
  const float product = (float)value * scale;
  return (int8_t)fminf(fmaxf(rintf(product), INT8_MIN), INT8_MAX);
}

int8_t gemsim_read_out(const struct gemsim* m, int32_t sum) {
  const int8_t value = gemsim_scale8(sum, m->store.scale);
  return m->store.relu && value < 0 ? 0 : value;
}

static void configure_store(struct gemsim* m, uint64_t rs1, uint64_t rs2) {
  gemsim_require_bits(m, rs1, field(rs1, 5, 4) ? 0xffffffffff000ff7 : 0x7, rs2, UINT64_MAX);
  const struct pooling pool = {field(rs1, 5, 4),   field(rs1, 7, 6),   field(rs1, 9, 8),
                               field(rs1, 11, 10), field(rs1, 31, 24), field(rs1, 39, 32),
                               field(rs1, 47, 40), field(rs1, 55, 48), field(rs1, 63, 56)};
  m->store = (struct store_config){1, field(rs1, 2, 2), high_float(rs2), (uint32_t)rs2, pool};
  REQUIRE(m, !m->store.relu || m->store.scale > 0, "ReLU needs a positive scale, as hardware applies it first");
}

void gemsim_configure(struct gemsim* m, uint64_t rs1, uint64_t rs2) {
  switch (field(rs1, 1, 0)) {
    case 0:
      gemsim_require_bits(m, rs1, 0xffff0304, rs2, 0xffff000000000000);
      REQUIRE(m, field(rs1, 2, 2), "only the weight-stationary mode is simulated");
      m->execute = (struct execute_config){1, field(rs1, 9, 8), field(rs1, 31, 16), field(rs2, 63, 48)};
      break;
    case 1:
      gemsim_require_bits(m, rs1, 0xffffffff3fffff1d, rs2, UINT32_MAX);
      REQUIRE(m, field(rs1, 4, 3) <= 2 && field(rs1, 15, 8) == 1,
              "config_ld needs a state of 0 to 2 and a repeat of 1");
      m->load[field(rs1, 4, 3)] = (struct load_config){1, field(rs1, 2, 2), field(rs1, 31, 16), high_float(rs1), rs2};
      break;
    case 2: configure_store(m, rs1, rs2); break;
    default: gemsim_refuse(m, "there is no configuration 3");
  }
}

static void require_move_size(struct gemsim* m, const struct block* block, int is_narrow) {
  const int dim = m->sizes.dim, widest = is_narrow && dim < WIDEST_MOVE ? WIDEST_MOVE : dim;
  REQUIRE(m, block->rows >= 1 && block->rows <= dim && block->columns >= 1 && block->columns <= widest,
          "a move of %d by %d is over the capacity of %d by %d", block->rows, block->columns, dim, widest);
}

void gemsim_move_in(struct gemsim* m, int state, uint64_t address, uint64_t word) {
  const struct load_config* config = &m->load[state];
  const struct block block = gemsim_block(m, word);
  const int is_narrow = !block.in_accumulator || config->narrow;
  REQUIRE(m, config->is_set, "load state %d is not configured, or a run has overwritten it", state);
  require_move_size(m, &block, is_narrow);
  REQUIRE(m, block.rows <= config->block_stride, "a move has more rows than its block stride");
  for (int c = 0; c < block.columns; ++c) {
    int32_t value = 0;
    for (int r = 0; r < block.rows; ++r) {
      const uint64_t line = address + r * config->stride;
      const int row = block.row + r + c / m->sizes.dim * config->block_stride, lane = c % m->sizes.dim;
      if (address != 0 && (r == 0 || config->stride != 0))
        value = is_narrow ? gemsim_scale8(gemsim_read8(m, line + c), config->scale) : gemsim_read32(m, line + 4 * c);
      if (block.in_accumulator)
        gemsim_set_sum(m, row, lane, block.adds ? wrapping_add(gemsim_sum(m, row, lane), value) : value);
      else
        gemsim_set_byte(m, row, lane, (int8_t)value);
    }
  }
}

static int8_t narrow_value(struct gemsim* m, int from_sums, int row, int lane) {
  return from_sums ? gemsim_read_out(m, gemsim_sum(m, row, lane)) : gemsim_byte(m, row, lane);
}

static int8_t window_maximum(struct gemsim* m, const struct pooling* pool, int top, int left, int from_sums, int row,
                             int lane) {
  int8_t largest = INT8_MIN;
  for (int y = top; y < top + pool->size; ++y) {
    for (int x = left; x < left + pool->size; ++x) {
      const int is_inside = y >= 0 && y < pool->rows && x >= 0 && x < pool->columns;
      const int at = row + y * pool->columns + x;
      const int8_t value = !is_inside ? 0 : from_sums ? narrow_value(m, 1, at, lane) : gemsim_pooled_byte(m, at, lane);
      if (value > largest) largest = value;
    }
  }
  return largest;
}

/* The counter of a store's requests is just wide enough for the number of rows in the larger memory. */
static int request_bits(const struct gemsim* m) {
  int bits = 0;
  while ((m->sizes.scratchpad_rows | m->sizes.accumulator_rows) >> bits) ++bits;
  return bits;
}

void gemsim_pool_out(struct gemsim* m, const struct pooling* pool, uint64_t address, int from_sums, int row,
                     int lanes) {
  REQUIRE(m,
          pool->size >= 1 && pool->size <= 3 && pool->stride >= 1 && pool->stride <= 3 && (pool->up | pool->left) <= 3,
          "a field overflows: pooling has a size, stride and padding of at most 3");
  REQUIRE(m, (pool->rows | pool->columns | pool->out_rows | pool->out_columns | pool->out_pitch) <= 255,
          "a field overflows: pooling has at most 255 rows and columns");
  const int requests = pool->out_rows * pool->out_columns * pool->size * pool->size;
  REQUIRE(m, requests >> request_bits(m) == 0, "a counter overflows: a pooled store's %d requests must fit in %d bits",
          requests, request_bits(m));
  for (int y = 0; y < pool->out_rows; ++y)
    for (int x = 0; x < pool->out_columns; ++x)
      for (int lane = 0; lane < lanes; ++lane)
        gemsim_write8(
            m, address + (y * pool->out_pitch + x) * m->store.stride + lane,
            window_maximum(m, pool, y * pool->stride - pool->up, x * pool->stride - pool->left, from_sums, row, lane));
}

void gemsim_move_out(struct gemsim* m, uint64_t address, uint64_t word) {
  struct block block = gemsim_block(m, word);
  const int dim = m->sizes.dim, is_wide = block.in_accumulator && block.is_wide;
  REQUIRE(m, m->store.is_set, "stores are not configured");
  if (m->store.pool.stride != 0) {
    block.rows = 1;
    require_move_size(m, &block, 0);
    REQUIRE(m, !is_wide, "pooling cannot read out int32");
    gemsim_pool_out(m, &m->store.pool, address, block.in_accumulator, block.row, block.columns);
    return;
  }
  require_move_size(m, &block, !is_wide);
  for (int r = 0; r < block.rows; ++r) {
    for (int c = 0; c < block.columns; ++c) {
      const uint64_t line = address + r * m->store.stride;
      const int row = block.row + r + c / dim * dim;
      if (is_wide)
        gemsim_write32(m, line + 4 * c, gemsim_sum(m, row, c % dim));
      else
        gemsim_write8(m, line + c, narrow_value(m, block.in_accumulator, row, c % dim));
    }
  }
}
