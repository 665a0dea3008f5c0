#include <math.h>

#include "arm_nnfunctions.h"

static int8_t limited(int64_t value, limits range) {
  return value < range.low ? range.low : value > range.high ? range.high : value;
}

/* With `filters` on each channel if it is depthwise, and otherwise 0. */
static int convolve(cmsis_nn_conv_params p, int filters, cmsis_nn_quant_params q, TENSORS) {
  for (int at = 0; at < out->h * out->w * out->c; ++at) {
    const int k = at % out->c, column = at / out->c % out->w, row = at / out->c / out->w;
    int64_t sum = bias[k];
    for (int tap = 0; tap < taps->h * taps->w; ++tap) {
      const int i = row * p.stride.h - p.padding.h + tap / taps->w * p.dilation.h;
      const int j = column * p.stride.w - p.padding.w + tap % taps->w * p.dilation.w;
      if (i < 0 || i >= in->h || j < 0 || j >= in->w) continue;
      const int8_t* pixel = x + (i * in->w + j) * in->c;
      if (filters > 0) sum += (pixel[k / filters] + p.in_offset) * w[tap * out->c + k];
      for (int c = 0; c < in->c && filters == 0; ++c)
        sum += (pixel[c] + p.in_offset) * w[(k * taps->h * taps->w + tap) * in->c + c];
    }
    const int own = q.is_per_channel ? k : 0, places = -q.shifts[own];
    const int64_t high = (sum * q.multipliers[own] + (1 << 30)) >> 31;
    y[at] = limited(((high + (1 << places >> 1) - (high < 0)) >> places) + p.out_offset, p.limits);
  }
  return biases->c != out->c;
}

int arm_convolve_wrapper_s8(const cmsis_nn_context* context, const cmsis_nn_conv_params* p,
                            const cmsis_nn_per_channel_quant_params* q, TENSORS) {
  return convolve(*p, 0, (cmsis_nn_quant_params){q->multipliers, q->shifts, 1}, in, x, taps, w, biases, bias, out, y);
}

int arm_depthwise_conv_wrapper_s8(const cmsis_nn_context* context, const cmsis_nn_dw_conv_params* p,
                                  const cmsis_nn_per_channel_quant_params* q, TENSORS) {
  const cmsis_nn_conv_params plain = {p->in_offset, p->out_offset, p->stride, p->padding, p->dilation, p->limits};
  const cmsis_nn_quant_params scales = {q->multipliers, q->shifts, 1};
  return convolve(plain, p->filters, scales, in, x, taps, w, biases, bias, out, y);
}

int arm_fully_connected_wrapper_s8(const cmsis_nn_context* context, const cmsis_nn_fc_params* p,
                                   const cmsis_nn_quant_params* q, TENSORS) {
  const cmsis_nn_conv_params plain = {p->in_offset, p->out_offset, {1, 1}, {0, 0}, {1, 1}, p->limits};
  return convolve(plain, 0, *q, in, x, taps, w, biases, bias, out, y);
}

/* Only of a whole image. */
int arm_avgpool_s8(const cmsis_nn_context* context, const cmsis_nn_pool_params* p, const cmsis_nn_dims* in,
                   const int8_t* x, const cmsis_nn_dims* taps, const cmsis_nn_dims* out, int8_t* y) {
  for (int c = 0; c < out->c; ++c) {
    double sum = 0;
    for (int at = 0; at < taps->h * taps->w; ++at) sum += x[at * in->c + c];
    y[c] = limited(lround(sum / (taps->h * taps->w)), p->limits);
  }
  return out->h * out->w != 1;
}

/* In floats, which agrees with the fixed-point steps on all but a few inputs. */
void arm_softmax_s8(const int8_t* x, int32_t rows, int32_t length, int32_t multiplier, int32_t shift, int32_t least,
                    int8_t* y) {
  const double step = ldexp(multiplier, shift - 57);
  for (int at = 0; at < rows * length; ++at) {
    double sum = 0;
    for (int k = 0; k < length; ++k) sum += exp(step * (x[at - at % length + k] - x[at]));
    y[at] = limited(lround(256 / sum) - 128, (limits){-128, 127});
  }
}
