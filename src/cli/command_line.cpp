#include "cli/command_line.h"

#include <cerrno>
#include <new>
#include <system_error>

#include "cli/request.h"
#include "cli/terminal.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace convmill {
namespace {

enum ExitStatus : uint8_t { bad_input = 2, missing_tool = 3, own_fault = 70 };

/// The lines of the message may hold text from a model.
int fail(std::string_view message, ExitStatus status) {
  const auto held = hold_interrupts();  // an interrupt also makes the tools that were running fail
  std::string text = printable_lines(message);
  for (const auto& [word, style] : {std::pair<std::string_view, Style>{"error:", Style::error}, {"hint:", Style::hint}})
    if (const size_t at = text.find(word); at != std::string::npos)
      text.replace(at, word.size(), styled(stderr, style, word));
  fmt::print(stderr, "{}\n", text);
  return status;
}

}  // namespace

int run_command_line(const std::vector<std::string>& words) try {
  undo_on_interrupt();
  const std::optional<Request> request = parse_request(words);
  const int status = request ? request->command(*request) : 0;
  if (std::fflush(stdout) != 0) throw std::system_error{errno, std::generic_category(), "cannot write the output"};
  return status;
} catch (const ToolError& error) {
  return fail(error.what(), missing_tool);
} catch (const Error& error) {
  return fail(error.what(), bad_input);
} catch (const std::system_error& error) {
  return fail(fmt::format("convmill: error: {}", error.what()), bad_input);
} catch (const std::bad_alloc&) {
  return fail("convmill: error: the model needs more memory than this machine will give", bad_input);
} catch (const std::exception& error) {
  return fail(fmt::format("convmill: internal error, please report it: {}", error.what()), own_fault);
}

}  // namespace convmill
