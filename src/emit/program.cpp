#include "emit/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "emit/c_expr.h"
#include "ir/instruction.h"
#include "ir/walk.h"

namespace convmill {

int64_t Step::weight_bytes() const {
  int64_t bytes = 0;
  for (const ir::Buffer& parameter : kernel.parameters) bytes += parameter->data ? parameter->bytes() : 0;
  return bytes;
}

const Location& Step::result_place() const {
  if (scattered) return *scattered;
  return arguments.at(std::ranges::find(kernel.parameters, "out", &ir::BufferInfo::name) - kernel.parameters.begin());
}

std::string Program::port_name(size_t index) const {
  return index < input_count ? fmt::format("input{}", index) : fmt::format("output{}", index - input_count);
}

std::string Program::port_declaration(size_t index) const {
  return fmt::format("{}{} *{}", index < input_count ? "const " : "", c_type(ports[index].type.dtype),
                     port_name(index));
}

std::string Program::memories(std::string_view each) const {
  return state_bytes > 0 ? fmt::format("{0}arena, {0}state", each) : fmt::format("{}arena", each);
}

int64_t Program::weight_bytes() const {
  int64_t bytes = 0;
  for (const Step& step : steps) bytes += step.weight_bytes();
  return bytes;
}

std::vector<size_t> Program::results_in_order() const {
  std::set<std::tuple<size_t, int64_t, size_t>> order;  // by chain, turn and step
  for (size_t k = 0; k < steps.size(); ++k)
    if (!steps[k].pace) order.emplace(k, 0, k);
  for (const Turns& chain : chains) {
    for (size_t k = chain.first; k < chain.first + chain.count; ++k) {
      const graph::Pace& pace = steps[k].pace.value();
      if (steps[k].scattered) order.emplace(k, INT64_MAX, k);
      for (int64_t band = 0; band < pace.count && !steps[k].scattered; ++band)
        order.emplace(chain.first, pace.turn_of(band), k);
    }
  }
  std::vector<size_t> result;
  result.reserve(order.size());
  for (const auto& [chain, turn, step] : order) result.push_back(step);
  return result;
}

std::vector<std::string> mnemonics(const ir::Kernel& kernel) {
  std::set<std::string> found;
  ir::visit_stmts(kernel.body, [&](const ir::Stmt& stmt) {
    const auto* call = stmt.as<ir::Call>();
    if (call != nullptr && !call->instruction->mnemonic.empty()) found.insert(call->instruction->mnemonic);
  });
  return {found.begin(), found.end()};
}

}  // namespace convmill
