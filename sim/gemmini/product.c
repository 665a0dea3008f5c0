#include <string.h>

#include "machine.h"

static struct block array_block(struct gemsim* m, uint64_t word, int in_accumulator) {
  const struct block block = gemsim_block(m, word);
  REQUIRE(m, block.rows <= m->sizes.dim && block.columns <= m->sizes.dim,
          "a block of %d by %d is over the array's capacity", block.rows, block.columns);
  REQUIRE(m, block.is_none || block.in_accumulator == in_accumulator,
          "the array reads the scratchpad and writes the accumulator");
  return block;
}

static int8_t value_or_zero(struct gemsim* m, const struct block* block, int r, int c, int stride) {
  return r < block->rows && c < block->columns ? gemsim_byte(m, block->row + r * stride, c) : 0;
}

void gemsim_compute(struct gemsim* m, int takes_new_weights, uint64_t a_word, uint64_t d_word) {
  const int dim = m->sizes.dim;
  const struct block a = array_block(m, a_word, 0), b = array_block(m, m->preload_b, 0);
  const struct block c = array_block(m, m->preload_c, 1), d = array_block(m, d_word, 0);
  REQUIRE(m, m->execute.is_set && !m->execute.transposes, "compute needs a config_ex without transposes");
  REQUIRE(m, takes_new_weights || m->has_weights, "the array's weights are uninitialised");
  m->is_preloaded = 0;
  m->has_weights = 1;
  m->counts.array_slots += dim * dim * dim;
  for (int at = 0; takes_new_weights && at < dim * dim; ++at)
    m->array[at] = value_or_zero(m, &b, at / dim, at % dim, 1);
  for (int i = 0; i < c.rows; ++i) {
    for (int j = 0; j < c.columns; ++j) {
      const int row = c.row + i * m->execute.c_stride;
      int32_t sum = value_or_zero(m, &d, i, j, 1);
      for (int k = 0; k < dim; ++k) sum += value_or_zero(m, &a, i, k, m->execute.a_stride) * m->array[k * dim + j];
      gemsim_set_sum(m, row, j, c.adds ? wrapping_add(gemsim_sum(m, row, j), sum) : sum);
    }
  }
}

/* A matrix in main memory, with its pitch in elements, and the state that loads it. */
struct matrix {
  uint64_t address, pitch;
  int state;
};

static int32_t load_value(struct gemsim* m, const struct matrix* matrix, int is_narrow, int r, int c) {
  const struct load_config* config = &m->load[matrix->state];
  const uint64_t size = is_narrow ? 1 : 4, address = matrix->address + (r * matrix->pitch + c) * size;
  REQUIRE(m, config->is_set && config->stride == matrix->pitch * size && config->block_stride == m->sizes.dim,
          "load state %d does not have the pitch and block stride of loop_ws", matrix->state);
  return is_narrow ? gemsim_scale8(gemsim_read8(m, address), config->scale) : gemsim_read32(m, address);
}

static struct area load_factor(struct gemsim* m, const struct matrix* matrix, int id, int rows, int columns) {
  const int size = blocks(m, rows) * blocks(m, columns) * m->sizes.dim;
  const int is_transposed = m->execute.transposes >> matrix->state & 1;
  const struct area area = gemsim_claim(m, matrix->state, id, matrix->address != 0, size, rows, columns);
  if (matrix->address == 0) return area;
  for (int r = 0; r < rows; ++r)
    for (int c = 0; c < columns; ++c)
      *gemsim_element(m, &area, r, c) = (int8_t)load_value(m, matrix, 1, is_transposed ? c : r, is_transposed ? r : c);
  *(matrix->state == INPUT ? &m->counts.input_bytes : &m->counts.weight_bytes) += rows * columns;
  return area;
}

static void multiply(struct gemsim* m, const struct matrix* operands, int rows, int columns, int depth) {
  const uint64_t flags = m->rs1[8];
  const int dim = m->sizes.dim, accumulates = field(flags, 0, 0), is_narrow = field(flags, 2, 2);
  const int has_addend = operands[ADDEND].address != 0;
  REQUIRE(m,
          depth >= 1 && (blocks(m, rows) + blocks(m, columns)) * blocks(m, depth) * dim <= m->sizes.scratchpad_rows / 2,
          "loop_ws is over the scratchpad's capacity");
  REQUIRE(m,
          m->execute.is_set && m->execute.a_stride == 1 && m->execute.c_stride == 1 &&
              m->execute.transposes == field(m->rs2[8], 1, 0) && m->execute.transposes != 3,
          "loop_ws needs a config_ex with strides of 1 and its own transpose");
  REQUIRE(m, !has_addend || m->load[ADDEND].narrow == is_narrow, "load state 2 is narrow if and only if D is");
  REQUIRE(m, !accumulates || has_addend || (m->product_rows == rows && m->product_columns == columns),
          "loop_ws adds to sums that are uninitialised");
  const struct area a = load_factor(m, &operands[INPUT], field(flags, 19, 18), rows, depth);
  const struct area b = load_factor(m, &operands[WEIGHTS], field(flags, 17, 16), depth, columns);
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) {
      int32_t* sum = &m->product[i * columns + j];
      if (has_addend) *sum = load_value(m, &operands[ADDEND], is_narrow, i, j);
      if (!accumulates) *sum = 0;
      for (int k = 0; k < depth; ++k)
        *sum = wrapping_add(*sum, *gemsim_element(m, &a, i, k) * *gemsim_element(m, &b, k, j));
    }
  }
  m->counts.array_slots += (int64_t)blocks(m, rows) * blocks(m, columns) * blocks(m, depth) * dim * dim * dim;
  gemsim_end_run(m, a, b);
}

static void add_residual(struct gemsim* m, const struct matrix* operands, int rows, int columns, int depth) {
  REQUIRE(m, depth == 0 && operands[ADDEND].address == 0 && m->load[INPUT].narrow && m->load[WEIGHTS].narrow,
          "resadd needs K = 0, no D and narrow loads");
  for (int i = 0; i < rows; ++i)
    for (int j = 0; j < columns; ++j)
      m->product[i * columns + j] =
          load_value(m, &operands[INPUT], 1, i, j) + load_value(m, &operands[WEIGHTS], 1, i, j);
}

static void store_product(struct gemsim* m, int rows, int columns) {
  const uint64_t size = field(m->rs1[8], 1, 1) ? 4 : 1;
  REQUIRE(m, m->store.is_set && m->store.stride == m->rs2[13] * size && m->store.pool.stride == 0,
          "config_st does not have the pitch of C");
  for (int at = 0; at < rows * columns; ++at) {
    const uint64_t address = m->rs2[11] + at / columns * m->store.stride + at % columns * size;
    if (size == 4)
      gemsim_write32(m, address, m->product[at]);
    else
      gemsim_write8(m, address, gemsim_read_out(m, m->product[at]));
  }
}

/* The extent of I, J or K, whose fields start at bit `low`. */
static int extent(struct gemsim* m, int low) {
  const int padding = field(m->rs1[9], low + 15, low);
  REQUIRE(m, padding < m->sizes.dim, "a field overflows: loop_ws pads by less than a block");
  return field(m->rs2[9], low + 15, low) * m->sizes.dim - padding;
}

void gemsim_loop_ws(struct gemsim* m) {
  gemsim_require_bits(m, m->rs1[8], 0xf0007, m->rs2[8], 0x7);
  gemsim_require_bits(m, m->rs1[9], 0x7fff7fff7fff, m->rs2[9], 0x7fff7fff7fff);
  const int rows = extent(m, 0), columns = extent(m, 16), depth = extent(m, 32), is_resadd = field(m->rs2[8], 2, 2);
  const struct matrix operands[] = {
      {m->rs1[10], m->rs1[12], INPUT}, {m->rs2[10], m->rs2[12], WEIGHTS}, {m->rs1[11], m->rs1[13], ADDEND}};
  REQUIRE(m,
          rows >= 1 && columns >= 1 &&
              (int64_t)blocks(m, rows) * blocks(m, columns) * m->sizes.dim <= m->sizes.accumulator_rows / 2,
          "loop_ws is over the accumulator's capacity");
  REQUIRE(m, m->loop_in_flight != (is_resadd ? PRODUCT_LOOP : RESADD_LOOP),
          "a fence is missing between a product and a resadd");
  m->loop_in_flight = is_resadd ? RESADD_LOOP : PRODUCT_LOOP;
  /* Hardware chooses the rows of these sums, so no others survive. */
  memset(m->accumulator_is_set, 0, (size_t)m->sizes.accumulator_rows * m->sizes.dim);
  (is_resadd ? add_residual : multiply)(m, operands, rows, columns, depth);
  if (m->rs2[11] != 0) store_product(m, rows, columns);
  m->product_rows = m->rs2[11] != 0 ? 0 : rows;
  m->product_columns = columns;
}
