#include <fmt/core.h>

#include <ranges>

#include "emit/c_kernel.h"
#include "emit/cuda_host.h"
#include "emit/cuda_kernel.h"
#include "ir/interpret.h"
#include "ir/simplify.h"
#include "support/lists.h"
#include "targets/cuda/matrix.h"
#include "targets/cuda/memories.h"
#include "targets/cuda/sync.h"
#include "targets/cuda_layers.h"

/// Each matrix instruction alone, on the emulator, against its meaning. Only its declared layout says where the sums
/// are fetched from.
namespace convmill::cuda_matrix_test {
namespace {

using namespace ir;
using namespace cuda;
namespace sync = cuda::sync;

View view_at(const Buffer& buffer, const Expr& column = 0) {
  std::vector<Expr> indices(buffer->shape.size(), 0);
  if (!indices.empty()) indices.back() = column;
  return {{buffer, indices}, strides_of(buffer->shape)};
}

/// A kernel that puts both factors at the ends of rows in shared memory, and has the instruction multiply them.
class Trial {
 public:
  Trial(int generation, const Factors& factors, int64_t columns, int64_t row_bytes, int64_t group = 1)
      : factors_{factors},
        row_bytes_{row_bytes},
        layout_{generation == 75   ? wmma_layout()
                : generation == 80 ? mma_layout()
                : generation == 90 ? wgmma_layout(columns)
                                   : tcgen05_layout(group, columns)},
        product{generation == 75   ? wmma_mma(factors)
                : generation == 80 ? mma_sync(factors, layout_)
                : generation == 90 ? wgmma(factors, layout_, row_bytes)
                                   : tcgen05_mma(factors, layout_, row_bytes)},
        launch{.threads = generation >= 90 ? warpgroup_size : warp_size, .cluster = group} {
    launch.scope = Scope{}.with(vars_.thread, {0, launch.threads - 1}).with(vars_.rank, {0, group - 1});
    const Memory staging = shared_memory(generation == 75 ? 0 : row_bytes);
    const Buffer a = staged(1, staging), b = staged(2, staging);
    const Expr last = a->shape[1] - factors.instruction_depth;
    out_ = make_buffer("out", factors.sum, extents_of(layout_));
    launch.kernel.parameters.push_back(out_);
    Block body = concatenated<Stmt>({filling_, generation == 75   ? by_wmma(view_at(a, last), view_at(b, last))
                                               : generation == 80 ? by_mma(view_at(a, last), view_at(b, last))
                                               : generation == 90 ? by_wgmma(view_at(a, last), view_at(b, last))
                                                                  : by_tcgen05(view_at(a, last), view_at(b, last))});
    for (const Buffer& buffer : locals_) body = {Alloc{buffer, std::move(body)}};
    launch.kernel.body = with_shared(a, with_shared(b, std::move(body), launch.scope), launch.scope);
  }

 private:
  Buffer local(const std::string& name, DType dtype, const Shape& shape, Memory memory = stack_memory) {
    return locals_.emplace_back(make_buffer(name, dtype, shape, memory));
  }

  /// Each block of a pair takes half the rows of either factor.
  Buffer staged(size_t index, Memory memory) {
    const BufferInfo& factor = *product.operands[index].buffer;
    const int64_t rows = factor.shape[0] / launch.cluster, depth = factor.shape[1],
                  pitch = row_bytes_ / size_of(factor.dtype);
    const Buffer given = launch.kernel.parameters.emplace_back(make_buffer(factor.name, factor.dtype, factor.shape));
    const Buffer copy = make_buffer(factor.name + "_copy", factor.dtype, {rows, pitch}, memory);
    const Var row{"row"}, c{"c"};
    const Store one{{copy, {row, pitch - depth + c}}, load({given, {vars_.rank * rows + row, c}})};
    filling_.emplace_back(If{less(vars_.thread, 1), nest({{row, c}}, {rows, depth}, {one})});
    return copy;
  }

  Buffer own_sums() {
    Shape own;
    for (const TileAxis& axis : layout_)
      if (axis.workers.empty()) own.push_back(axis.extent);
    return local("sums", factors_.sum, own);
  }

  Stmt storing(const Buffer& sums) const {
    std::map<std::string, Expr> rest{
        {lanes, vars_.thread % warp_size}, {warps, vars_.thread / warp_size}, {cluster_rows, vars_.rank}};
    std::vector<Expr> place;
    std::vector<Var> own;
    for (const TileAxis& axis : std::views::reverse(layout_)) {
      place.insert(place.begin(), axis.workers.empty() ? Expr{axis.var} : rest.at(axis.workers) % axis.extent);
      if (axis.workers.empty())
        own.insert(own.begin(), axis.var);
      else
        rest.at(axis.workers) = rest.at(axis.workers) / axis.extent;
    }
    return nest(own, sums->shape, {Store{{out_, place}, load({sums, as_indices(own)})}}).at(0);
  }

  Block by_wmma(const View& a, const View& b) {
    const auto fragment = [&](const std::string& name, DType dtype, Memory memory) {
      return view_at(local(name, dtype, {wmma_side, wmma_side}, memory));
    };
    const View rows = fragment("rows", factors_.data, wmma_rows),
               columns = fragment("columns", factors_.data, wmma_columns),
               sums = fragment("sums", factors_.sum, wmma_sums),
               result = fragment("result", factors_.sum, arena_memory);
    return {sync::block_barrier(),
            call_of(wmma_load(factors_.data, wmma_rows, a.strides[0]), {rows, a}),
            call_of(wmma_load(factors_.data, wmma_columns, b.strides[0]), {columns, b}),
            call_of(wmma_clear(factors_), {sums}),
            call_of(product, {sums, rows, columns}),
            call_of(wmma_store(factors_.sum), {result, sums}),
            sync::block_barrier(),
            If{less(vars_.thread, 1), {storing(result.first.buffer)}}};
  }

  Block by_mma(const View& a, const View& b) {
    const View rows = view_at(local("rows", factors_.data, {1}, mma_rows)),
               columns = view_at(local("columns", factors_.weights, {1}, mma_columns)), sums = view_at(own_sums());
    return {sync::block_barrier(),
            call_of(ldmatrix(factors_.data, mma_rows, row_bytes_), {rows, a}),
            call_of(ldmatrix(factors_.weights, mma_columns, row_bytes_), {columns, b}),
            call_of(clear_registers(factors_, layout_), {sums}),
            call_of(product, {sums, rows, columns}),
            storing(sums.first.buffer)};
  }

  Block by_wgmma(const View& a, const View& b) {
    const Buffer sums = own_sums();
    return {sync::proxy_fence(),
            sync::block_barrier(),
            call_of(clear_registers(factors_, layout_), {view_at(sums)}),
            sync::wgmma_fence(sums),
            call_of(product, {view_at(sums), a, b}),
            sync::wgmma_commit(),
            sync::wgmma_wait(sums),
            storing(sums)};
  }

  Block by_tcgen05(const View& a, const View& b) {
    const int64_t group = launch.cluster, columns = extent_of(layout_, TileAxis::column);
    const Buffer sums = own_sums();
    const Ref base{local("base", DType::int32, {1}, arena_memory), {0}},
        done{local("done", DType::int64, {1}, arena_memory), {0}};
    const View has_sums = view_at(local("has_sums", DType::int32, {}));
    const Block meet{sync::proxy_fence(), sync::tensor_fence_before(), sync::block_barrier(), sync::cluster_barrier(),
                     sync::tensor_fence_after()};
    const auto in_first = [&](int64_t threads, Block block) {
      return Block{If{less(vars_.thread, threads), std::move(block)}};
    };
    const Block multiply{call_of(tcgen05_clear(factors_, layout_), {load(base), has_sums}),
                         call_of(product, {load(base), a, b, has_sums}), sync::tensor_commit(group, done)};
    return concatenated<Stmt>(
        {in_first(1, {sync::initialize(done, 1), sync::initialized()}),
         meet,
         in_first(warp_size, {sync::tensor_allocate(group, base, columns), sync::tensor_relinquish(group)}),
         meet,
         in_first(1, {If{less(vars_.rank, 1), multiply}}),
         {sync::warp_barrier(), sync::wait(done, 0), sync::tensor_fence_after(),
          call_of(tcgen05_ld(factors_.sum, columns, columns),
                  {view_at(sums), load(base) + vars_.thread / warp_size * (warp_size << 16)}),
          storing(sums)},
         meet,
         in_first(warp_size, {sync::tensor_free(group, load(base), columns)})});
  }

  ThreadVars vars_;
  Factors factors_;
  int64_t row_bytes_;
  Layout layout_;
  Buffer out_;
  Block filling_;
  std::vector<Buffer> locals_;

 public:
  Instruction product;
  Launch launch;
};

/// Every type meets the swizzles, and the widths, by turns.
std::vector<Trial> trials_of(int generation) {
  std::vector<Trial> trials;
  for (const DType data : {DType::float16, DType::int8, DType::bfloat16, DType::float32, DType::uint8}) {
    Factors factors{data, is_float(data) ? data : DType::int8, is_float(data) ? DType::float32 : DType::int32};
    const size_t turn = trials.size();
    if (generation == 75) {
      factors.instruction_depth = wmma_side;
      if (turn < 2) trials.emplace_back(generation, factors, wmma_side, wmma_side * size_of(data));
    } else {
      trials.emplace_back(generation, factors, 32 << turn % 2, 128 >> turn % 3, generation == 100 && turn >= 2 ? 2 : 1);
    }
  }
  return trials;
}

/// Defines `trial0`, `trial1` and so on, each of which takes both factors and the sums, on the host.
std::string source_of(const std::vector<Trial>& trials) {
  Prelude prelude{.is_cuda = true};
  std::string text;
  for (size_t k = 0; k < trials.size(); ++k) {
    const Launch& launch = trials[k].launch;
    const CudaKernel kernel{launch, prelude};
    const std::vector<Buffer>& buffers = launch.kernel.parameters;
    text += fmt::format(R"({1}kernel{0}{2}
extern "C" int trial{0}(const void *a, const void *b, void *sums) {{
  void *out = on_gpu(sums, {5});
  return @launch(cudaLaunchKernelExC, nullptr, (const void *)kernel{0}, {{{6}, {7}, {8}, {6}}}, 0, on_gpu(a, {3}), on_gpu(b, {4}), out) ||
         cudaMemcpy(sums, out, {5}, cudaMemcpyDeviceToHost);
}}
)",
                        k, kernel.head, kernel.rest, buffers[0]->bytes(), buffers[1]->bytes(), buffers[2]->bytes(),
                        launch.cluster, launch.threads, shared_bytes(launch));
  }
  return with_prefix(fmt::format(R"(#include <stdint.h>
#define @TRY(call) call
static void *on_gpu(const void *given, size_t bytes) {{
  void *memory;
  cudaMalloc(&memory, bytes);
  cudaMemcpy(memory, given, bytes, cudaMemcpyHostToDevice);
  return memory;
}}
{}{}{}{})",
                                 wmma_fragments, prelude.text(), cuda_launch_function, text),
                     "test");
}

class CudaMatrix : public testing::TestWithParam<std::string> {};

TEST_P(CudaMatrix, InstructionsDoWhatTheyMean) {
  if (!has_nvcc()) GTEST_SKIP() << "there is no nvcc";
  const std::vector<Trial> trials = trials_of(std::stoi(GetParam()));
  const TemporaryFolder folder;
  write_file(folder.path() / "trials.cu", source_of(trials));
  const cudasim::Device device{{.architecture = std::stoi(GetParam())}};
  const EmulatedLibrary library{folder.path(), GetParam(), {"trials.cu"}};
  std::minstd_rand random{trials.size()};
  for (size_t k = 0; k < trials.size(); ++k) {
    std::map<std::string, Array> arrays;
    for (const Operand& operand : std::span{trials[k].product.operands}.first(3)) {
      const BufferInfo& buffer = *operand.buffer;
      Array& array = arrays.emplace(buffer.name, Array{buffer.dtype, buffer.shape}).first->second;
      for (int64_t at = 0; operand.role == Role::in && at < array.size(); ++at)
        array.set_real(at, static_cast<double>(random() % 256) - (buffer.dtype == DType::uint8 ? 0 : 128));
    }
    Array got{arrays.at("sum").dtype(), arrays.at("sum").shape()};
    auto* run = library.function<int(const void*, const void*, void*)>(fmt::format("trial{}", k));
    ASSERT_EQ(run(arrays.at("a").bytes().data(), arrays.at("b").bytes().data(), got.elements<char>().data()), 0)
        << k << device.report();
    interpret(trials[k].product.meaning, arrays);
    EXPECT_EQ(difference(got, arrays.at("sum"), 0, 0), std::nullopt) << name_of(arrays.at("a").dtype());
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, CudaMatrix, testing::Values("75", "80", "90a", "100a"),
                         [](const auto& each) { return "sm" + each.param; });

}  // namespace
}  // namespace convmill::cuda_matrix_test
