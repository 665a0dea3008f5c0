#include "emit/cuda_kernel.h"

#include <fmt/format.h>

#include "emit/c_kernel.h"
#include "ir/walk.h"

namespace convmill {

namespace {

constexpr const char* election_helper = R"(/* True in one lane of a warp, and always the same. */
static __device__ inline int @elect() {
  int is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
})";

/// Defines the ThreadVars. A shuffle shows the assembler that a warp's lanes agree.
std::string thread_definitions(const Launch& launch, Prelude& prelude) {
  const auto is_used = [&](const ir::Var& var) {
    bool found = false;
    map_exprs(launch.kernel.body, [&](const ir::Expr& expr) { return found = found || uses(expr, var), expr; });
    return found;
  };
  const std::string per_cluster = launch.cluster > 1 ? fmt::format(" / {}", launch.cluster) : "";
  const std::string from_last = launch.goes_backwards ? fmt::format("{} - ", launch.blocks / launch.cluster - 1) : "";
  std::string text = fmt::format("  [[maybe_unused]] const int thread = threadIdx.x, block = {}blockIdx.x{};\n",
                                 from_last, per_cluster);
  if (launch.is_persistent)
    text +=
        fmt::format("  const int block_step = {}(int)gridDim.x{};\n", launch.goes_backwards ? "-" : "", per_cluster);
  if (is_used(ThreadVars{}.rank)) text += fmt::format("  const int rank = blockIdx.x % {};\n", launch.cluster);
  if (is_used(ThreadVars{}.warp)) text += "  const int warp = __shfl_sync(0xffffffff, thread / 32, 0);\n";
  if (!is_used(ThreadVars{}.is_elected)) return text;
  prelude.add(election_helper);
  return text + "  const int is_elected = @elect();\n";
}

}  // namespace

CudaKernel::CudaKernel(const Launch& launch, Prelude& prelude, const std::string& more_parameters) {
  // Reads that the cache need not keep coherent may pass earlier stores, but also the wait for the kernel before.
  if (prelude.helpers.empty())
    prelude.add(fmt::format("#define @LD_GLOBAL \"ld.global{}\"", launch.starts_early ? "" : ".nc"));
  const std::set<std::string> written = ir::written_buffers(launch.kernel.body);
  std::vector<std::string> parameters;
  for (const ir::Buffer& buffer : launch.kernel.parameters) {
    if (buffer->memory == ir::stack_memory) {
      parameters.push_back(fmt::format("{} {}", c_type(buffer->dtype), buffer->name));
      continue;
    }
    // nvcc may move a read through a restricted pointer above the wait for the kernel that writes there.
    const bool is_written = written.contains(buffer->name);
    const bool is_restricted = more_parameters.empty() && (is_written || buffer->data || !launch.starts_early);
    parameters.push_back(fmt::format("{}{} *{}{}", is_written ? "" : "const ", c_type(buffer->dtype),
                                     is_restricted ? "__restrict__ " : "", buffer->name));
  }
  for (const TensorMap& map : launch.maps) {
    prelude.add("struct alignas(128) @tensor_map {\n  unsigned char bytes[128];\n};");
    parameters.push_back(fmt::format("const __grid_constant__ @tensor_map {}_map", map.buffer));
  }
  if (!more_parameters.empty()) parameters.push_back(more_parameters);
  std::string body = cuda_body(launch, prelude);
  body.insert(2, thread_definitions(launch, prelude));
  if (shared_bytes(launch) > 0)
    body.insert(2,
                fmt::format("  extern __shared__ __align__({}) unsigned char scratch[];\n", Launch::shared_alignment));
  head = fmt::format("__global__ void __launch_bounds__({}, {})\n", launch.threads, launch.resident);
  rest = fmt::format("({}) {}", fmt::join(parameters, ", "), body);
}

int64_t shared_bytes(const Launch& launch) { return scratch_bytes(launch.kernel.body, Launch::shared_alignment); }

Shape byte_strides(const TensorMap& map) {
  Shape strides{map.extents[0] * size_of(map.dtype)};
  for (size_t axis = 1; axis + 1 < map.extents.size(); ++axis) strides.push_back(strides.back() * map.extents[axis]);
  return strides;
}

int driver_type(const TensorMap& map) {
  constexpr int uint8 = 0, uint16 = 1, uint32 = 2, tfloat32 = 11;
  return map.rounds_to_tf32 ? tfloat32 : size_of(map.dtype) == 4 ? uint32 : size_of(map.dtype) == 2 ? uint16 : uint8;
}

int driver_swizzle(const TensorMap& map) { return map.swizzle == 128 ? 3 : map.swizzle / 32; }

}  // namespace convmill
