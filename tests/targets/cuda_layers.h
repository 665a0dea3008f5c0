#pragma once

#include <gmock/gmock.h>

#include "driver/cuda.h"
#include "driver/verify.h"
#include "emit/c_kernel.h"
#include "graph/networks.h"

/// What the tests of the CUDA targets share.
namespace convmill::cuda_test {

using namespace graph;

struct Geometry {
  /// Of the data; then the filter's rows, columns and output channels.
  Shape data, filter;
  Conv2d op;
};

/// Adds a convolution with a bias, a residual and a clamp, from new inputs to a new output.
inline void add_layer(Network& net, const Geometry& geometry, DType dtype) {
  const bool is_real = is_float(dtype);
  const Shape shape{geometry.filter[2], geometry.filter[0], geometry.filter[1], geometry.data[3] / geometry.op.groups};
  Element filter = is_real                 ? Element{dtype}
                   : dtype == DType::uint8 ? quantized(dtype, 0.01F, 128)
                                           : quantized(DType::int8, 0.01F, 0);
  for (int64_t k = 1; dtype == DType::int8 && k < shape[0]; ++k)
    filter.quantization->scales.push_back(0.001F * static_cast<float>(net.between(1, 20)));
  const ValueId data = net.port({net.any_element(dtype, 0.05F), geometry.data});
  net.residual_layer(geometry.op, data,
                     net.graph.add_constant("w", net.noise(filter.dtype, shape), filter.quantization),
                     is_real ? dtype : DType::int32);
}

inline Compilation compile_for(const Graph& graph, const std::string& target, int tile = 0) {
  return compile(graph, {.target = target, .for_target = {.tile = tile}});
}

/// Gives a layer another schedule. The arena must hold nothing but scratch.
inline void reschedule(Compilation& compilation, size_t index, const Scheduled& scheduled) {
  Program& program = compilation.program;
  Step& step = program.steps.at(index);
  step.kernel = {step.kernel.name, scheduled.kernel.parameters, scheduled.kernel.body};
  step.launches = scheduled.launches;
  step.scratch_offset = 0;
  program.arena_bytes = std::max(program.arena_bytes, scratch_bytes(step.kernel.body, 256));
  program.epilogue.reset();
  program.fuses_epilogue = false;
}

inline void expect_agreement(const Compilation& compilation, const CudaBuild& build) {
  const std::vector<Array> inputs = random_inputs(compilation.optimized, 1);
  EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)), std::nullopt);
}

}  // namespace convmill::cuda_test
