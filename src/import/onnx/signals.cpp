#include "import/onnx/signals.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/common/composites.h"
#include "import/common/fourier.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/onnx/tensors.h"

namespace convmill::importer::onnx {
namespace {

/// a - b * cos(x) + c * cos(2 * x), over one turn.
ValueId cosine_window(Node& node, double a, double b, double c) {
  const DType dtype = dtype_of(node.attributes.integer("output_datatype", 1));
  Array window = node.budget().allocate(DType::float32, {node.integer(0, "the size")});
  const int64_t size = window.size(), period = node.attributes.flag("periodic", true) ? size : size - 1;
  for (int64_t k = 0; k < size; ++k) {
    const double x = 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(period);
    window.set_real(k, a - b * std::cos(x) + c * std::cos(2 * x));
  }
  return cast(node, node.add_constant(window), dtype);
}

/// The inverse transform of half a spectrum. Each bin between the first and the middle one stands for its mirror image
/// too, which doubles its share of the real part.
ValueId real_signal(Node& node, ValueId half, int axis, int64_t length) {
  Array shares = node.budget().allocate(DType::float32, {node.shape(half)[axis]});
  check_shape("", {length}, DType::float32);
  for (int64_t k = 0; k < shares.size(); ++k) shares.set_real(k, k == 0 || 2 * k == length ? 1 : 2);
  return in_float32(node, half, [&](ValueId bins) {
    const int rank = node.rank(bins);
    bins =
        binary_step(node, graph::Binary::Kind::multiply, bins, aligned_at(node, node.add_constant(shares), axis, rank));
    bins = slice_along(node, bins, axis, 0, std::min(shares.size(), length / 2 + 1));
    const Fourier inverse{.length = length, .bins = length, .is_inverse = true};
    return slice_along(node, fourier_transform(node, bins, axis, inverse), rank - 1, 0, 1);
  });
}

}  // namespace

ValueId dft(Node& node) {
  const ValueId data = node.input(0);
  const int64_t stated =
      node.optional_input(2) ? node.integer(2, "the axis") : node.attributes.integer("axis", node.opset < 20 ? 1 : -2);
  const int axis = normalize_axis(stated, node.rank(data));
  const bool is_inverse = node.attributes.flag("inverse"), is_half = node.attributes.flag("onesided");
  const int64_t extent = node.shape(data)[axis], usual = is_inverse && is_half ? 2 * (extent - 1) : extent;
  const int64_t length = node.optional_input(1) ? node.integer(1, "dft_length") : usual;
  if (is_inverse && is_half) return real_signal(node, data, axis, length);
  return fourier_transform(node, data, axis, {length, is_half ? length / 2 + 1 : length, is_inverse});
}

ValueId stft(Node& node) {
  ValueId signal = node.input(0);
  if (node.rank(signal) == 2) signal = node.reshape(signal, unsqueezed(node.shape(signal), {2}));
  const Shape shape = node.shape(signal);
  if (shape.size() != 3) throw refusal("the signal has the shape {}, but must have rank 3", to_string(shape));
  const std::optional<ValueId> window = node.optional_input(2);
  const int64_t step = node.integer(1, "frame_step"),
                length = window ? element_count(node.shape(*window)) : node.integer(3, "frame_length");
  if (step < 1 || length < 1 || length > shape[1])
    throw refusal("a signal of {} has no frames of {} in steps of {}", shape[1], length, step);
  const int64_t count = (shape[1] - length) / step + 1;
  const Positions samples =
      positions_of(node, count * length, [&](int64_t k) { return k / length * step + k % length; });
  ValueId frames = node.reshape(take(node, signal, {{1, samples}}), {shape[0], count, length, shape[2]});
  if (window) frames = binary_step(node, graph::Binary::Kind::multiply, frames, node.reshape(*window, {length, 1}));
  return fourier_transform(node, frames, 2, {length, node.attributes.flag("onesided", true) ? length / 2 + 1 : length});
}

ValueId hann_window(Node& node) { return cosine_window(node, 0.5, 0.5, 0); }
ValueId hamming_window(Node& node) { return cosine_window(node, 25.0 / 46, 21.0 / 46, 0); }
ValueId blackman_window(Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

}  // namespace convmill::importer::onnx
