#include "targets/cortex_m/asm/load_runs.h"

#include <algorithm>

#include "support/error.h"

namespace convmill::cortex_m {
namespace {

/// Changes each <N> in the text to what `name` makes of N.
std::string name_values(std::string text, const std::function<std::string(size_t)>& name) {
  for (size_t at = 0; (at = text.find('<')) != std::string::npos;)
    text.replace(at, text.find('>', at) + 1 - at, name(std::stoul(text.substr(at + 1))));
  return text;
}

}  // namespace

std::string LoadRuns::load(std::string mnemonic, Address address) {
  loads_.push_back({"", std::move(mnemonic), std::move(address)});
  return fmt::format("<{}>", loads_.size() - 1);
}

void LoadRuns::store(std::string mnemonic, std::string value, Address address) {
  steps_.push_back({std::move(value), std::move(mnemonic), std::move(address)});
}

void LoadRuns::flush() {
  std::vector<size_t> order, uses(loads_.size());
  for (const Step& step : steps_) {
    name_values(step.text, [&](size_t value) {
      if (uses[value]++ == 0) order.push_back(value);
      return "";
    });
  }
  auto next = order.begin();
  const auto use = [&](size_t value) {
    if (loads_[value].text.empty()) throw InternalError{"a micro-kernel has run out of registers"};
    if (--uses[value] == 0) free_.push_back(loads_[value].text);
    return loads_[value].text;
  };
  for (const Step& step : steps_) {
    const bool waits = next != order.end() && step.text.find(fmt::format("<{}>", *next)) != std::string::npos;
    for (; waits && next != order.end() && !free_.empty(); ++next) {
      // The low registers have the short encodings.
      const auto lowest = std::ranges::min_element(
          free_, {}, [](const std::string& name) { return std::pair{name == "lr" || name.size() > 2, name}; });
      Step& read = loads_[*next];
      read.text = *lowest;
      free_.erase(lowest);
      assembly_.transfer(read.mnemonic, read.text, read.address.value());
    }
    const std::string text = name_values(step.text, use);
    if (step.address)
      assembly_.transfer(step.mnemonic, text, *step.address);
    else
      assembly_.line("{}", text);
  }
  loads_.clear();
  steps_.clear();
}

}  // namespace convmill::cortex_m
