#include "import/relay/boxed.h"

#include <algorithm>

#include "import/common/refusal.h"
#include "import/common/shapes.h"

namespace convmill::importer::relay {
namespace {

Attribute from_table(const BoxedAttribute& boxed, const std::vector<int64_t>& integers) {
  std::vector<int64_t> values;
  for (const int64_t index : boxed.indices) {
    if (index >= std::ssize(integers)) throw refusal("there is no boxed integer {}, of {}", index, integers.size());
    values.push_back(integers[index]);
  }
  return boxed.is_list ? Attribute{values} : Attribute{values[0]};
}

Attribute from_noted_shapes(const BoxedAttribute& boxed, const CallOperator& call) {
  const std::vector<Shape>& parts = call.noted_shapes;
  if (call.op != "split" || boxed.name != "indices_or_sections" || parts.empty())
    throw refusal("{} has no value, as the text has no #[metadata] section", boxed.name)
        .hint("print the module with astext(show_meta_data=True)");
  if (!boxed.is_list) return std::ssize(parts);
  const int64_t axis = Attributes{call.attributes}.integer("axis", 0);
  std::vector<int64_t> cuts;
  for (size_t k = 0; k + 1 < parts.size(); ++k) {
    const int64_t extent = parts[k][normalize_axis(axis, static_cast<int>(parts[k].size()))];
    cuts.push_back((cuts.empty() ? 0 : cuts.back()) + std::clamp<int64_t>(extent, 0, max_tensor_bytes));
  }
  return cuts;
}

}  // namespace

void unbox_attributes(Program& program, const std::vector<int64_t>& integers) {
  const auto unbox = [&](Function& function) {
    for (Step& step : function.steps) {
      auto* call = std::get_if<CallOperator>(&step.action);
      if (call == nullptr) continue;
      for (const BoxedAttribute& boxed : call->boxed) {
        call->attributes[std::string{boxed.name}] = blame(to_string(step.position), call->op, [&] {
          return program.metadata.empty() ? from_noted_shapes(boxed, *call) : from_table(boxed, integers);
        });
      }
    }
  };
  unbox(program.entry);
  std::ranges::for_each(program.functions, unbox);
}

}  // namespace convmill::importer::relay
