#include "support/interrupt.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <thread>

namespace convmill {
namespace {

std::recursive_mutex holding;
std::list<std::function<void()>> undoings;
std::atomic<int> caught = 0;
sem_t has_caught;

void catch_signal(int signal) {
  caught = signal;
  sem_post(&has_caught);
}

}  // namespace

void undo_on_interrupt() {
  sem_init(&has_caught, 0, 0);
  // A handler may do next to nothing, and the main thread may be busy for minutes.
  std::thread{[] {
    for (;;)
      if (sem_wait(&has_caught) == 0) hold_interrupts();
  }}.detach();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(signal, SIG_IGN) != SIG_IGN) std::signal(signal, catch_signal);  // as under nohup
}

std::unique_lock<std::recursive_mutex> hold_interrupts() {
  std::unique_lock lock{holding};
  if (const int signal = caught; signal != 0) {
    for (const auto& undo : undoings) undo();
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  return lock;
}

Undo::Undo(std::function<void()> action) {
  const std::scoped_lock lock{holding};
  place_ = undoings.insert(undoings.begin(), std::move(action));
}

Undo::~Undo() {
  const std::scoped_lock lock{holding};
  undoings.erase(place_);
}

}  // namespace convmill
