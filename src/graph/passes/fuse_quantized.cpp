#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"
#include "graph/passes/tables.h"
#include "support/error.h"

namespace convmill::graph {
namespace {

/// ONNX is the format that needs this pass.
constexpr Convert onnx_convert{.ties_to_even = true};

/// Whether each result is one of the data's own values or zero, so that any scale represents it.
bool only_selects(const Op& op) {
  if (const auto* pool = std::get_if<Pool2d>(&op)) return pool->kind == Pool2d::Kind::max;
  if (const auto* pad = std::get_if<Pad>(&op)) return pad->value == 0;
  if (const auto* reduction = std::get_if<Reduction>(&op)) return reduction->kind == Reduction::Kind::max;
  return is_any<Reshape, Transpose, Gather, Unfold>(op);
}

/// Whether it makes no difference if the inputs are quantised or the result.
bool commutes(const Op& op) { return only_selects(op) || is_any<Clamp, Pad, Concat>(op); }

/// For each float that is of no use but to be quantised, the element that it becomes.
std::map<ValueId, Element> destinies(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::map<ValueId, Element> elements;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const Element& result = graph.type(node.output);
    for (const ValueId input : node.inputs) {
      if (uses[input] != 1 || !is_float(graph.type(input).dtype)) continue;
      if (is_any<Convert>(node.op) && result.quantization) elements[input] = result;
      if (commutes(node.op) && elements.contains(node.output)) elements[input] = elements.at(node.output);
    }
  }
  return elements;
}

/// Whether the steps of `fine` are small enough that a result may pass through them on its way to `wanted`.
bool resolves(const Element& fine, const Element& wanted) { return fine.scale() <= wanted.scale() * 1.01F; }

/// The result that an integer softmax of `count` values must have to come within a step of `wanted`, if one does.
std::optional<Element> softmax_shares(DType dtype, int64_t count, const Element& wanted) {
  // Each term of its sum is rounded to 2^-19 of the largest.
  const double steps = std::min(1 / double{wanted.scale()}, std::ldexp(1, 8 * static_cast<int>(size_of(wanted.dtype))));
  if (size_of(dtype) != 1 || static_cast<double>(count) * steps > 0x1p20) return std::nullopt;
  for (const DType type : {dtype, DType::int16}) {
    const float step = type == DType::int16 ? 0x1p-16F : 0x1p-8F;
    Element shares{type, Quantization{{step}, {static_cast<int32_t>(lowest(type))}}};
    if (resolves(shares, wanted)) return shares;
  }
  return std::nullopt;
}

/// Whether integer interpolation, whose weights have steps of 1/1024, comes within a step of `wanted`.
bool interpolates_closely(const Bilinear& bilinear, const Element& data, const Element& wanted) {
  const auto is_exact = [](float place) { return std::round(place * 1024) == place * 1024; };
  return (std::ranges::all_of(bilinear.rows, is_exact) && std::ranges::all_of(bilinear.columns, is_exact)) ||
         (size_of(data.dtype) == 1 && data.scale() <= 2 * wanted.scale());
}

/// A float that depends on one 8-bit value of the new graph alone, with its result for each stored number.
struct Tabulated {
  ValueId source;
  Array results;
};

/// Copies every node, and makes an integer twin beside each float one that can have one. The floats that nothing needs
/// in the end are left for `prune`.
class Fuser {
 public:
  explicit Fuser(const Graph& old) : old_{old}, rewriter_{old}, new_{rewriter_.graph()}, destinies_{destinies(old)} {}

  Graph run() {
    for (const Node& node : old_.nodes()) {
      copy(node);
      // The graph's own rules say which operators have integer arithmetic for these types and scales.
      try {
        tabulate(node);
        add_twin(node);
      } catch (const ModelError&) {
        twins_.erase(node.output);
      }
    }
    return rewriter_.finish();
  }

 private:
  /// Casts that only change the scale are merged, so that a quantised value meets its users.
  void copy(const Node& node) {
    const ValueId input = node.inputs[0];
    if (!is_any<Cast>(node.op) || old_.type(node.output).dtype != old_.type(input).dtype) {
      rewriter_.copy(node);
      return;
    }
    const ValueId source = uncast_[node.output] = uncast_.contains(input) ? uncast_.at(input) : rewriter_.get(input);
    if (new_.type(source) == old_.type(node.output))
      rewriter_.set(node.output, source);
    else
      rewriter_.replace(node, node.op, {source});
  }

  void add_twin(const Node& node) {
    const ValueId input = node.inputs[0];
    const TensorType& result = old_.type(node.output);
    const auto has_twin = [&](ValueId id) { return twins_.contains(id); };
    const auto* reduction = std::get_if<Reduction>(&node.op);
    if (is_any<Convert>(node.op) && old_.type(input).quantization && is_float(result.dtype)) {
      twins_[node.output] = rewriter_.get(input);
    } else if (is_any<Convert>(node.op) && has_twin(input) && result.quantization) {
      rewriter_.set(node.output, converted(node, twins_.at(input), result));
    } else if (only_selects(node.op) && has_twin(input)) {
      twins_[node.output] = add(node, node.op, {twins_.at(input)});
    } else if (reduction != nullptr && reduction->kind == Reduction::Kind::arg_max && has_twin(input)) {
      rewriter_.replace(node, node.op, {twins_.at(input)});
    } else if (destinies_.contains(node.output)) {
      if (const auto twin = in_integers(node, destinies_.at(node.output))) twins_[node.output] = *twin;
    }
  }

  std::optional<ValueId> in_integers(const Node& node, const Element& element) {
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs)
      inputs.push_back(twins_.contains(input) ? twins_.at(input) : rewriter_.get(input));
    const auto is_quantized = [&](ValueId id) { return new_.type(id).quantization.has_value(); };
    if (commutes(node.op) && std::ranges::any_of(inputs, is_quantized)) {
      for (ValueId& input : inputs) input = converted(node, input, element);
      return add(node, node.op, inputs);
    }
    if (tables_.contains(node.output)) return look_up(node, element);
    // A division is quicker in floats, which vector units can do.
    const auto* binary = std::get_if<Binary>(&node.op);
    if (!is_quantized(inputs[0]) || (binary != nullptr && binary->kind == Binary::Kind::divide)) return std::nullopt;
    if (const auto* conv = std::get_if<Conv2d>(&node.op); conv != nullptr && inputs.size() == 3) {
      const std::optional<ValueId> bias = integer_bias(inputs, conv->filter_layout, element);
      if (!bias) return std::nullopt;
      inputs[2] = *bias;
    }
    if (const auto* pool = std::get_if<Pool2d>(&node.op)) return average(node, *pool, inputs[0], element);
    const TensorType data = new_.type(inputs[0]);
    if (const auto* bilinear = std::get_if<Bilinear>(&node.op))
      return interpolates_closely(*bilinear, data, element) ? in_fine_steps(node, inputs[0], element) : std::nullopt;
    const auto* softmax = std::get_if<Softmax>(&node.op);
    const std::optional<Element> result =
        softmax != nullptr ? softmax_shares(data.dtype, data.shape[softmax->axis], element) : element;
    return result ? std::optional{add(node, node.op, inputs, result)} : std::nullopt;
  }

  /// An operator that keeps its data's scale. Where `element` has finer steps, bytes are first widened to int16.
  std::optional<ValueId> in_fine_steps(const Node& node, ValueId data, const Element& element) {
    const Element own = new_.type(data), wide{DType::int16, Quantization{{own.scale() / 128}, {0}}};
    if (resolves(own, element)) return add(node, node.op, {data});
    if (size_of(own.dtype) != 1 || !resolves(wide, element)) return std::nullopt;
    return add(node, node.op, {converted(node, data, wide)});
  }

  /// A convolution's bias in the units of its sums, if it is a constant that fits and loses under half a step of the
  /// result. Sums of int16 data need 64 bits.
  std::optional<ValueId> integer_bias(const std::vector<ValueId>& inputs, FilterLayout layout, const Element& result) {
    const Value bias = new_.value(inputs[2]);
    const TensorType &data = new_.type(inputs[0]), &filter = new_.type(inputs[1]);
    if (!bias.constant || (filter.per_channel() && filter.quantization->axis != layout.o)) return std::nullopt;
    Array steps{data.dtype == DType::int16 ? DType::int64 : DType::int32, bias.type.shape};
    for (int64_t k = 0; k < steps.size(); ++k) {
      const double real = (bias.constant->real(k) - bias.type.zero_point(k)) * bias.type.scale(k);
      const double unit = double{data.scale()} * filter.scale(k),
                   step = std::round(real / data.scale() / filter.scale(k));
      if (!(std::abs(step) <= INT32_MAX) || std::abs(step * unit - real) > result.scale() / 2) return std::nullopt;
      steps.set_real(k, step);
    }
    return new_.add_constant(bias.name, steps);
  }

  /// Pool2d keeps its scale, so an average that changes it is a Mean or a depthwise convolution where it can be.
  std::optional<ValueId> average(const Node& node, const Pool2d& pool, ValueId data, const Element& element) {
    const TensorType type = new_.type(data);
    const bool padded = pool.rows.pads() || pool.columns.pads();
    const bool counts_all = (pool.count_padding || !padded) && pool.overhang[0] + pool.overhang[1] == 0;
    if (type.quantization == element.quantization || !counts_all || pool.height > type.shape[1] ||
        pool.width > type.shape[2])
      return in_fine_steps(node, data, element);
    if (!padded && pool.height == type.shape[1] && pool.width == type.shape[2])
      return add(node, Mean{{1, 2}}, {data}, element);
    Array ones{DType::int8, {1, pool.height, pool.width, type.shape[3]}};
    std::ranges::fill(ones.elements<int8_t>(), 1);
    const Quantization share{{1 / static_cast<float>(pool.height * pool.width)}, {0}};
    return add(node, Conv2d{pool.rows, pool.columns, type.shape[3], ihwo},
               {data, new_.add_constant(node.name, ones, share)}, element);
  }

  /// Follows each of the 256 stored numbers through elementwise nodes whose other inputs are single constants.
  void tabulate(const Node& node) {
    if (!is_elementwise(node.op) || !(is_float(old_.type(node.output).dtype) || is_any<Compare>(node.op))) return;
    std::optional<ValueId> source;
    std::vector<Value> operands;
    for (const ValueId input : node.inputs) {
      Value operand = old_.value(input);
      if (tables_.contains(input) && source.value_or(tables_.at(input).source) == tables_.at(input).source) {
        source = tables_.at(input).source;
        operand.constant = tables_.at(input).results;
      } else if (operand.constant && operand.constant->size() == 1) {
        operand.constant = operand.constant->reshaped({1});
      } else if (is_any<Convert>(node.op) && size_of(operand.type.dtype) == 1 && !operand.type.per_channel()) {
        source = rewriter_.get(input);
        operand.constant = every_byte(operand.type.dtype);
      } else {
        return;
      }
      operands.push_back(std::move(operand));
    }
    if (source) tables_.emplace(node.output, Tabulated{*source, applied(node.op, operands, old_.type(node.output))});
  }

  ValueId look_up(const Node& node, const Element& element) {
    const auto& [source, results] = tables_.at(node.output);
    return add(node, lookup_of(applied(onnx_convert, {{.constant = results}}, element)), {source}, element);
  }

  ValueId converted(const Node& node, ValueId value, const Element& element) {
    return static_cast<const Element&>(new_.type(value)) == element ? value : add(node, onnx_convert, {value}, element);
  }

  /// A reshaped or reordered bias stays a constant, so that `integer_bias` can read it.
  ValueId add(const Node& node, const Op& op, const std::vector<ValueId>& inputs,
              const std::optional<Element>& element = {}) {
    const ValueId result = new_.add(node.name, op, inputs, element);
    const Value& data = new_.value(inputs[0]);
    if (!data.constant || data.type.dtype != DType::int32 || !only_selects(op)) return result;
    return new_.add_constant(node.name, applied(op, {data}), new_.type(result).quantization);
  }

  const Graph& old_;
  Rewriter rewriter_;
  Graph& new_;
  std::map<ValueId, Element> destinies_;
  /// For a float of the old graph, a quantised value of the new one that can stand for it.
  std::map<ValueId, ValueId> twins_;
  /// For the result of a Cast in the old graph, the first value of the new one that has its bytes.
  std::map<ValueId, ValueId> uncast_;
  std::map<ValueId, Tabulated> tables_;
};

}  // namespace

Graph fuse_quantized(const Graph& graph) { return Fuser{graph}.run(); }

}  // namespace convmill::graph
