#include "emit/status.h"

#include "support/text.h"

namespace convmill {

std::string status_macros() {
  return R"(#define @ERROR_CPU (-1)   /* this processor lacks instructions that the code needs */
#define @ERROR_INDEX (-2) /* an index of a gather is out of range */
#define @ERROR_SHAPE (-3) /* a shape that comes at run time is not the one that the model was compiled for */
)";
}

std::string status_macro(const graph::Check& check) {
  return check.kind == graph::Check::Kind::index ? "@ERROR_INDEX" : "@ERROR_SHAPE";
}

std::map<int, UsageError> possible_failures(const Program& program) {
  std::map<int, UsageError> failures;
  for (int layer = 0; layer < std::ssize(program.steps); ++layer) {
    const std::optional<graph::Check>& check = program.steps[layer].check;
    if (!check) continue;
    const std::string where = printable(program.steps[layer].name);
    failures.emplace(layer,
                     check->kind == graph::Check::Kind::index
                         ? UsageError{where, "an index of the gather is out of range: it must be from {} to {}",
                                      check->least[0], check->most[0]}
                         : UsageError{where, "the output shape that came at run time is not {}, as the model declares",
                                      to_string(check->least)}
                               .hint("--params binds that input to another shape"));
  }
  return failures;
}

}  // namespace convmill
