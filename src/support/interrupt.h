#pragma once

#include <functional>
#include <list>
#include <mutex>

namespace convmill {

/// From now on SIGINT, SIGTERM and SIGHUP end the process only after every Undo has been called. Signals belong to the
/// program, so only the command line calls this.
void undo_on_interrupt();

/// While the lock is held, an interrupt waits. If one has come already, this does not return.
std::unique_lock<std::recursive_mutex> hold_interrupts();

/// What an interrupt must take back, to the end of the scope. The newest is called first, perhaps on another thread.
class Undo {
 public:
  explicit Undo(std::function<void()> action);
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  ~Undo();

 private:
  std::list<std::function<void()>>::iterator place_;
};

}  // namespace convmill
