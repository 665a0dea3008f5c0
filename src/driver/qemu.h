#pragma once

#include "driver/board.h"
#include "driver/build.h"

namespace convmill {

/// What the meter finds for one inference.
struct Metering {
  meter::Cost total;
  std::vector<meter::Cost> layers;
  /// The most that it used.
  int64_t stack_bytes;
};

/// A model's generated source, built with arm-none-eabi-gcc and run on QEMU.
class QemuBuild : public Build {
 public:
  QemuBuild(const Program& program, Board board);

  std::string description() const override;
  Metering measure(const std::vector<Array>& inputs) const;

 private:
  std::string execute(const std::string& inputs, bool with_layers) const override;

  Board board_;
};

}  // namespace convmill
