#pragma once

#include "emit/program.h"
#include "ir/interpret.h"

namespace convmill {

/// The output of a model of one layer, from its scheduled loops in the interpreter.
inline Array interpreted(const Step& step, std::vector<Array> ports) {
  ports.emplace_back(step.result.dtype, step.result.shape);
  std::map<std::string, Array> arrays;
  for (size_t k = 0; k < step.arguments.size(); ++k)
    if (const auto* port = std::get_if<InPort>(&step.arguments[k]))
      arrays.emplace(step.kernel.parameters[k]->name, ports[port->index]);
  ir::interpret(step.kernel.body, arrays);
  return ports.back();
}

}  // namespace convmill
