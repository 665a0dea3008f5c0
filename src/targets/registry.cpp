#include "targets/registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

#include "support/error.h"
#include "support/lists.h"
#include "support/text.h"
#include "targets/arm64/arm64.h"
#include "targets/c/portable.h"
#include "targets/cortex_m/cortex_m.h"
#include "targets/cuda/cuda.h"
#include "targets/gemmini/gemmini.h"
#include "targets/wasm/wasm.h"
#include "targets/x86/x86.h"

namespace convmill {

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = concatenated<Target>({
      {portable_target()},
      x86::x86_targets(),
      arm64::arm64_targets(),
      {wasm::simd_target()},
      cortex_m::cortex_m_targets(),
      cuda::cuda_targets(),
      {gemmini::gemmini_target()},
  });
  return targets;
}

const Target& target_named(const std::string& name) {
  if (name == "native" && x86::native_target()) return *x86::native_target();
  for (const Target& target : std::views::reverse(all_targets()))
    if (name == target.name || (name == "native" && target.is_native())) return target;
  if (std::optional<Target> core = cortex_m::cortex_m_target(name)) {
    static std::mutex adding;
    static std::map<std::string, Target> unlisted;
    const std::scoped_lock lock{adding};
    return unlisted.try_emplace(name, *std::move(core)).first->second;
  }
  std::vector<std::string> names{"native"};
  for (const Target& target : all_targets()) names.push_back(target.name);
  UsageError error{"--target", "there is no target '{}'", printable(name)};
  if (const auto meant = nearest_word(name, names)) error = std::move(error).hint("did you mean {}?", *meant);
  throw std::move(error).hint("the targets are {}, and other Cortex-M cores as -mcpu names them",
                              fmt::join(names, ", "));
}

Target target_with(const std::string& name, const TargetOptions& options) {
  const Target& plain = target_named(name);
  Target target = plain.configured != nullptr ? plain.configured(options) : plain;
  if (target.runs<Simulator>() == nullptr && (options.requantizes || !options.description.empty()))
    throw UsageError{options.requantizes ? "--requantize" : "--accelerator", "the target {} has no accelerator",
                     target.name};
  if (!target.has_threads && options.threads > 1)
    throw UsageError{"--threads", "the target {} has no threads", target.name};
  if (options.precision && std::ranges::count(target.precisions, *options.precision) == 0)
    throw UsageError{"--precision", "the target {} does not compute in {}", target.name, name_of(*options.precision)};
  if (options.tile > 0 && target.choices == 1)
    throw UsageError{"--tile", "the target {} has one schedule for each layer", target.name};
  return target;
}

}  // namespace convmill
