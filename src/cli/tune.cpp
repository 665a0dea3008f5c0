#include "driver/tune.h"

#include <fmt/core.h>

#include <chrono>
#include <csignal>

#include "cli/commands.h"
#include "cli/load.h"
#include "cli/terminal.h"
#include "driver/verify.h"
#include "support/text.h"

namespace convmill {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

/// On a terminal, each bar takes the place of the last.
void show_progress(const Tuning& tuning, int choices, double seconds, double budget) {
  const int64_t done = std::ssize(tuning.tried);
  fmt::print(stderr, "{} {} of {} choices, {:.0f} of {:.0f} s, {} layers quicker{}", progress_bar(done, choices - 1),
             done, choices - 1, seconds, budget, tuning.layers.size(), is_terminal(stderr) ? "\r" : "\n");
}

}  // namespace

int tune_command(const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count(); };
  Job job = read_job(request);
  Tuning tuning = job.blank_tuning;
  if (std::filesystem::exists(request.folder)) tuning = read_tuning(request.folder, tuning);
  if (job.inputs.empty()) job.inputs = random_inputs(job.model, request.seed);
  const int choices = target_named(request.options.target).choices;

  const Tuner tuner = with_progress("building", [&] { return Tuner{job.model, job.options, job.inputs}; });
  write_tuning(request.folder, tuning);
  std::signal(SIGINT, [](int) { is_interrupted = 1; });
  int status = 0;
  double longest = 0;
  for (int choice = 1; choice < choices && is_interrupted == 0; ++choice) {
    if (tuning.tried.contains(choice)) continue;
    const double began = elapsed();
    if (longest > 0 && began + longest > request.budget) break;
    show_progress(tuning, choices, began, request.budget);
    try {
      Tuning further = tuning;
      if (const auto found = tuner.attempt(choice, further)) {
        fmt::print(stderr, "\nchoice {} is left out: it differs from the reference in {}\n", choice, *found);
        status = 1;
      }
      write_tuning(request.folder, tuning = further);
    } catch (const std::exception&) {
      if (is_interrupted == 0) throw;  // the interrupt also ends the C compiler or the program
    }
    longest = std::max(longest, elapsed() - began);
  }
  show_progress(tuning, choices, elapsed(), request.budget);
  fmt::print("\n{} layers are quicker", tuning.layers.size());
  if (is_interrupted == 0) fmt::print(", and the layers take {:.1f}% of their time", 100 * tuner.share_of_time(tuning));
  fmt::print("\nwrote {}; pass it to --tuning{}\n", printable(request.folder),
             std::ssize(tuning.tried) < choices - 1 ? ", or tune again to try the other choices" : "");
  return status;
}

}  // namespace convmill
