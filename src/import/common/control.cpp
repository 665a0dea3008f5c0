#include "import/common/control.h"

#include <algorithm>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <utility>

#include "graph/reference.h"
#include "import/common/arithmetic.h"
#include "import/common/composites.h"
#include "import/common/logic.h"
#include "import/common/movement.h"
#include "import/common/refusal.h"
#include "import/common/shapes.h"
#include "import/common/trace.h"
#include "support/lists.h"

namespace convmill::importer {
namespace {

constexpr int64_t most_steps = 1 << 16;

/// How a carried value changes: by the data, never, or by one amount in each step.
struct Variable {
  enum class Kind : uint8_t { carried, fixed, counter };
  Kind kind = Kind::carried;
  int64_t start = 0, stride = 0;
};

bool is_true(const Builder& builder, ValueId condition) {
  return builder.scalar(condition, "the loop's condition") != 0;
}

void check_carried(const Values& before, const Values& after) {
  if (before.size() != after.size())
    throw refusal("the loop carries {} values, but its body gives {}", before.size(), after.size());
}

std::optional<int64_t> small_integer(const Builder& builder, ValueId value) {
  const graph::TensorType type = builder.type(value);
  if (!builder.is_constant(value) || element_count(type.shape) != 1 || !type.is_unscaled_integer() ||
      size_of(type.dtype) < 4)
    return std::nullopt;
  const int64_t number = builder.constant(value, "a counter").integer(0);
  return std::in_range<int32_t>(number) ? std::optional{number} : std::nullopt;
}

/// Guesses from the first step, which is built and taken out again. The loop's trace must bear the guess out.
std::vector<Variable> classify(Builder& builder, const Values& initial, const LoopBody& body) {
  const Trace trace{builder};
  const Values next = body({builder.add_number(DType::int32, 0), initial}).carried;
  check_carried(initial, next);
  std::vector<Variable> variables(initial.size());
  for (size_t k = 0; k < initial.size(); ++k) {
    const std::optional<int64_t> first = small_integer(builder, initial[k]), second = small_integer(builder, next[k]);
    if (next[k] == initial[k])
      variables[k].kind = Variable::Kind::fixed;
    else if (first && second)
      variables[k] = {Variable::Kind::counter, *first, *second - *first};
  }
  trace.discard();
  return variables;
}

/// Builds a Loop from one step on placeholders.
class RolledLoop {
 public:
  RolledLoop(Builder& builder, const Values& initial, std::vector<Variable> variables, const LoopBody& body)
      : builder_{builder},
        initial_{initial},
        variables_{std::move(variables)},
        trace_{builder},
        step_{trace_.placeholder({{DType::int32}, {}})} {
    for (size_t k = 0; k < initial.size(); ++k)
      step_.carried.push_back(variables_[k].kind == Variable::Kind::carried
                                  ? trace_.placeholder(builder.type(initial[k]))
                                  : value_at(k, step_.number));
    next_ = body(step_);
    check_carried(initial, next_.carried);
    for (size_t k = 0; k < initial.size(); ++k) {
      if (builder.type(next_.carried[k]) != builder.type(initial[k]) ||
          (variables_[k].kind == Variable::Kind::fixed && next_.carried[k] != initial[k]))
        throw refusal("carried value {} changes its type", k);
    }
    trace_.close();
  }

  /// Gives nothing if the loop has too many steps.
  std::optional<LoopValues> finish(int64_t most) {
    steps_ = count_steps(most);
    if (steps_ > most_steps) return std::nullopt;
    for (size_t k = 0; k < initial_.size(); ++k) {
      const auto& [kind, start, stride] = variables_[k];
      if (kind == Variable::Kind::counter && !counts(next_.carried[k], start + stride, stride))
        throw refusal("carried value {} is no counter", k);
    }
    for (const ValueId check : trace_.checks())
      if (!counts(check, 0, 0)) checks_.push_back(check);
    std::optional<LoopValues> results = add_loop(true);
    return results ? results : add_loop(false);
  }

 private:
  ValueId value_at(size_t k, ValueId number) {
    const auto& [kind, start, stride] = variables_[k];
    if (kind == Variable::Kind::fixed) return initial_[k];
    ValueId value = cast(builder_, number, builder_.dtype(initial_[k]));
    if (stride != 1) value = number_step(builder_, graph::Binary::Kind::multiply, value, static_cast<double>(stride));
    if (start != 0) value = number_step(builder_, graph::Binary::Kind::add, value, static_cast<double>(start));
    return builder_.reshape(value, builder_.shape(initial_[k]));
  }

  int64_t count_steps(int64_t most) {
    const std::optional<Trace::Function> goes_on =
        next_.goes_on ? trace_.function_of(step_.number, *next_.goes_on) : std::nullopt;
    if (next_.goes_on && !goes_on) throw refusal("the loop's condition depends on the data");
    if (!goes_on) return most;
    int64_t steps = 1;
    while (steps < std::min(most, most_steps + 1) && (*goes_on)(steps - 1) != 0) ++steps;
    return steps;
  }

  /// Whether one integer is known to be `start + stride * step` in every step.
  bool counts(ValueId value, int64_t start, int64_t stride) {
    const std::optional<Trace::Function> at = trace_.function_of(step_.number, value);
    return at && std::ranges::all_of(std::views::iota(int64_t{0}, steps_),
                                     [&](int64_t step) { return (*at)(step) == start + stride * step; });
  }

  /// The row that each step puts into a carried list at its own number, if it does no more to the list.
  std::optional<ValueId> row_for(size_t k) {
    const graph::Graph& graph = builder_.graph();
    const graph::Node* node = graph.producer(graph.unshaped(next_.carried[k]));
    const auto* scatter = node == nullptr ? nullptr : std::get_if<graph::Scatter>(&node->op);
    const bool fills = scatter != nullptr && !scatter->kind && scatter->extent == steps_ &&
                       graph.unshaped(node->inputs[0]) == step_.carried[k] && counts(node->inputs[1], 0, 1);
    return fills ? std::optional{node->inputs[2]} : std::nullopt;
  }

  /// Lists that are filled row by row can be stacked instead of carried, but not if the body reads them.
  std::optional<LoopValues> add_loop(bool stacks_lists) {
    Values inputs{step_.number}, arguments{builder_.add_number(DType::int32, 0)}, outputs, rows;
    std::vector<size_t> carried, lists;
    for (size_t k = 0; k < initial_.size(); ++k) {
      if (variables_[k].kind != Variable::Kind::carried) continue;
      const std::optional<ValueId> row = stacks_lists ? row_for(k) : std::nullopt;
      (row ? lists : carried).push_back(k);
      (row ? rows : outputs).push_back(row.value_or(next_.carried[k]));
      if (row) continue;
      inputs.push_back(step_.carried[k]);
      arguments.push_back(initial_[k]);
    }
    Trace::Part part = trace_.extract(inputs, concatenated<ValueId>({outputs, rows, next_.stacked}), checks_);
    if (std::ranges::any_of(part.captured, [&](ValueId value) { return trace_.varies(value); })) return std::nullopt;
    trace_.drop_varying();
    const Values results =
        run(std::move(part.graph), carried.size(), concatenated<ValueId>({arguments, part.captured}));

    LoopValues whole{initial_};
    auto result = results.begin();
    for (const size_t k : concatenated<size_t>({carried, lists}))
      whole.carried[k] = builder_.reshape(*result++, builder_.shape(initial_[k]));
    whole.stacked.assign(result, results.end());
    for (size_t k = 0; k < initial_.size(); ++k)
      if (variables_[k].kind == Variable::Kind::counter)
        whole.carried[k] = value_at(k, builder_.add_number(DType::int32, static_cast<double>(steps_)));
    return whole;
  }

  Values run(graph::Graph body, size_t carried, const Values& arguments) {
    if (body.outputs().empty()) return {};
    const graph::Loop loop{std::make_shared<graph::Graph>(std::move(body)), steps_, carried};
    return graph::add_loop(builder_.graph(), builder_.name(), loop, arguments);
  }

  Builder& builder_;
  const Values& initial_;
  std::vector<Variable> variables_;
  Trace trace_;
  LoopStep step_;
  LoopValues next_;
  /// The Checks that may fail in some step.
  Values checks_;
  int64_t steps_ = 0;
};

LoopValues unrolled(Builder& builder, int64_t steps, const Values& initial, const LoopBody& body) {
  LoopValues last{initial};
  std::vector<Values> rows;
  for (int64_t step = 0; step < steps && (!last.goes_on || is_true(builder, *last.goes_on)); ++step) {
    last = body({.number = builder.add_number(DType::int32, static_cast<double>(step)),
                 .carried = last.carried,
                 .is_unrolled = true});
    check_carried(initial, last.carried);
    rows.resize(last.stacked.size());
    for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(last.stacked[k]);
  }
  for (size_t k = 0; k < rows.size(); ++k) last.stacked[k] = stack(builder, rows[k], 0);
  return last;
}

}  // namespace

LoopValues repeat(Builder& builder, int64_t steps, const Values& initial, const LoopBody& body) {
  if (steps <= 1) return unrolled(builder, steps, initial, body);
  const Trace attempt{builder};
  std::optional<LoopValues> results;
  try {
    results = RolledLoop{builder, initial, classify(builder, initial, body), body}.finish(steps);
  } catch (const ModelError&) {
    attempt.discard();  // If the fault is the model's, unrolling meets it again.
    return unrolled(builder, steps, initial, body);
  }
  if (!results) throw refusal("the loop is over the limit of {} steps", most_steps);
  return *results;
}

LoopValues scan(Builder& builder, const Values& sequences, const Values& initial, bool is_backwards,
                const std::function<LoopValues(const Values&, const Values&)>& body) {
  const Shape first = builder.shape(sequences.at(0));
  for (const ValueId sequence : sequences) {
    const Shape shape = builder.shape(sequence);
    if (shape.empty() || shape[0] != first[0])
      throw refusal("the sequences {} and {} do not have one length", to_string(first), to_string(shape));
  }
  LoopValues results = repeat(builder, first[0], initial, [&](const LoopStep& step) {
    const ValueId last = builder.add_number(DType::int32, static_cast<double>(first[0] - 1));
    const ValueId time =
        is_backwards ? binary_step(builder, graph::Binary::Kind::subtract, last, step.number) : step.number;
    Values rows;
    for (const ValueId sequence : sequences)
      rows.push_back(take_indices(builder, sequence, time, 0, Indexing::unchecked));
    return body(rows, step.carried);
  });
  for (ValueId& result : results.stacked) result = is_backwards ? flip(builder, result, {0}) : result;
  return results;
}

Values branch(Builder& builder, ValueId condition, const std::function<Values(bool)>& side) {
  condition = builder.reshape(cast(builder, condition, DType::boolean), {});
  const auto guarded = [&](bool value) {
    const Trace trace{builder};
    Values results = side(value);
    // The side that is not taken shows its Checks numbers that pass.
    for (const graph::Node& node : trace.remove_checks()) {
      const auto& check = std::get<graph::Check>(node.op);
      const int64_t count = std::ssize(check.most);
      const ValueId data =
          cast(builder, builder.reshape(node.inputs[0], infer_extent(builder.shape(node.inputs[0]), {-1, count})),
               DType::int64);
      const ValueId passing =
          builder.add_constant(Array::of(DType::int64, {count}, {check.most.begin(), check.most.end()}));
      builder.graph().add(
          node.name, check,
          {value ? where(builder, condition, data, passing) : where(builder, condition, passing, data)});
    }
    return results;
  };
  Values results = guarded(true);
  const Values others = guarded(false);
  if (results.size() != others.size())
    throw refusal("its branches give {} and {} results", results.size(), others.size());
  for (size_t k = 0; k < results.size(); ++k) {
    if (builder.type(results[k]) != builder.type(others[k]))
      throw refusal("its condition comes at run time, but one branch gives {} and the other {}",
                    to_string(builder.type(results[k])), to_string(builder.type(others[k])))
          .hint("--params binds the input that decides to a constant");
    results[k] = where(builder, condition, results[k], others[k]);
  }
  return results;
}

void check_depth(int depth) {
  constexpr int deepest = 40;
  if (depth > deepest) throw refusal("subgraphs and functions nest over the limit of {} levels", deepest);
}

}  // namespace convmill::importer
