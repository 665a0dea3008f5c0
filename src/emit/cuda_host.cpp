#include "emit/cuda_host.h"

#include <fmt/format.h>

#include "emit/cuda_kernel.h"

namespace convmill {

const char* const cuda_launch_function = R"(
/* If `resident` is set the kernel is persistent: it gets no more blocks than fit the GPU at once, at so many to a
   multiprocessor. That number is worked out once, and kept in `*fit`. */
struct @grid {
  int blocks, threads, shared_bytes, cluster;
  bool starts_early;
  int resident, *fit;
};
typedef cudaError_t @starter(const cudaLaunchConfig_t *, const void *, void **);

/* An epilogue, if the kernel has one, is its last argument. */
template <class... Arguments>
static cudaError_t @launch(@starter *start, void *epilogue, const void *kernel, const @grid &g, cudaStream_t stream,
                           const Arguments &...given) {
  void *arguments[] = {(void *)&given..., epilogue};
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {dim3(g.blocks), dim3(g.threads), (size_t)g.shared_bytes, stream, attributes, 0};
  if (g.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {(unsigned)g.cluster, 1, 1};
  }
  if (g.resident && !*g.fit) {
    int device, multiprocessors, clusters = g.blocks;
    @TRY(cudaGetDevice(&device));
    @TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    if (g.cluster > 1) @TRY(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config));
    *g.fit = max(1, min(clusters, multiprocessors * g.resident / g.cluster)) * g.cluster;
  }
  if (g.resident) config.gridDim.x = min(g.blocks, *g.fit);
  if (g.starts_early) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  return start(&config, kernel, arguments);
}
)";

const char* const cuda_map_function = R"(
/* A matrix in boxes or, if it has a rank of 4, an image whose pixels are gathered. Axes go from the innermost outwards. */
struct @layout {
  int rank, type, swizzle;
  cuuint64_t extents[4], strides[3];
  cuuint32_t box[2], steps[4];
  int lower_corner[2], upper_corner[2];
};

/* Encodes a map, unless it has this tensor already. The encoders are looked up, so that nothing need be linked with
   the driver. */
static cudaError_t @describe(@tensor_map *map, const void **described, const void *tensor, const @layout &l) {
  if (tensor && *described == tensor) return cudaSuccess;
  static const struct Driver {
    void *boxes = nullptr, *pixels = nullptr;
    int version = 0;
    Driver() {
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &boxes, 12000, cudaEnableDefault, nullptr);
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &pixels, 12000, cudaEnableDefault, nullptr);
      cudaDriverGetVersion(&version);
    }
  } driver;
  if (!driver.boxes || !driver.pixels) return cudaErrorInsufficientDriver;
  const auto type = (CUtensorMapDataType)l.type;
  const auto swizzle = (CUtensorMapSwizzle)l.swizzle;
  const CUresult result = l.rank == 4
      ? ((decltype(&cuTensorMapEncodeIm2col))driver.pixels)((CUtensorMap *)map, type, l.rank, (void *)tensor, l.extents,
            l.strides, l.lower_corner, l.upper_corner, l.box[0], l.box[1], l.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
      : ((decltype(&cuTensorMapEncodeTiled))driver.boxes)((CUtensorMap *)map, type, l.rank, (void *)tensor, l.extents,
            l.strides, l.box, l.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  /* These drivers set bit 85 wrongly for a small tensor. */
  if (driver.version <= 13010 && l.strides[l.rank - 2] * l.extents[l.rank - 1] < 131072) map->bytes[10] &= ~32;
  *described = result == CUDA_SUCCESS ? tensor : nullptr;
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}
)";

std::string layout_of(const TensorMap& map) {
  const auto list = [](const Shape& numbers) { return fmt::format("{{{}}}", fmt::join(numbers, ", ")); };
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}}}", map.extents.size(), driver_type(map),
                     driver_swizzle(map), list(map.extents), list(byte_strides(map)), list(map.box), list(map.steps),
                     list(map.lower_corner), list(map.upper_corner));
}

}  // namespace convmill
