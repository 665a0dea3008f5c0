#pragma once

#include <span>

#include "driver/compile.h"
#include "emit/package.h"
#include "support/blob.h"

namespace convmill {

/// A model's generated C as a library of this process, which works on the caller's own memory. Instructions that the
/// processor lacks are replaced by their meanings. The weights stay outside the library, so models can share them.
class Library {
 public:
  /// The other targets need a `Build`.
  static bool suits(const Compilation& compilation);
  /// The sources, and the weights that they take. Neither refers to the compilation.
  static Package package_of(const Compilation& compilation);
  static std::vector<Array> weights_of(const Compilation& compilation);
  /// The bytes of the shared object. Throws ToolError if the C compiler is missing.
  static Blob build(const Package& package);

  /// Throws ToolError if the system cannot load the code.
  Library(const Blob& code, std::vector<Blob> weights);
  explicit Library(const Compilation& compilation);

  /// Whether this processor has the instructions. If not, `run` must not be called.
  bool suits_this_cpu() const { return suits_this_cpu_; }

  /// `ports` has the inputs, and then the outputs, which overlap nothing. Any number of threads may call this at once.
  /// Gives the layer whose check the inputs fail, if they do. `state` is as for `Build::run`.
  std::optional<int> run(std::span<void* const> ports, std::string* state = nullptr) const;

 private:
  struct Arenas;
  /// As the library's `convmill_load` fills it in.
  struct Sizes {
    size_t arena, state, alignment;
  };

  std::vector<Blob> weights_;
  std::shared_ptr<std::vector<const void*>> addresses_;
  std::shared_ptr<void> handle_;
  int (*entry_)(void* const* ports, void* arena, void* state, int resets);
  Sizes sizes_{};
  bool suits_this_cpu_;
  std::shared_ptr<Arenas> arenas_;
};

}  // namespace convmill
