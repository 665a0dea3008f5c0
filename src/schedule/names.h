#pragma once

#include <set>
#include <string>
#include <string_view>

#include "ir/stmt.h"

namespace convmill::ir {

/// The loops and buffers that a schedule may name. That includes those which simplification has removed, as it does the
/// taps of a layer that meets only padding: a primitive refuses those. Any other name is a bug in the schedule.
class Names {
 public:
  void add(const Block& block);
  void add(const Kernel& kernel);
  void add(const Var& loop) { loops_.insert(loop.name); }
  void add_buffer(const std::string& buffer) { buffers_.insert(buffer); }
  /// For a loop that has given way to others, as by `split`.
  void remove(const Var& loop) { loops_.erase(loop.name); }

  /// These throw InternalError for an unknown name.
  void require_loop(std::string_view primitive, const Var& loop) const;
  void require_buffer(std::string_view primitive, const std::string& buffer) const;
  void require_buffer_prefix(std::string_view primitive, std::string_view prefix) const;

 private:
  std::set<std::string> loops_, buffers_;
};

}  // namespace convmill::ir
