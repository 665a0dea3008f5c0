#pragma once

#include "targets/cortex_m/asm/assembly.h"

namespace convmill::cortex_m {

/// Straight code whose loads are issued in runs, as long as the free registers allow. On an M4, N loads in a row take
/// N + 1 cycles, and one alone takes 2. Everything else keeps its order.
class LoadRuns {
 public:
  LoadRuns(Assembly& assembly, std::vector<std::string> free) : assembly_{assembly}, free_{std::move(free)} {}

  /// A name for the loaded value, to use in later lines. They may overwrite it.
  std::string load(std::string mnemonic, Address address);
  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    steps_.push_back({fmt::format(text, std::forward<Args>(args)...)});
  }
  void store(std::string mnemonic, std::string value, Address address);

  /// Hands all that to the assembly.
  void flush();

 private:
  /// With an address, `text` is the data of a transfer.
  struct Step {
    std::string text, mnemonic;
    std::optional<Address> address;
  };

  Assembly& assembly_;
  std::vector<std::string> free_;
  std::vector<Step> loads_, steps_;
};

}  // namespace convmill::cortex_m
