#include "emit/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "emit/c_kernel.h"
#include "emit/control.h"
#include "emit/float_mode.h"
#include "emit/header.h"
#include "emit/status.h"
#include "emit/threads.h"
#include "emit/turns.h"
#include "emit/weights.h"
#include "support/text.h"

namespace convmill {
namespace {

std::string call_arguments(const Program& program, const Weights& weights, size_t index) {
  const Step& step = program.steps[index];
  std::vector<std::string> arguments;
  for (size_t k = 0; k < step.kernel.parameters.size(); ++k) {
    const ir::BufferInfo& parameter = *step.kernel.parameters[k];
    arguments.push_back(parameter.data ? weights.pointer(index, parameter)
                        : step.pace    ? "$" + parameter.name
                                       : c_pointer(program, step.arguments[k], parameter.dtype));
  }
  const bool is_shared = is_threaded(step.kernel);
  if (const int64_t bytes = scratch_bytes(step.kernel.body, program.arena_align); bytes > 0)
    arguments.push_back(c_address(program, InArena{step.scratch_offset}) +
                        (is_shared ? fmt::format(" + (size_t)part * {}", bytes) : ""));
  if (is_shared) arguments.push_back(fmt::format("part, {}", program.threads));
  return fmt::format("{}", fmt::join(arguments, ", "));
}

/// The run function, whose statements are `body`.
std::string run_function(const Program& program, const std::string& body) {
  const Dialect& dialect = program.dialect;
  if (dialect.cpu_condition.empty()) return fmt::format("{} {{\n{}  return 0;\n}}\n", run_signature(program), body);
  std::string arguments;
  for (size_t k = 0; k < program.ports.size(); ++k) arguments += program.port_name(k) + ", ";
  const std::string call = fmt::format("  const int status = @run_layers({});\n", arguments + program.memories());
  return fmt::format(
      "__attribute__((noinline)) static {} {{\n{}  return 0;\n}}\n\n"
      "{}{} {{\n  if (!({})) return @ERROR_CPU;\n{}  return status;\n}}\n",
      run_signature(program, "run_layers"), body, dialect.baseline_attributes, run_signature(program),
      dialect.cpu_condition, in_float_mode(program, call));
}

/// NAME_run_batch, which takes the samples one at a time.
std::string batch_function(const Program& program) {
  if (!program.runs_batches()) return "";
  std::string arguments;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const ProgramPort& port = program.ports[k];
    arguments +=
        program.port_name(k) + (port.is_batched ? fmt::format(" + k * {}, ", element_count(port.type.shape)) : ", ");
  }
  return fmt::format(R"(
{}{} {{
  int status = 0;
  for (size_t k = 0; k < count && status == 0; ++k) status = @run({}arena);
  return status;
}}
)",
                     program.dialect.baseline_attributes, run_signature(program, "run_batch", "size_t count, "),
                     arguments);
}

/// A kernel's name, and its text from the parenthesis after that.
using KernelText = std::pair<std::string, std::string>;

/// The kernels of each unit, in shares of about one length. The first also declares those of the others.
std::vector<std::string> dealt_out(const Dialect& dialect, std::vector<KernelText> kernels, size_t most_units) {
  // Each unit reads the compiler's headers again, which takes as long as this much text.
  constexpr size_t least_unit_bytes = 30'000;
  size_t bytes = 0;
  for (const auto& [name, text] : kernels) bytes += text.size();
  std::vector<std::string> units(std::clamp<size_t>(bytes / least_unit_bytes, 1, most_units));
  const bool is_split = units.size() > 1;
  if (is_split) std::ranges::stable_sort(kernels, std::greater{}, [](const auto& each) { return each.second.size(); });
  std::string declarations;
  for (const auto& [name, text] : kernels) {
    *std::ranges::min_element(units, {}, &std::string::size) +=
        fmt::format("\n{}{}void {}{}", dialect.kernel_attributes, is_split ? "" : "static ", name, text);
    if (is_split) declarations += fmt::format("void {}{};\n", name, text.substr(0, text.find('{')));
  }
  units[0] += declarations;
  return units;
}

}  // namespace

std::string c_address(const Program& program, const Location& location) {
  if (const auto* port = std::get_if<InPort>(&location)) return program.port_name(port->index);
  if (const auto* state = std::get_if<InState>(&location))
    return fmt::format("(unsigned char *)state + {}", state->offset);
  const auto& [offset, sliding, step_offset] = std::get<InArena>(location);
  std::string start = fmt::format("(unsigned char *)arena + {}", offset);
  if (!sliding) return start;
  const std::string step = "(size_t)*" + c_pointer(program, InArena{step_offset}, DType::int32);
  if (sliding->period == 1) return fmt::format("{} + {} * {}", start, step, sliding->advance);
  return fmt::format("{0} + {1} % {2} * {3} + {1} / {2} * {4}", start, step, sliding->period, sliding->block,
                     sliding->advance);
}

std::string c_pointer(const Program& program, const Location& location, DType dtype) {
  const std::string address = c_address(program, location);
  return !std::holds_alternative<InPort>(location) ? fmt::format("({} *)(void *)({})", c_type(dtype), address)
                                                   : address;
}

Source c_source(const Program& program, size_t most_units) {
  const Weights weights{program};
  Prelude prelude{.has_arm_dsp = program.dialect.has_arm_dsp};
  std::map<std::string, std::string> names;  // by text, so that layers of one shape share a kernel
  std::map<size_t, std::string> shared_calls;
  std::vector<KernelText> kernels;
  std::string calls = "  (void)arena;\n";
  for (size_t k = 0; k < program.ports.size(); ++k) calls += fmt::format("  (void){};\n", program.port_name(k));
  calls += program.dialect.entry;
  std::vector<std::string> step_calls;
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    const auto [entry, is_new] =
        names.try_emplace(c_kernel(step.kernel, program.arena_align, prelude), "@" + step.kernel.name);
    if (is_new) kernels.emplace_back(entry->second, entry->first);
    std::string call = fmt::format("{}({});", entry->second, call_arguments(program, weights, index));
    if (is_threaded(step.kernel)) shared_calls[index] = std::exchange(call, fmt::format("@share(&job, {});", index));
    step_calls.push_back(guarded(program, step, call));
  }
  auto chain = program.chains.begin();
  for (size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    if (chain != program.chains.end() && chain->first == index) {
      calls += c_turns(program, *chain, std::span{step_calls}.subspan(index, chain->count), prelude);
      ++chain;
    }
    std::string own = fmt::format("  /* {} */\n{}  @AFTER_LAYER({});\n", identifier(step.name),
                                  step.pace ? "" : "  " + step_calls[index] + "\n", index);
    if (step.check)
      own += fmt::format("  if (*{}) return {};\n", c_pointer(program, step.result_place(), DType::int32),
                         status_macro(*step.check));
    calls += within_loops(program, index, own);
  }
  const std::string reset = reset_function(program, prelude);
  const ThreadedText threaded = threaded_text(program, shared_calls);
  const auto file_of = [&](const std::string& code) {
    return with_prefix(fmt::format(
                           R"(/* {name}, compiled by convmill for the target {target}. */
#include "{name}.h"

{math}#include <stddef.h>
{string}{prologue}
#if !defined(__cplusplus)
#define @RESTRICT restrict
#elif defined(__GNUC__) || defined(_MSC_VER)
#define @RESTRICT __restrict
#else
#define @RESTRICT
#endif

/* Define this to time the layers or to look at their results. */
#ifndef @AFTER_LAYER
#define @AFTER_LAYER(index) ((void)0)
#endif
/* Layers that take turns all end together. This follows each band of rows that one of them makes. */
#ifndef @AFTER_BAND
#define @AFTER_BAND(index, rows, bytes) ((void)0)
#endif

{weights}{helpers}{code}
#undef @AFTER_BAND
#undef @AFTER_LAYER
#undef @RESTRICT
{epilogue})",
                           fmt::arg("name", program.name), fmt::arg("target", program.target),
                           fmt::arg("math", prelude.uses_math ? "#include <math.h>\n" : ""),
                           fmt::arg("string", program.chains.empty() && reset.empty() ? "" : "#include <string.h>\n"),
                           fmt::arg("prologue", program.dialect.prologue), fmt::arg("weights", weights.declarations()),
                           fmt::arg("helpers", prelude.text()), fmt::arg("code", code),
                           fmt::arg("epilogue", program.dialect.epilogue)),
                       program.name);
  };
  const std::vector<std::string> units = dealt_out(program.dialect, std::move(kernels), most_units);
  Source source{file_of(units[0] + threaded.definitions + '\n' + run_function(program, threaded.start + calls) +
                        batch_function(program) + reset)};
  if (prelude.uses_math) source.ldflags.emplace_back("-lm");
  std::ranges::transform(std::span{units}.subspan(1), std::back_inserter(source.units), file_of);
  return source;
}

}  // namespace convmill
