/* A stand-in for the part of CMSIS-NN's interface that a keyword model needs, with plain loops behind it. It lets the
   test of bench/cmsis_nn.cpp check the arguments of its calls without a checkout. */
#pragma once
#include <stdint.h>

// clang-format off
typedef struct { void *memory; int32_t bytes; } cmsis_nn_context;
typedef struct { int32_t n, h, w, c; } cmsis_nn_dims;
typedef struct { int32_t w, h; } pair;
typedef struct { int32_t low, high; } limits;
typedef struct { int32_t *multipliers, *shifts; } cmsis_nn_per_channel_quant_params;
typedef struct { int32_t *multipliers, *shifts, is_per_channel; } cmsis_nn_quant_params;
typedef struct { int32_t in_offset, out_offset; pair stride, padding, dilation; limits limits; } cmsis_nn_conv_params;
typedef struct { int32_t in_offset, out_offset, filters; pair stride, padding, dilation; limits limits; } cmsis_nn_dw_conv_params;
typedef struct { int32_t in_offset, filter_offset, out_offset; limits limits; } cmsis_nn_fc_params;
typedef struct { pair stride, padding; limits limits; } cmsis_nn_pool_params;

#define TENSORS const cmsis_nn_dims *in, const int8_t *x, const cmsis_nn_dims *taps, const int8_t *w, \
                const cmsis_nn_dims *biases, const int32_t *bias, const cmsis_nn_dims *out, int8_t *y
int arm_convolve_wrapper_s8(const cmsis_nn_context *, const cmsis_nn_conv_params *, const cmsis_nn_per_channel_quant_params *, TENSORS);
int arm_depthwise_conv_wrapper_s8(const cmsis_nn_context *, const cmsis_nn_dw_conv_params *, const cmsis_nn_per_channel_quant_params *, TENSORS);
int arm_fully_connected_wrapper_s8(const cmsis_nn_context *, const cmsis_nn_fc_params *, const cmsis_nn_quant_params *, TENSORS);
int arm_avgpool_s8(const cmsis_nn_context *, const cmsis_nn_pool_params *, const cmsis_nn_dims *, const int8_t *, const cmsis_nn_dims *, const cmsis_nn_dims *, int8_t *);
void arm_softmax_s8(const int8_t *, int32_t rows, int32_t length, int32_t multiplier, int32_t shift, int32_t least, int8_t *);
// clang-format on
