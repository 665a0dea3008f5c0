#include <nanobind/stl/vector.h>

#include <algorithm>

#include "cli/command_line.h"
#include "convmill/gpu.h"
#include "support/error.h"
#include "support/text.h"
#include "tensor.h"

namespace convmill::python {
namespace {

void set_error(const char* kind, const std::exception& error) {
  PyErr_SetObject(nb::module_::import_("convmill._errors").attr(kind).ptr(),
                  to_str(printable_lines(error.what())).ptr());
}

void translate(const std::exception_ptr& thrown, void*) {
  using enum gpu::Error::Kind;
  try {
    std::rethrow_exception(thrown);
  } catch (const ToolError& error) {
    set_error("ToolError", error);
  } catch (const UsageError& error) {
    set_error("UsageError", error);
  } catch (const Error& error) {
    set_error("ModelError", error);
  } catch (const gpu::Error& error) {
    set_error(error.kind() == missing ? "ToolError" : error.kind() == device ? "DeviceError" : "UsageError", error);
  }
}

int command_line(const std::vector<nb::bytes>& words) {
  std::vector<std::string> line;
  std::ranges::transform(words, std::back_inserter(line), from_bytes);
  return run_command_line(line);
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  nb::register_exception_translator(translate);
  module.attr("version") = CONVMILL_VERSION;
  module.def("command_line", command_line);
  bind_tensor(module);
  bind_library(module);
  bind_model(module);
  bind_conv2d(module);
}

}  // namespace convmill::python
