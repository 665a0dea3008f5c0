#include "machine.h"

/* One run of loop_conv_ws. `window_rows` and `window_columns` are what it keeps of the input, after downsampling. */
struct run {
  int in_rows, in_columns, in_channels, out_rows, out_columns, pool_out_rows, kernel_columns;
  int in_pitch, weight_pitch, out_pitch, stride, dilation;
  int batches, rows, columns, filters, taps_down, taps_across, channels;
  int up, down, left, right, window_rows, window_columns;
  int no_bias, is_depthwise, pixels_per_row, input_id, weights_id, pools, downsamples, relu;
  struct pooling pool;
  uint64_t weights, output, bias, input;
};

static struct run decode(struct gemsim* m) {
  const uint64_t *rs1 = m->rs1, *rs2 = m->rs2;
  gemsim_require_bits(m, rs1[15], 0xfff41, rs2[15], 0xb);
  gemsim_require_bits(m, rs1[16], 0x7fff7fff7fff7fff, rs2[16], 0xffff7fff7fff7fff);
  gemsim_require_bits(m, rs1[17], 0x7fff7fff7fffffff, rs2[17], 0x7fff7fff7fff7fff);
  gemsim_require_bits(m, rs1[18], 0x7fff7fff7fff7fff, rs2[18], 0x7fff7fffffff7fff);
  gemsim_require_bits(m, rs1[19], 0x7fff7fff1fe3fcff, rs2[19], 0x7fff7fff7fff7fff);
  struct run run = {.in_rows = field(rs1[16], 31, 16),
                    .in_columns = field(rs2[18], 15, 0),
                    .in_channels = field(rs1[16], 47, 32),
                    .out_rows = field(rs2[16], 15, 0),
                    .out_columns = field(rs2[16], 47, 32),
                    .pool_out_rows = field(rs2[16], 31, 16),
                    .kernel_columns = field(rs1[17], 63, 48),
                    .in_pitch = field(rs2[19], 63, 48),
                    .weight_pitch = field(rs2[19], 47, 32),
                    .out_pitch = field(rs2[19], 31, 16),
                    .stride = field(rs2[16], 55, 48),
                    .dilation = field(rs1[19], 7, 0),
                    .batches = field(rs2[17], 63, 48),
                    .rows = field(rs1[19], 63, 48),
                    .columns = field(rs2[19], 15, 0),
                    .filters = field(rs2[17], 15, 0),
                    .taps_down = field(rs1[18], 63, 48),
                    .taps_across = field(rs1[18], 47, 32),
                    .channels = field(rs1[18], 31, 16),
                    .up = field(rs2[18], 47, 32),
                    .down = field(rs2[18], 31, 24),
                    .left = field(rs1[18], 15, 0),
                    .right = field(rs2[18], 63, 48),
                    .no_bias = field(rs1[15], 0, 0),
                    .is_depthwise = field(rs1[15], 6, 6),
                    .pixels_per_row = field(rs1[15], 15, 8) ? field(rs1[15], 15, 8) : 1,
                    .input_id = field(rs1[15], 19, 18),
                    .weights_id = field(rs1[15], 17, 16),
                    .pools = !field(rs2[15], 0, 0),
                    .downsamples = field(rs2[15], 1, 1),
                    .relu = field(rs2[15], 3, 3),
                    .weights = rs1[20],
                    .output = rs2[20],
                    .bias = rs1[21],
                    .input = rs2[21]};
  run.pool = (struct pooling){field(rs1[17], 15, 8),
                              field(rs1[17], 31, 16),
                              field(rs1[19], 28, 21),
                              field(rs2[18], 23, 16),
                              field(rs1[17], 47, 32),
                              field(rs2[17], 47, 32),
                              field(rs2[17], 31, 16),
                              run.rows,
                              run.columns};
  run.window_rows = (run.rows * run.stride + run.dilation * (run.taps_down - 1)) >> run.downsamples;
  run.window_columns = (run.columns * run.stride + run.dilation * (run.taps_across - 1)) >> run.downsamples;
  return run;
}

static void check_capacity(struct gemsim* m, const struct run* run) {
  const double input = (double)blocks(m, run->channels) * run->batches * run->window_rows * run->window_columns;
  const double weights = (double)blocks(m, run->filters) * run->taps_down * run->taps_across * run->channels;
  const double sums = (double)blocks(m, run->filters) * run->batches * run->rows * run->columns;
  REQUIRE(m, sums > 0 && weights > 0 && run->stride > 0 && run->dilation > 0, "a size of the run is 0");
  REQUIRE(m, input + weights <= m->sizes.scratchpad_rows / 2,
          "a tile of %.0f + %.0f rows is over the capacity of half the scratchpad", input, weights);
  REQUIRE(m, sums <= m->sizes.accumulator_rows / 2, "a tile of %.0f rows is over the capacity of half the accumulator",
          sums);
}

static void check_form(struct gemsim* m, const struct run* run) {
  const int real_rows = (run->window_rows << run->downsamples) - run->up - run->down;
  const int real_columns = (run->window_columns << run->downsamples) - run->left - run->right;
  REQUIRE(m, real_rows > 0 && real_columns > 0, "the window is all padding");
  REQUIRE(m, real_rows <= run->in_rows && real_columns <= run->in_columns, "the window is larger than the input");
  REQUIRE(m,
          (double)run->batches * run->in_rows * run->in_columns * run->in_pitch <= UINT32_MAX &&
              (double)run->batches * run->out_rows * run->out_columns * run->out_pitch <= UINT32_MAX,
          "a field overflows: offsets have 32 bits");
  REQUIRE(m,
          m->execute.is_set && !m->execute.transposes && m->execute.c_stride == 1 &&
              m->execute.a_stride == run->stride >> run->downsamples,
          "config_ex does not have the run's stride");
  REQUIRE(m, !run->is_depthwise || (run->channels == 1 && run->filters == 1), "dw takes one channel");
  REQUIRE(m,
          !run->downsamples ||
              (run->stride == 2 && run->taps_down == 1 && run->taps_across == 1 && !run->pools &&
               run->up + run->down + run->left + run->right == 0 && (run->in_rows | run->in_columns) % 2 == 0),
          "downsampling needs a 1x1 kernel, stride 2, even sizes, no padding and no pooling");
  if (run->pixels_per_row == 1) return;
  REQUIRE(m,
          run->pixels_per_row * run->channels <= m->sizes.dim && run->pixels_per_row <= run->taps_across &&
              run->dilation == 1,
          "%d pixels cannot share a row", run->pixels_per_row);
  REQUIRE(m, run->input_id == 0, "the input may not be pinned when pixels share a row");
}

static int pixel_count(const struct run* run) { return run->batches * run->rows * run->columns; }

static int sum_row(const struct gemsim* m, const struct run* run, int pixel, int filter) {
  return m->accumulator_half * m->sizes.accumulator_rows / 2 + filter / m->sizes.dim * pixel_count(run) + pixel;
}

static void load_bias(struct gemsim* m, const struct run* run) {
  REQUIRE(m, !m->bias_awaits_output, "the bias before this one has not been paired with an output");
  m->bias_awaits_output = 1;
  m->load[ADDEND].is_set = 0;
  for (int o = 0; o < run->filters; ++o) {
    const int32_t bias = run->no_bias ? 0 : gemsim_read32(m, run->bias + 4 * o);
    for (int pixel = 0; pixel < pixel_count(run); ++pixel)
      gemsim_set_sum(m, sum_row(m, run, pixel, o), o % m->sizes.dim, bias);
  }
}

static struct area load_input(struct gemsim* m, const struct run* run) {
  const int height = run->window_rows, width = run->window_columns, pixels = run->batches * height * width;
  const struct area area =
      gemsim_claim(m, INPUT, run->input_id, run->input != 0, blocks(m, run->channels) * pixels, pixels, run->channels);
  if (run->input == 0) return area;
  m->load[INPUT].is_set = 0;
  for (int pixel = 0; pixel < pixels; ++pixel) {
    const int b = pixel / width / height, y = pixel / width % height, x = pixel % width;
    const int is_real = y >= run->up && y < height - run->down && x >= run->left && x < width - run->right;
    const int64_t row = (int64_t)b * run->in_rows + (y << run->downsamples) - run->up;
    const uint64_t address = run->input + (row * run->in_columns + (x << run->downsamples) - run->left) * run->in_pitch;
    for (int k = 0; k < run->channels; ++k)
      *gemsim_element(m, &area, pixel, k) = is_real ? gemsim_read8(m, address + k) : 0;
    if (is_real) m->counts.input_bytes += run->channels;
  }
  return area;
}

static struct area load_weights(struct gemsim* m, const struct run* run) {
  const int depth = run->taps_down * run->taps_across * run->channels;
  const struct area area = gemsim_claim(m, WEIGHTS, run->weights_id, run->weights != 0, blocks(m, run->filters) * depth,
                                        depth, run->filters);
  if (run->weights == 0) return area;
  m->load[WEIGHTS].is_set = 0;
  m->counts.weight_bytes += depth * run->filters;
  for (int row = 0; row < depth; ++row) {
    const int tap = row / run->channels, k = row % run->channels;
    const int64_t place = tap / run->taps_across * run->kernel_columns + tap % run->taps_across;
    const int64_t offset = run->is_depthwise ? place : (place * run->in_channels + k) * run->weight_pitch;
    for (int o = 0; o < run->filters; ++o)
      *gemsim_element(m, &area, row, o) = gemsim_read8(m, run->weights + offset + o);
  }
  return area;
}

/* Adds one pixel's products to `lanes` neighbouring sums, of which the first is that of `filter`. */
static void accumulate(struct gemsim* m, const struct run* run, const struct area* input, const struct area* weights,
                       int pixel, int filter, int lanes) {
  const int dim = m->sizes.dim, stride = run->stride >> run->downsamples, row = sum_row(m, run, pixel, filter);
  const int b = pixel / run->columns / run->rows, y = pixel / run->columns % run->rows, x = pixel % run->columns;
  const int corner = (b * run->window_rows + y * stride) * run->window_columns + x * stride;
  const int8_t* weight = gemsim_element(m, weights, 0, filter);
  int32_t sums[lanes];
  for (int lane = 0; lane < lanes; ++lane) sums[lane] = gemsim_sum(m, row, lane);
  for (int tap = 0; tap < run->taps_down * run->taps_across; ++tap) {
    const int source = corner + (tap / run->taps_across * run->window_columns + tap % run->taps_across) * run->dilation;
    for (int k = 0; k < run->channels; ++k, weight += dim) {
      const int8_t value = *gemsim_element(m, input, source, k);
      for (int lane = 0; lane < lanes; ++lane) sums[lane] = wrapping_add(sums[lane], value * weight[lane]);
    }
  }
  for (int lane = 0; lane < lanes; ++lane) gemsim_set_sum(m, row, lane, sums[lane]);
}

static void store(struct gemsim* m, const struct run* run, int filter, int lanes) {
  for (int64_t b = 0; run->pools && b < run->batches; ++b) {
    gemsim_pool_out(m, &run->pool, run->output + b * run->pool_out_rows * run->pool.out_pitch * run->out_pitch + filter,
                    1, sum_row(m, run, (int)b * run->rows * run->columns, filter), lanes);
  }
  for (int pixel = 0; !run->pools && pixel < pixel_count(run); ++pixel) {
    const int64_t b = pixel / run->columns / run->rows, y = pixel / run->columns % run->rows, x = pixel % run->columns;
    const uint64_t address = run->output + ((b * run->out_rows + y) * run->out_columns + x) * run->out_pitch + filter;
    for (int lane = 0; lane < lanes; ++lane)
      gemsim_write8(m, address + lane, gemsim_read_out(m, gemsim_sum(m, sum_row(m, run, pixel, filter), lane)));
  }
}

static void check_output(struct gemsim* m, const struct run* run) {
  REQUIRE(m, m->bias_awaits_output, "an output is not paired with a bias");
  REQUIRE(m,
          m->store.is_set && m->store.stride == (uint64_t)run->out_pitch && m->store.relu == run->relu &&
              m->store.pool.stride == 0,
          "config_st does not have the run's pitch and activation");
}

void gemsim_loop_conv_ws(struct gemsim* m) {
  const struct run run = decode(m);
  const int dim = m->sizes.dim;
  check_capacity(m, &run);
  check_form(m, &run);
  if (run.bias != 0) load_bias(m, &run);
  if (run.output != 0) check_output(m, &run);
  const struct area input = load_input(m, &run), weights = load_weights(m, &run);
  for (int filter = 0; filter < run.filters; filter += dim) {
    const int lanes = run.filters - filter < dim ? run.filters - filter : dim;
    for (int pixel = 0; pixel < pixel_count(&run); ++pixel) accumulate(m, &run, &input, &weights, pixel, filter, lanes);
    if (run.output != 0) store(m, &run, filter, lanes);
  }
  if (run.output != 0) {
    m->bias_awaits_output = 0;
    m->accumulator_half ^= 1;
  }
  const int taps = run.taps_down * ((run.taps_across + run.pixels_per_row - 1) / run.pixels_per_row);
  m->counts.array_slots += (int64_t)run.batches * run.rows * blocks(m, run.columns) * blocks(m, run.filters) * taps *
                           blocks(m, run.channels) * dim * dim * dim;
  gemsim_end_run(m, input, weights);
}
