#include "import/relay/relay.h"

#include <algorithm>
#include <cctype>

#include "graph/passes/passes.h"
#include "import/common/dataflow.h"
#include "import/common/refusal.h"
#include "import/relay/boxed.h"
#include "import/relay/inliner.h"
#include "import/relay/metadata.h"
#include "import/relay/operators.h"
#include "import/relay/parser.h"
#include "support/overloaded.h"

namespace convmill::importer::relay {
namespace {

/// The variables of a function that come just before its unsupported operators.
std::vector<std::string> cut_before_unsupported(const Function& function) {
  Dataflow flow;
  std::map<int64_t, std::string_view> names;
  for (const Step& step : function.steps) {
    const std::vector<Slot> inputs = std::visit(Overloaded{[](const CallOperator& call) { return call.arguments; },
                                                           [](const CallFunction& call) { return call.arguments; },
                                                           [](const MakeTuple& make) { return make.fields; },
                                                           [](const GetField& get) { return std::vector{get.tuple}; },
                                                           [](const auto& /*other*/) { return std::vector<Slot>{}; }},
                                                step.action);
    flow.steps.push_back({{inputs.begin(), inputs.end()}, {step.result}});
    if (!step.name.empty()) names[step.result] = step.name;
  }
  Dataflow::Tensors parameters;
  for (const Parameter& parameter : function.parameters) parameters.push_back(parameter.slot);
  const auto is_unsupported = [&](size_t k) {
    const auto* call = std::get_if<CallOperator>(&function.steps[k].action);
    return call != nullptr && find_operator(call->op) == nullptr;
  };
  std::vector<std::string> cut;
  for (const int64_t slot : flow.cut_before(flow.all_steps(), is_unsupported, parameters, {}))
    if (names.contains(slot)) cut.emplace_back(names.at(slot));
  return cut;
}

void check_operators(const Program& program) {
  UnsupportedOperators unsupported;
  const auto check = [&](const Function& function) {
    for (const Step& step : function.steps)
      if (const auto* call = std::get_if<CallOperator>(&step.action);
          call != nullptr && find_operator(call->op) == nullptr)
        unsupported.add(call->op, to_string(step.position));
  };
  check(program.entry);
  std::ranges::for_each(program.functions, check);
  if (!unsupported.empty()) unsupported.refuse(cut_before_unsupported(program.main()));
}

/// TVM prints a `v` before a name that does not start with a letter, but saves its parameter without.
std::string input_name(std::string_view printed, const ImportOptions& options) {
  const std::string bare{printed.substr(1)};
  const bool prefixed = printed[0] == 'v' && !bare.empty() && std::isalpha(static_cast<unsigned char>(bare[0])) == 0;
  return prefixed && options.params.contains(bare) ? bare : std::string{printed};
}

DeclaredInput declared_input(const Parameter& parameter, const ImportOptions& options) {
  DeclaredInput input{input_name(parameter.name, options), parameter.type.shape};
  if (!parameter.type.dtype.empty())
    input.element = blame(to_string(parameter.position), "input " + quote(parameter.name),
                          [&] { return graph::Element{dtype_of(parameter.type.dtype)}; });
  return input;
}

}  // namespace

graph::Graph translate(std::string_view text, std::string_view file, const ImportOptions& options, Budget& budget) {
  Program program = parse(text, file, budget);
  if (options.outputs.empty()) check_operators(program);
  Metadata metadata;
  if (!program.metadata.empty())
    metadata = blame(to_string(program.metadata_position), "#[metadata]",
                     [&] { return parse_metadata(program.metadata, budget); });
  unbox_attributes(program, metadata.integers);

  std::vector<DeclaredInput> inputs;
  for (const Parameter& parameter : program.entry.parameters) inputs.push_back(declared_input(parameter, options));
  apply_options(inputs, options);
  // Ports must come in the order of the parameters, so the shapes that only their uses imply are found beforehand.
  if (std::ranges::any_of(inputs, [](const DeclaredInput& input) { return !input.shape; }))
    inline_program(program, metadata.constants, inputs, options, budget);
  return graph::widen_statistics(inline_program(program, metadata.constants, inputs, options, budget));
}

}  // namespace convmill::importer::relay
