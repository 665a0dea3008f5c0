#pragma once

#include <map>
#include <string>

#include "graph/layers.h"
#include "ir/stmt.h"

namespace convmill {

struct TabledScaling;

/// A layer as loops.
struct Lowered {
  ir::Kernel kernel;
  /// The value that each parameter stands for, by the parameter's name. Constants need no entry.
  std::map<std::string, graph::ValueId> values;
};

/// Forms of a quantised sum's scaling that take fewer steps on some hardware, and give the same results.
enum class ShortScaling : uint8_t {
  none,
  upper_half,            ///< For hardware that has the upper half of a product.
  upper_half_one_shift,  ///< The same, where all lanes must shift by as many bits.
  rounding_shift,        ///< For hardware that has `multiply_high`, and a shift that rounds ties up.
};

/// Forms of a layer that give the same results, and suit different instructions.
struct LowerOptions {
  /// If set, a quantised convolution multiplies `x - data_origin` rather than `x - zero point`, and its bias makes up
  /// the difference. Its filter and bias must be constant.
  std::optional<int32_t> data_origin;
  /// If set, a convolution's sum starts at zero and takes only products of the stored data, with zeros for padding, as
  /// matrix instructions do. The bias joins afterwards, and makes up for the data's zero point at each border. Unless
  /// that zero point is 0, the filter and bias must be constant.
  bool only_products = false;
  /// An integer convolution's filters read the channels of this many neighbouring groups, with zeros for weights on
  /// all but their own. That makes a depthwise layer a few dense ones.
  int64_t joined_groups = 1;
  /// How to scale a convolution's sums, where its weights allow that.
  ShortScaling short_scaling = ShortScaling::none;
  /// If set, a convolution's sum starts at zero, and this scales it, with the numbers in the constant `scaling`. It
  /// must have been derived for `data_origin`, and it does the work of a Clamp that follows.
  const TabledScaling* tabled_scaling = nullptr;
  /// If set, a convolution's own result passes through the scalar `kept` on its way to the rest of the layer, if there
  /// is any, so that `defer` can part the two.
  bool keeps_result = false;
  /// If set, this makes a quantised convolution's stored result of its sum. That alone can change the results.
  std::function<ir::Expr(const ir::Expr&)> scaling;
};

/// The plain loops of a layer. The result is written to `out`, and the head's first input is read from `data`.
/// A convolution's loops are those of ConvLoops. Other layers have i0, i1, ... over the axes of `out` and, if they
/// reduce, r0, r1, ... inside those, adding up in `sum`.
Lowered lower(const graph::Graph& graph, const graph::Layer& layer, const LowerOptions& options = {});

}  // namespace convmill
