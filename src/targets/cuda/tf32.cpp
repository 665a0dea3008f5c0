#include "targets/cuda/tf32.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/walk.h"

namespace convmill::cuda {

ir::Kernel with_tf32_filter(ir::Kernel kernel, const graph::FilterLayout& layout) {
  ir::Buffer& filter = *std::ranges::find(kernel.parameters, "kernel", &ir::BufferInfo::name);
  if (!filter->data || filter->dtype != DType::float32) return kernel;
  const Shape shape = filter->shape, strides = strides_of(shape);
  Array rounded{DType::float32, shape, filter->data->bytes()};
  std::vector<float*> taps;
  for (int64_t channels = 0; channels < shape[layout.o] * shape[layout.i]; ++channels) {
    const int64_t first =
        channels / shape[layout.i] * strides[layout.o] + channels % shape[layout.i] * strides[layout.i];
    taps.clear();
    for (int64_t tap = 0; tap < shape[layout.h] * shape[layout.w]; ++tap) {
      float& weight = rounded.elements<float>()[first + tap / shape[layout.w] * strides[layout.h] +
                                                tap % shape[layout.w] * strides[layout.w]];
      if (weight != 0 && std::abs(weight) < 0x1p126F) taps.push_back(&weight);
    }
    std::ranges::sort(taps, {}, [](const float* weight) { return std::pair{-std::abs(*weight), weight}; });
    float carried = 0;
    for (float* weight : taps) {
      const float wanted = *weight + carried;
      *weight = std::bit_cast<float>((std::bit_cast<uint32_t>(wanted) + 0x1000U) & ~0x1fffU);
      carried = wanted - *weight;
    }
  }
  filter = ir::make_constant("kernel", rounded);
  kernel.body =
      map_refs(std::move(kernel.body), "kernel", [&](const ir::Ref& ref) { return ir::Ref{filter, ref.indices}; });
  return kernel;
}

}  // namespace convmill::cuda
