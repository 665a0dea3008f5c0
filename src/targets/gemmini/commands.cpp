#include "targets/gemmini/commands.h"

namespace convmill::gemmini::c_text {

const std::string_view prologue = R"c(
#ifndef GEMMINI_COMMAND
#define @OWNS_COMMAND
#define GEMMINI_COMMAND(funct, rs1, rs2) \
  __asm__ volatile(".insn r 0x7b, 3, %2, x0, %0, %1" : : "r"((uint64_t)(rs1)), "r"((uint64_t)(rs2)), "i"(funct) : "memory")
#endif
#ifndef GEMMINI_FENCE
#define @OWNS_FENCE
#define GEMMINI_FENCE() __asm__ volatile("fence" : : : "memory")
#endif
)c";

const std::string_view epilogue = R"c(#ifdef @OWNS_COMMAND
#undef @OWNS_COMMAND
#undef GEMMINI_COMMAND
#endif
#ifdef @OWNS_FENCE
#undef @OWNS_FENCE
#undef GEMMINI_FENCE
#endif
)c";

const std::string_view moves =
    R"c(static inline uint64_t @field(ptrdiff_t value, int low) { return (uint64_t)value << low; }
static inline ptrdiff_t @least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

static inline uint64_t @block(uint32_t address, ptrdiff_t columns, ptrdiff_t rows) {
  return address | @field(columns, 32) | @field(rows, 48);
}

/* With a scale of 1.0. */
static inline void @config_ld(int state, ptrdiff_t dim, ptrdiff_t stride) {
  GEMMINI_COMMAND(0, 1 | @field(state, 3) | @field(1, 8) | @field(dim, 16) | @field(0x3f800000, 32), @field(stride, 0));
})c";

const std::string_view runs = R"c(/* A layer. One run takes `run_taps_down` rows of taps and `run_channels` channels. */
struct @conv {
  ptrdiff_t dim, in_rows, in_columns, in_pitch, out_rows, out_columns, out_pitch, channels, filters;
  ptrdiff_t taps_down, taps_across, stride, dilation, row_dilation, run_taps_down, run_channels;
  ptrdiff_t pixels_per_row, downsamples, relu, scale_bits, has_odd_tiles;
};

/* One tile. An id pins its first run's operand, and later runs alternate; 0 pins nothing. */
struct @tile {
  ptrdiff_t batch, rows, columns, filters, channels, top, left;
  ptrdiff_t input_id, loads_input, weights_id, loads_weights, is_first, is_last;
};

static void @configure(const struct @conv *l, ptrdiff_t out_bytes) {
  GEMMINI_FENCE();
  GEMMINI_COMMAND(0, 4 | @field(l->stride >> l->downsamples, 16), @field(1, 48));
  GEMMINI_COMMAND(0, 2 | @field(l->relu, 2), @field(l->out_pitch * out_bytes, 0) | @field(l->scale_bits, 32));
}

/* The padding after a window that starts at `first`. What the stride adds to it counts too, and so is not loaded. */
static ptrdiff_t @pad_after(const struct @conv *l, ptrdiff_t first, ptrdiff_t results, ptrdiff_t taps, ptrdiff_t extent) {
  const ptrdiff_t end = first + (results - 1) * l->stride + (taps - 1) * l->dilation + 1;
  return l->downsamples ? 0 : end - @least(end, extent) + l->stride - 1;
}

/* One loop_conv_ws. `input` is the corner of the image, and a null pointer skips that operand's move. */
static void @loop_conv_ws(const struct @conv *l, const struct @tile *t, const int8_t *input, const int8_t *weights,
    const int32_t *bias, int8_t *output) {
  const ptrdiff_t up = -@least(t->top, 0), down = @pad_after(l, t->top, t->rows, l->run_taps_down, l->in_rows);
  const ptrdiff_t left = -@least(t->left, 0), right = @pad_after(l, t->left, t->columns, l->taps_across, l->in_columns);
  if (input) input += ((t->top + up) * l->in_columns + t->left + left) * l->in_pitch;
  GEMMINI_COMMAND(16, @field(l->in_rows, 16) | @field(l->channels, 32),
      @field(l->out_rows, 0) | @field(l->out_rows, 16) | @field(l->out_columns, 32) | @field(l->stride, 48));
  GEMMINI_COMMAND(17, @field(1, 8) | @field(1, 16) | @field(l->out_columns, 32) | @field(l->taps_across, 48),
      @field(t->filters, 0) | @field(t->columns, 16) | @field(t->rows, 32) | @field(t->batch, 48));
  GEMMINI_COMMAND(18, @field(left, 0) | @field(t->channels, 16) | @field(l->taps_across, 32) | @field(l->run_taps_down, 48),
      @field(l->in_columns, 0) | @field(down, 24) | @field(up, 32) | @field(right, 48));
  GEMMINI_COMMAND(19, @field(l->dilation, 0) | @field(t->rows, 48),
      @field(t->columns, 0) | @field(l->out_pitch, 16) | @field(l->filters, 32) | @field(l->in_pitch, 48));
  GEMMINI_COMMAND(20, (uintptr_t)weights, (uintptr_t)output);
  GEMMINI_COMMAND(21, (uintptr_t)bias, (uintptr_t)input);
  GEMMINI_COMMAND(15, @field(l->pixels_per_row, 8) | @field(t->weights_id, 16) | @field(t->input_id, 18),
      1 | @field(l->downsamples, 1) | @field(l->relu, 3));
}

/* All the runs of a tile. The first takes the bias, and the last the output. */
static void @sum_tile(const struct @conv *l, const struct @tile *t, const int8_t *input, const int8_t *weights,
    const int32_t *bias, int8_t *output) {
  struct @tile run = *t;
  for (ptrdiff_t r = 0; r < l->taps_down; r += l->run_taps_down) {
    for (ptrdiff_t c = 0; c < t->channels; c += l->run_channels) {
      const int is_last = r + l->run_taps_down == l->taps_down && c + l->run_channels >= t->channels;
      run.top = t->top + r * l->row_dilation;
      run.channels = @least(l->run_channels, t->channels - c);
      @loop_conv_ws(l, &run, t->loads_input ? input + c : NULL,
          t->loads_weights ? weights + (r * l->taps_across * l->channels + c) * l->filters : NULL,
          r + c == 0 ? bias : NULL, is_last ? output : NULL);
      run.input_id = (3 - run.input_id) % 3;
      run.weights_id = (3 - run.weights_id) % 3;
    }
  }
})c";

const std::string_view conv_int32 =
    R"c(/* The runs have neither bias nor output, so the sums stay in the accumulator's first half, and are moved by hand. */
static void @conv_int32(const struct @conv *l, const struct @tile *t, const int8_t *input, const int8_t *weights,
    const int32_t *bias, int32_t *output) {
  const ptrdiff_t pixels = t->batch * t->rows * t->columns;
  const ptrdiff_t line = t->columns < l->out_columns ? t->columns : t->rows < l->out_rows ? t->rows * t->columns : pixels;
  if (t->is_first) @configure(l, 4);
  @config_ld(2, l->dim, 0);
  for (ptrdiff_t k = 0; k < t->filters; k += l->dim)
    for (ptrdiff_t p = 0; p < pixels; p += l->dim)
      GEMMINI_COMMAND(14, (uintptr_t)(bias + k), @block(0x80000000u | (uint32_t)(k / l->dim * pixels + p),
          @least(l->dim, t->filters - k), @least(l->dim, pixels - p)));
  @sum_tile(l, t, input, weights, NULL, NULL);
  for (ptrdiff_t k = 0; k < t->filters; k += l->dim) {
    for (ptrdiff_t p = 0, count; p < pixels; p += count) {
      const ptrdiff_t row = p / t->columns / t->rows * l->out_rows + p / t->columns % t->rows;
      count = @least(l->dim, line - p % line);
      GEMMINI_COMMAND(3, (uintptr_t)(output + (row * l->out_columns + p % t->columns) * l->out_pitch + k),
          @block(0xa0000000u | (uint32_t)(k / l->dim * pixels + p), @least(l->dim, t->filters - k), count));
    }
  }
  GEMMINI_FENCE();
})c";

const std::string_view conv_int8 =
    R"c(/* Each output flips the half of the accumulator in use, and no command resets it: one more, of a single value, does. */
static void @restore_half(void) {
  static const struct @conv l = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0};
  static const struct @tile t = {1, 1, 1, 1, 1, 0, 0, 0, 1, 0, 1, 0, 0};
  static const int8_t factor = 0;
  static const int32_t bias = 0;
  int8_t unused;
  @configure(&l, 1);
  @loop_conv_ws(&l, &t, &factor, &factor, &bias, &unused);
  GEMMINI_FENCE();
}

static void @conv_int8(const struct @conv *l, const struct @tile *t, const int8_t *input, const int8_t *weights,
    const int32_t *bias, int8_t *output) {
  if (t->is_first) @configure(l, 1);
  @sum_tile(l, t, input, weights, bias, output);
  if (t->is_last && l->has_odd_tiles) @restore_half();
  if (t->is_last) GEMMINI_FENCE();
})c";

const std::string_view max_pool =
    R"c(/* A layer. `lowest` is a row of -128, which is loaded as the padding, since the hardware's own would be 0. */
struct @pool {
  ptrdiff_t dim, in_rows, in_columns, pitch, out_columns, size, stride;
  int8_t lowest[64];
};

static void @max_pool(const struct @pool *l, ptrdiff_t rows, ptrdiff_t channels, ptrdiff_t top, ptrdiff_t left,
    ptrdiff_t is_first, const int8_t *input, int8_t *output) {
  const ptrdiff_t height = (rows - 1) * l->stride + l->size, width = (l->out_columns - 1) * l->stride + l->size;
  if (is_first) {
    GEMMINI_FENCE();
    @config_ld(0, l->dim, l->pitch);
    @config_ld(1, l->dim, 0);
  }
  for (ptrdiff_t y = top; y < top + height; ++y) {
    for (ptrdiff_t x = left, count; x < left + width; x += count) {
      const uint32_t row = (uint32_t)((y - top) * width + x - left);
      count = @least(@least(l->dim, left + width - x), x < 0 ? -x : x < l->in_columns ? l->in_columns - x : l->dim);
      if (y >= 0 && y < l->in_rows && x >= 0 && x < l->in_columns)
        GEMMINI_COMMAND(2, (uintptr_t)(input + (y * l->in_columns + x) * l->pitch), @block(row, channels, count));
      else
        GEMMINI_COMMAND(1, (uintptr_t)l->lowest, @block(row, channels, count));
    }
  }
  /* Hardware does not order a pooled store with loads to the scratchpad, whether they come before it or after. */
  GEMMINI_FENCE();
  GEMMINI_COMMAND(0, 2 | @field(l->stride, 4) | @field(l->size, 6) | @field(l->out_columns, 24) | @field(rows, 32) |
      @field(l->out_columns, 40) | @field(height, 48) | @field(width, 56), @field(l->pitch, 0) | @field(0x3f800000, 32));
  GEMMINI_COMMAND(3, (uintptr_t)output, @block(0, channels, 1));
  GEMMINI_FENCE();
})c";

}  // namespace convmill::gemmini::c_text
