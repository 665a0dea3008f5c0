#pragma once

#include <array>
#include <optional>

#include "convmill/gpu.h"

namespace convmill::gpu {

/// float32 factors are multiplied as tf32.
enum class Type : uint8_t { float16, bfloat16, float32, int8, int32 };

/// A dense tensor's type and extents. Images are NHWC.
struct Layout {
  Type type = Type::float16;
  std::array<int64_t, 4> shape{};
};

/// A tensor in the GPU's memory, at a multiple of 16 bytes.
template <class Pointee>
struct TensorOf {
  Pointee* data = nullptr;
  Layout layout;
};
using Input = TensorOf<const void>;
using Output = TensorOf<void>;

/// F counts the output channels, C the input channels of one group, R the rows and S the columns.
enum class FilterOrder : uint8_t { fcrs, rscf };
/// The last is for floats alone.
enum class Activation : uint8_t { none, relu, relu6, hard_swish };

struct Padding {
  Padding(int64_t rows = 0, int64_t columns = 0) : Padding{rows, rows, columns, columns} {}
  Padding(int64_t top, int64_t bottom, int64_t left, int64_t right)
      : top{top}, bottom{bottom}, left{left}, right{right} {}
  int64_t top, bottom, left, right;
};

/// What is fixed about a convolution. Pairs are (rows, columns).
struct Conv2d {
  FilterOrder filter_order = FilterOrder::fcrs;
  Padding padding;
  std::array<int64_t, 2> stride{1, 1}, dilation{1, 1};
  int64_t groups = 1;
  /// The type of the bias, if there is one: the input's or float32, and int32 for int8.
  std::optional<Type> bias_type;
  Activation activation = Activation::none;
  /// CUDA source that defines
  ///
  ///     template <int count>
  ///     __device__ void epilogue(int pixel, int channel, const Value (&values)[count], void* argument);
  ///
  /// where Value is `int` for int32 output and otherwise `float`. It is called once for each run of neighbouring
  /// channels, inside the convolution, by the thread that has just stored them. It may overwrite those elements; others
  /// may not have been stored yet.
  std::string epilogue;
};

/// What may change from call to call, besides the input and the output.
struct Extras {
  /// One value for each output channel.
  const void* bias = nullptr;
  /// Like the output, and may be the output itself. It is not read if `beta` is 0.
  const void* residual = nullptr;
  float beta = 0;
  void* epilogue_argument = nullptr;
};

/// Which kernel runs, and why.
struct Choice {
  /// Such as "cuda-sm90a", and "wgmma.mma_async". A direct kernel's instruction is empty.
  std::string target, instruction, reason;
};

/// output = activation(conv(input, filter) + bias + beta * residual), rounded once.
///
/// The input and the filter are both float16, bfloat16 or float32, with the output in that type or float32; or both
/// int8, with int32 output and no residual. A plan packs the filter once, in `stream`, and then no longer reads it.
/// Many threads and streams may use one plan at once, after that work. Nothing synchronises.
class Conv2dPlan {
 public:
  Conv2dPlan(const Layout& input, const Input& filter, const Layout& output, const Conv2d& conv = {},
             Stream stream = nullptr);

  void run(const void* input, void* output, const Extras& extras = {}, Stream stream = nullptr) const;
  const Choice& choice() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// The same in one call, which packs the filter each time. Kernels are kept from call to call.
Choice conv2d(const Input& input, const Input& filter, const Output& output, const Conv2d& conv = {},
              const Extras& extras = {}, Stream stream = nullptr);

}  // namespace convmill::gpu
