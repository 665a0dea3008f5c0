// What layers.py calls: one float32 convolution with bias and ReLU in oneDNN 3, and a loop at the processor's peak.
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <cstdint>
#include <unordered_map>

namespace {

using dnnl::memory;

/// The numbers of a row of conv-layers.csv, in order.
struct Sizes {
  int64_t n, h, w, c, f, kh, kw, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups;
};

struct Layer {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  dnnl::convolution_forward convolution;
  std::unordered_map<int, memory> arguments;
};

Layer& current() {
  static Layer layer;
  return layer;
}

int64_t outputs(int64_t extent, int64_t taps, int64_t stride, int64_t pad, int64_t dilation) {
  return (extent + 2 * pad - dilation * (taps - 1) - 1) / stride + 1;
}

}  // namespace

/// oneDNN chooses its algorithm and every layout, and is not charged for reordering.
extern "C" void prepare(const Sizes* s) {
  const auto any = [](const memory::dims& dims) {
    return memory::desc{dims, memory::data_type::f32, memory::format_tag::any};
  };
  memory::dims filter{s->f / s->groups, s->c / s->groups, s->kh, s->kw};
  if (s->groups > 1) filter.insert(filter.begin(), s->groups);
  const memory::dims padding{s->pad_h, s->pad_w};
  const memory::dims result{s->n, s->f, outputs(s->h, s->kh, s->stride_h, s->pad_h, s->dilation_h),
                            outputs(s->w, s->kw, s->stride_w, s->pad_w, s->dilation_w)};
  dnnl::post_ops relu;
  relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(relu);

  Layer& layer = current();
  const dnnl::convolution_forward::primitive_desc plan(
      layer.engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto,
      any({s->n, s->c, s->h, s->w}), any(filter), any({s->f}), any(result), {s->stride_h, s->stride_w},
      {s->dilation_h - 1, s->dilation_w - 1}, padding, padding, attributes);
  layer.convolution = dnnl::convolution_forward{plan};
  for (const int role : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}) {
    const memory tensor{plan.query_md(dnnl::query::exec_arg_md, role), layer.engine};
    std::fill_n(static_cast<float*>(tensor.get_data_handle()), tensor.get_desc().get_size() / sizeof(float), 0.25F);
    layer.arguments[role] = tensor;
  }
}

extern "C" void run() {
  current().convolution.execute(current().stream, current().arguments);
  current().stream.wait();
}

/// Runs independent multiply-adds on the widest vectors, and says how many products that took.
extern "C" int64_t run_at_peak() {
#ifdef __AVX512F__
  constexpr int lanes = 16;
#else
  constexpr int lanes = 8;
#endif
  constexpr int chains = 12, steps = 100'000;
  using Vector = float __attribute__((vector_size(4 * lanes)));
  Vector sums[chains]{}, factor{};
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) __asm__ volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(factor));
  }
  return int64_t{steps} * chains * lanes;
}
