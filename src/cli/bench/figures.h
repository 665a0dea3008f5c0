#pragma once

#include <nlohmann/json.hpp>

#include "cli/table.h"
#include "driver/cuda.h"
#include "driver/host.h"
#include "driver/qemu.h"

namespace convmill {

using Json = nlohmann::ordered_json;

/// What `bench` has found: for people, and for `--json`.
struct Figures {
  Table table;
  /// Lines that follow the table.
  std::string notes;
  Json of_model;
  std::vector<Json> of_layers;
};

/// Each runs the build on the inputs.
Figures times_of(const Program& program, const TimedBuild& build, const std::vector<Array>& inputs, double seconds);
Figures cycles_of(const Program& program, const QemuBuild& build, const std::vector<Array>& inputs);
Figures cycles_of(const Program& program, const CrossTools& tools, const std::vector<Array>& inputs);
Figures accelerator_counts_of(const Program& program, const HostBuild& build, const std::vector<Array>& inputs);
Figures emulator_counts_of(const Program& program, const CudaBuild& build, const std::vector<Array>& inputs);

}  // namespace convmill
