#include "emit/threads.h"

#include <fmt/core.h>

#include "emit/float_mode.h"

namespace convmill {

ThreadedText threaded_text(const Program& program, const std::map<size_t, std::string>& calls) {
  if (calls.empty()) return {};
  std::string fields, locals, values, cases;
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const std::string name = program.port_name(k);
    const std::string declaration = program.port_declaration(k);
    fields += fmt::format("  {};\n", declaration);
    locals += fmt::format("  {0} = job->{1};\n  (void){1};\n", declaration, name);
    values += name + ", ";
  }
  if (program.state_bytes > 0) {
    fields += "  void *state;\n";
    locals += "  void *state = job->state;\n  (void)state;\n";
    values += "state, ";
  }
  for (const auto& [layer, call] : calls) cases += fmt::format("    case {}: {} break;\n", layer, call);
  constexpr std::string_view definitions = R"(
struct @job {{
{fields}  void *arena;
  int layer;
}};

static void @work(void *context, int part) {{
  const struct @job *job = (const struct @job *)context;
{locals}  void *arena = job->arena;
  (void)arena;
{call}}}

/* To do without OpenMP, define this as the name of a function that calls work(context, part) for each part below
   count, in any order or all at once, and returns when they have finished. */
#ifdef @PARALLEL_FOR
#ifdef __cplusplus
extern "C"
#endif
void @PARALLEL_FOR(int count, void (*work)(void *context, int part), void *context);
#endif

static void @share(struct @job *job, int layer) {{
  job->layer = layer;
#ifdef @PARALLEL_FOR
  @PARALLEL_FOR({threads}, @work, job);
#else
#pragma omp parallel for num_threads({threads}) schedule(static)
  for (int part = 0; part < {threads}; ++part) @work(job, part);
#endif
}}
)";
  const std::string call = in_float_mode(program, fmt::format("  switch (job->layer) {{\n{}  }}\n", cases));
  return {fmt::format(definitions, fmt::arg("fields", fields), fmt::arg("locals", locals), fmt::arg("call", call),
                      fmt::arg("threads", program.threads)),
          fmt::format("  struct @job job = {{{}arena, 0}};\n", values)};
}

}  // namespace convmill
