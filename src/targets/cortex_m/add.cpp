#include "targets/cortex_m/add.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/schedule.h"
#include "targets/cortex_m/kernels/scale.h"
#include "targets/cortex_m/quantized_conv.h"
#include "targets/cortex_m/schedules.h"

namespace convmill::cortex_m {

using namespace ir;
using Kind = graph::Binary::Kind;

bool Addition::suits(Isa isa, const graph::Graph& graph, std::span<const graph::Node> nodes) {
  const auto* op = nodes.empty() ? nullptr : std::get_if<graph::Binary>(&nodes[0].op);
  if (op == nullptr || (op->kind != Kind::add && op->kind != Kind::subtract)) return false;
  const graph::TensorType& result = graph.type(nodes[0].output);
  const auto is_alike = [&](graph::ValueId id) {
    return graph.type(id).dtype == result.dtype && graph.type(id).shape == result.shape;
  };
  std::span<const graph::Node> after = nodes.subspan(1);
  if (size_of(result.dtype) > (isa == Isa::thumb ? 1 : 2) || !result.quantization ||
      !std::ranges::all_of(nodes[0].inputs, is_alike))
    return false;
  take_limits(graph, nodes[0], after);
  return after.empty();
}

Addition::Addition(KernelBuilder& builder, const Machine& machine, std::span<const graph::Node> nodes) {
  const graph::Graph& graph = builder.graph;
  const graph::Node& node = nodes[0];
  const graph::Element& result = graph.type(node.output);
  const std::array<graph::Element, 2> types{graph.type(node.inputs[0]), graph.type(node.inputs[1])};
  const bool subtracts = std::get<graph::Binary>(node.op).kind == Kind::subtract;
  shifted_ = types[0].scale() >= types[1].scale() ? 0 : 1;
  const auto sign = [&](size_t input) { return subtracts && input == 1 ? -1 : 1; };
  const bool is_wide = result.dtype == DType::int16;

  const int64_t headroom = 2 << (is_wide ? WideAdd::shift : TableAdd::shift);
  const double common = 2.0 * types.at(shifted_).scale();
  const auto term = [&](size_t input, int64_t stored) {
    const graph::Element& type = types.at(input);
    const Expr value = rescale((stored - type.zero_point()) * headroom, Multiplier::of(type.scale() / common));
    return as_integer(simplify(value)).value() * sign(input);
  };
  Scaling::Channel channel{
      term(shifted_, 0), Multiplier::of(common / (static_cast<double>(headroom) * result.scale())), {0, 0}};
  for (const size_t input : {0, 1}) {
    const auto [low, high] = std::minmax({term(input, lowest(result.dtype)), term(input, highest(result.dtype))});
    channel.sums = {channel.sums.low + low, channel.sums.high + high};
  }
  std::span<const graph::Node> after = nodes.subspan(1);
  Scaling scaling{{channel}, result.dtype, result.zero_point(), take_limits(graph, node, after)};

  std::optional<FinishPlan> plan =
      machine.isa == Isa::dsp ? FinishPlan::of(scaling, [](int64_t) { return false; }) : std::nullopt;
  if (!plan) {
    plan = FinishPlan::bare(1);
    scaling.channels.resize(Scale::group, channel);
    scaler_.emplace(builder, machine, scaling, Scale::group, 1, "add_");
  }
  if (is_wide)
    add_ = WideAdd{
        machine.isa, 0, sign(shifted_), sign(1 - shifted_), Multiplier::of(types.at(1 - shifted_).scale() / common),
        plan->finish};
  else
    add_ = TableAdd{machine.isa, result.dtype, 0, sign(shifted_) < 0, plan->finish};
  const std::vector<int64_t>& numbers = plan->channels[0];
  table_ = constant_rows(builder, "add_table", DType::int32, 1, [&](int64_t) {
    if (is_wide) return numbers;
    std::vector<int64_t> words;
    for (int64_t byte = 0; byte < 256; ++byte)
      words.push_back(numbers[0] + term(1 - shifted_, wrap_to(result.dtype, byte)));
    words.insert(words.end(), numbers.begin() + 1, numbers.end());
    return words;
  });
}

Block Addition::operator()(const std::array<Ref, 2>& inputs, const Rows& out, int64_t count) const {
  const auto add = [&](int64_t first, int64_t some, const Ref& target) -> Block {
    const auto kernel_of = [&](auto piece) {
      piece.count = some;
      return piece.kernel();
    };
    return {call(std::visit(kernel_of, add_), {advanced(inputs.at(shifted_), first),
                                               advanced(inputs.at(1 - shifted_), first), table_.at(0, 0), target})};
  };
  if (!scaler_) return add(0, count, out.at(0, 0));
  // The scaler sees rows of one group of channels, and then one shorter row.
  const auto scale = [&](int64_t first, int64_t rows, int64_t width) {
    return (*scaler_)(rows, 0, width, advanced(out.at(0, 0), first), width,
                      [&](const Rows& sums, int64_t) { return add(first, rows * width, sums.at(0, 0)); });
  };
  const int64_t rows = count / Scale::group, rest = count % Scale::group;
  Block body = rows > 0 ? scale(0, rows, Scale::group) : Block{};
  if (rest > 0) append(body, scale(count - rest, 1, rest));
  return body;
}

bool is_addition(const graph::Graph& graph, const graph::Layer& layer) {
  return Addition::suits(Isa::dsp, graph, layer.nodes);
}

Lowered schedule_addition(const Machine& machine, const graph::Graph& graph, const graph::Layer& layer) {
  if (!Addition::suits(machine.isa, graph, layer.nodes))
    throw ScheduleError{"add", "the core has no micro-kernel for int16"};
  KernelBuilder builder{graph, layer};
  const int64_t count = element_count(builder.result_type().shape);
  const Shape flat{count, 1};
  const Rows a{builder.data(flat)}, b{builder.parameter(layer.head().inputs[1], "in0", flat)};
  const Buffer out = builder.parameter(layer.output(), "out", flat);
  const Addition addition{builder, machine, layer.nodes};
  const int64_t piece =
      largest_piece(count, 3 * Scale::group, machine.scratch_bytes, std::bind_front(&Addition::bytes, &addition));
  return finish_kernel(builder, in_pieces(Var{"piece"}, count, piece, [&](const Expr& first, int64_t length) {
                         return addition({a.at(first, 0), b.at(first, 0)}, {out, first}, length);
                       }));
}

}  // namespace convmill::cortex_m
