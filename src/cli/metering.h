#pragma once

#include <string>
#include <vector>

#include "driver/qemu.h"

namespace convmill {

/// What `bench` says of Cortex-M code. `rows` has the titles, and then a row for each layer.
void print_metering(const Program& program, std::vector<std::vector<std::string>> rows, const Metering& metering,
                    const std::string& ran);
void print_metering_json(const Program& program, const Metering& metering);

}  // namespace convmill
