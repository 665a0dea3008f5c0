#pragma once

#include <map>
#include <span>

#include "driver/compile.h"
#include "support/error.h"

namespace convmill {

/// A model's generated C as a library of this process, which works on the caller's own memory. Instructions that the
/// processor lacks are replaced by their meanings.
class Library {
 public:
  /// The other targets need a `Build`.
  static bool suits(const Compilation& compilation);

  /// Throws ToolError if the C compiler is missing.
  explicit Library(const Compilation& compilation);

  /// `ports` has the inputs, and then the outputs, which overlap nothing. Any number of threads may call this at once.
  /// Throws UsageError if the inputs fail one of the model's checks. `state` is as for `Build::run`.
  void run(std::span<void* const> ports, std::string* state = nullptr) const;

 private:
  struct Arenas;

  std::shared_ptr<void> handle_;
  int (*entry_)(void* const* ports, void* arena, void* state, int resets);
  std::shared_ptr<Arenas> arenas_;
  std::map<int, UsageError> failures_;
};

}  // namespace convmill
