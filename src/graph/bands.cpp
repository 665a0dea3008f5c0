#include "graph/bands.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace convmill::graph {
namespace {

/// The window of a Conv2d or a Pool2d, unless no value can stand in for its padding.
std::optional<RowWindow> sliding_window(const Graph& graph, const Node& node, int axis) {
  const TensorType& data = graph.type(node.inputs[0]);
  const auto* conv = std::get_if<Conv2d>(&node.op);
  const auto* pool = std::get_if<Pool2d>(&node.op);
  const auto along = [&](const auto& down, const auto& across) { return axis == 1 ? down : across; };
  const Slide slide = conv != nullptr ? along(conv->rows, conv->columns) : along(pool->rows, pool->columns);
  const int64_t taps = conv != nullptr
                           ? graph.type(node.inputs[1]).shape[along(conv->filter_layout.h, conv->filter_layout.w)]
                           : along(pool->height, pool->width);
  RowWindow window{slide.stride, slide.span(taps), slide.pad_before};
  const int64_t end = window.rows_for(row_count(graph.type(node.output))) - slide.pad_before;
  if (slide.pad_before >= window.span || data.shape[axis] == 1) return {};
  if (slide.pad_before == 0 && end <= row_count(data)) return window;
  if (pool != nullptr && pool->kind == Pool2d::Kind::max)
    window.fill = is_float(data.dtype) ? -INFINITY : static_cast<double>(lowest(data.dtype));
  else if (conv != nullptr || (pool->count_padding && pool->overhang.at(axis - 1) == 0))
    window.fill = data.zero_point();
  return window.fill ? std::optional{window} : std::nullopt;
}

bool works_within_rows(const Op& op, int axis) {
  if (const auto* concat = std::get_if<Concat>(&op)) return concat->axis > axis;
  if (const auto* pad = std::get_if<Pad>(&op))
    return pad->before[0] + pad->after[0] + pad->before[axis] + pad->after[axis] == 0;
  if (const auto* softmax = std::get_if<Softmax>(&op)) return softmax->axis > axis;
  return is_elementwise(op);
}

bool transposes(const Layer& layer, const std::vector<int>& axes) {
  const auto* transpose = std::get_if<Transpose>(&layer.head().op);
  return transpose != nullptr && transpose->axes == axes;
}

bool slides(const Node& node) { return is_any<Conv2d, Pool2d>(node.op); }

/// The position of the read that serves an operand of a node. A window that slides has the first to itself.
size_t read_index(const std::vector<Read>& reads, const Layer& layer, const Node& node, ValueId operand) {
  if (slides(node)) return 0;
  return std::ranges::find(reads.begin() + (slides(layer.head()) ? 1 : 0), reads.end(), operand, &Read::value) -
         reads.begin();
}

}  // namespace

bool makes_planes(const Layer& layer) { return transposes(layer, {0, 3, 1, 2}); }

bool lies_flat(const Graph& graph, const Layer& layer) {
  const auto has_one_row = [&](ValueId id) {
    return graph.value(id).constant || (graph.type(id).shape.size() == 4 && graph.type(id).shape[1] == 1);
  };
  return !is_any<Transpose>(layer.head().op) && has_one_row(layer.output()) &&
         std::ranges::all_of(layer.inputs(), has_one_row);
}

int64_t result_rows(const Graph& graph, const Layer& layer) {
  return graph.type(layer.output()).shape[makes_planes(layer) || lies_flat(graph, layer) ? 2 : 1];
}

std::optional<std::vector<Read>> reads_of(const Graph& graph, const Layer& layer) {
  const Shape& shape = graph.type(layer.output()).shape;
  if (shape.size() != 4 || shape[0] != 1 || result_rows(graph, layer) == 1) return {};
  if (makes_planes(layer) || transposes(layer, {0, 2, 3, 1}))
    return std::vector{Read{layer.head().inputs[0], RowWindow{}, !makes_planes(layer)}};
  const auto is_constant = [&](ValueId id) { return graph.value(id).constant.has_value(); };
  std::vector<Read> reads;
  const int axis = lies_flat(graph, layer) ? 2 : 1;
  const auto is_made_here = [&](ValueId id) { return std::ranges::count(layer.nodes, id, &Node::output) > 0; };
  for (const Node& node : layer.nodes) {
    if (slides(node)) {
      reads.push_back({node.inputs[0], sliding_window(graph, node, axis)});
      if (!reads[0].window || is_constant(node.inputs[0]) ||
          !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant))
        return {};
    } else if (works_within_rows(node.op, axis)) {
      for (const ValueId input : node.inputs) {
        const bool has_rows = graph.type(input).shape[axis] > 1;
        if (is_constant(input) && has_rows) return {};
        if (!is_made_here(input) && !is_constant(input) && read_index(reads, layer, node, input) == reads.size())
          reads.push_back({input, has_rows ? std::optional{RowWindow{}} : std::nullopt});
      }
    } else {
      return {};
    }
  }
  return reads;
}

Band band_of(const Graph& graph, const Layer& layer, int64_t rows) {
  const std::vector<Read> reads = reads_of(graph, layer).value();
  const bool is_flat = lies_flat(graph, layer);
  Band band;
  const auto keep_pitch = [&](ValueId value, ValueId in_band) {
    if (!layer.lies_within.contains(value)) return;
    Shape& whole = band.layer.lies_within[in_band] = band.graph.type(in_band).shape;
    whole.back() = layer.lies_within.at(value).back();
  };
  for (const Read& read : reads) {
    TensorType type = graph.type(read.value);
    if (read.window) type.shape[read.is_planar || is_flat ? 2 : 1] = read.window->rows_for(rows);
    const ValueId input = band.graph.add_input(graph.value(read.value).name, type);
    if (read.is_planar) band.layer.lies_within[input] = graph.type(read.value).shape;
    keep_pitch(read.value, input);
  }
  std::map<ValueId, ValueId> made;
  for (const Node& node : layer.nodes) {
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      const Value& value = graph.value(input);
      if (value.constant && !made.contains(input))
        made[input] = band.graph.add_constant(value.name, *value.constant, value.type.quantization);
      inputs.push_back(made.contains(input) ? made[input]
                                            : static_cast<ValueId>(read_index(reads, layer, node, input)));
    }
    Op op = node.op;
    const auto unpad = [&](auto& window) {
      Slide& slide = is_flat ? window.columns : window.rows;
      slide = {slide.stride, slide.dilation};
    };
    if (auto* conv = std::get_if<Conv2d>(&op)) unpad(*conv);
    if (auto* pool = std::get_if<Pool2d>(&op)) {
      unpad(*pool);
      pool->overhang.at(is_flat ? 1 : 0) = 0;
    }
    made[node.output] = band.graph.add(node.name, op, inputs, graph.type(node.output));
  }
  band.layer.nodes = band.graph.nodes();
  band.layer.bands = result_rows(graph, layer) / rows;
  if (makes_planes(layer)) band.layer.lies_within[band.layer.output()] = graph.type(layer.output()).shape;
  keep_pitch(layer.output(), band.layer.output());
  band.graph.add_output("", band.layer.output());
  return band;
}

}  // namespace convmill::graph
