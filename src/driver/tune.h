#pragma once

#include "driver/host.h"
#include "driver/tuning.h"

namespace convmill {

/// Times a target's other choices of schedule against the cost model's. One build tries a choice on every layer at
/// once.
class Tuner {
 public:
  /// Throws UsageError if the target has no choices, and ToolError if this machine can only emulate it.
  Tuner(const graph::Graph& model, CompileOptions options, std::vector<Array> inputs);

  /// Notes the choice as tried, and for which layers it is the quickest so far. If its results differ from the
  /// reference's it is used for none, and this says how.
  std::optional<std::string> attempt(int choice, Tuning& tuning) const;

  /// The time of the tuned layers and all others, as a share of their time untuned.
  double share_of_time(const Tuning& tuning) const;

 private:
  struct Runnable {
    Compilation compilation;
    std::unique_ptr<const TimedBuild> build;
  };
  static Runnable runnable(Compilation compilation);
  /// The least seconds seen so far, by `tuning_name`.
  using Seconds = std::map<std::string, double>;
  void time_into(Seconds& least, const Runnable& code) const;

  CompileOptions options_;
  std::vector<Array> inputs_;
  Runnable untuned_;
};

}  // namespace convmill
