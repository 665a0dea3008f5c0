#include "import/onnx/control.h"

#include "import/common/composites.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "support/lists.h"

namespace convmill::importer::onnx {
namespace {

/// A subgraph whose results are kept from one step to the next, or chosen at run time.
Values call_for_fixed_shapes(Node& node, std::string_view name, const Values& inputs) {
  Values results = node.call(name, inputs);
  if (std::ranges::any_of(results, [&](ValueId result) { return node.notes.rows.varies(result); }))
    throw refusal("its subgraph gives a tensor whose length depends on the data")
        .hint("end the model before this node with --output");
  return results;
}

/// A body's results from `first` on, of which so many are carried.
LoopValues step_values(const Values& results, size_t first, size_t carried) {
  if (results.size() < first + carried)
    throw refusal("its body gives {} results, but needs {}", results.size(), first + carried);
  const auto rest = std::span{results}.subspan(first), stacked = rest.subspan(carried);
  return {{rest.begin(), stacked.begin()}, {stacked.begin(), stacked.end()}};
}

ValueId new_sequence(Node& node, Values tensors) {
  node.budget().spend(static_cast<int64_t>(sizeof(ValueId) * tensors.size()));
  const ValueId sequence = node.add_constant(Array{DType::boolean, {0}});
  node.notes.sequences[sequence] = std::move(tensors);
  return sequence;
}

const Values& sequence_of(const Node& node) {
  const auto found = node.notes.sequences.find(node.any_input(0));
  if (found == node.notes.sequences.end()) throw refusal("input 0 must be a sequence");
  return found->second;
}

/// The position in input `index`, which may count from the end, or else `last`.
int64_t position_in_sequence(const Node& node, size_t index, int64_t last) {
  const int64_t length = std::ssize(sequence_of(node)),
                given = node.optional_input(index) ? node.integer(index, "the position") : last;
  const int64_t position = given < 0 ? given + length : given;
  if (position < 0 || position > last) throw refusal("position {} is out of range for a sequence of {}", given, length);
  return position;
}

}  // namespace

ValueId if_then(Node& node) {
  const auto name = [](bool value) { return value ? "then_branch" : "else_branch"; };
  for (const bool value : {false, true}) node.attributes.ignore(name(value));
  const ValueId condition = node.input(0);
  if (node.is_constant(condition))
    return node.first_of(node.call(name(node.scalar(condition, "the condition") != 0), {}));
  return node.first_of(
      branch(node, condition, [&](bool value) { return call_for_fixed_shapes(node, name(value), {}); }));
}

ValueId loop(Node& node) {
  node.attributes.ignore("body");
  const std::optional<ValueId> condition = node.optional_input(1);
  int64_t steps = node.optional_input(0) ? node.integer(0, "the trip count") : INT64_MAX;
  if (condition && node.scalar(*condition, "the loop's condition") == 0) steps = 0;
  Values initial;
  for (size_t k = 2; k < node.inputs.size(); ++k) initial.push_back(node.any_input(k));
  const ValueId is_running = node.add_number(DType::boolean, 1);
  const LoopValues whole = repeat(node, steps, initial, [&](const LoopStep& step) {
    const Values results = call_for_fixed_shapes(
        node, "body", concatenated<ValueId>({{cast(node, step.number, DType::int64), is_running}, step.carried}));
    LoopValues values = step_values(results, 1, initial.size());
    if (condition) values.goes_on = results[0];
    return values;
  });
  return node.first_of(concatenated<ValueId>({whole.carried, whole.stacked}));
}

ValueId scan_of(Node& node) {
  if (node.opset < 9) throw refusal("opset 8's form, which has a batch, is not supported");
  const Values inputs = node.all_inputs();
  const int64_t count = node.attributes.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs))
    throw refusal("num_scan_inputs is {}, but there are {} inputs", count, inputs.size());
  const Values initial{inputs.begin(), inputs.end() - count};
  Values sequences{inputs.end() - count, inputs.end()};
  Shape axes = node.attributes.integers("scan_input_axes", count, 0),
        backwards = node.attributes.integers("scan_input_directions", count, 0);
  for (size_t k = 0; k < sequences.size(); ++k) {
    sequences[k] = move_axis(node, sequences[k], normalize_axis(axes[k], node.rank(sequences[k])), 0);
    if (backwards[k] != 0) sequences[k] = flip(node, sequences[k], {0});
  }
  LoopValues whole = scan(node, sequences, initial, false, [&](const Values& rows, const Values& state) {
    return step_values(call_for_fixed_shapes(node, "body", concatenated<ValueId>({state, rows})), 0, state.size());
  });
  axes = node.attributes.integers("scan_output_axes", whole.stacked.size(), 0);
  backwards = node.attributes.integers("scan_output_directions", whole.stacked.size(), 0);
  for (size_t k = 0; k < whole.stacked.size(); ++k) {
    ValueId& result = whole.stacked[k];
    if (backwards[k] != 0) result = flip(node, result, {0});
    result = move_axis(node, result, 0, normalize_axis(axes[k], node.rank(result)));
  }
  return node.first_of(concatenated<ValueId>({whole.carried, whole.stacked}));
}

ValueId sequence_empty(Node& node) {
  node.attributes.ignore("dtype");
  return new_sequence(node, {});
}

ValueId sequence_construct(Node& node) { return new_sequence(node, node.all_inputs()); }

ValueId sequence_at(Node& node) {
  return sequence_of(node)[position_in_sequence(node, 1, std::ssize(sequence_of(node)) - 1)];
}

ValueId sequence_insert(Node& node) {
  Values tensors = sequence_of(node);
  tensors.insert(tensors.begin() + position_in_sequence(node, 2, std::ssize(tensors)), node.any_input(1));
  return new_sequence(node, tensors);
}

ValueId sequence_erase(Node& node) {
  Values tensors = sequence_of(node);
  tensors.erase(tensors.begin() + position_in_sequence(node, 1, std::ssize(tensors) - 1));
  return new_sequence(node, tensors);
}

ValueId sequence_length(Node& node) {
  return node.add_number(DType::int64, static_cast<double>(sequence_of(node).size()));
}

/// Input 1 has the size of every part, or a list of sizes.
ValueId split_to_sequence(Node& node) {
  const ValueId data = node.input(0);
  const int axis = normalize_axis(node.attributes.integer("axis", 0), node.rank(data));
  const bool is_sized = node.optional_input(1).has_value(),
             keeps_axis = node.attributes.flag("keepdims", true) || is_sized;
  Shape sizes = is_sized ? node.long_list(1, "the sizes") : Shape{1};
  if (!is_sized || node.rank(node.input(1)) == 0) {
    const int64_t size = sizes[0], extent = node.shape(data)[axis];
    if (size < 1) throw refusal("a part cannot have the size {}", size);
    sizes = positions_of(node, ceil_div(extent, size), [&](int64_t k) { return std::min(size, extent - k * size); });
  }
  node.output_count = std::ssize(sizes);
  Values parts{split(node, data, axis, sizes)};
  std::ranges::copy(std::exchange(node.further_results, {}), std::back_inserter(parts));
  for (ValueId& part : parts) part = keeps_axis ? part : node.reshape(part, squeezed(node.shape(part), {axis}));
  return new_sequence(node, parts);
}

ValueId concat_from_sequence(Node& node) {
  if (sequence_of(node).empty()) throw refusal("the sequence is empty");
  return (node.attributes.flag("new_axis") ? stack : concat)(node, sequence_of(node), node.attributes.integer("axis"));
}

}  // namespace convmill::importer::onnx
