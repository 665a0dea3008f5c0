#include "cuda/context.h"

#include <cstdlib>

namespace cudasim {

const Kernel& Entry::kernel() {
  if (!decoded) decoded.emplace(name, *function, link(module->ptx, *function, module->globals));
  return *decoded;
}

int64_t Context::shared_bytes_limit() const {
  const int architecture = gpu.options.architecture;
  return int64_t{1024} * (architecture >= 90 ? 227 : architecture >= 80 ? 163 : 64);
}

bool Context::can_run(const Ptx& ptx) const {
  const int64_t needed = ptx.target.starts_with("sm_") ? std::strtol(ptx.target.data() + 3, nullptr, 10) : 0;
  return ptx.target.ends_with('a') ? needed == gpu.options.architecture : needed <= gpu.options.architecture;
}

void Context::add_symbols(Module& module) {
  for (const auto& [name, function] : module.ptx.functions)
    if (function.is_entry) module.entries.emplace(name, Entry{&module, name, &function});
  for (const Variable& variable : module.ptx.variables) {
    if (variable.space != Space::global) continue;
    const size_t size = variable.type.size();
    Allocation& allocation = gpu.memory.allocate(variable.bytes, std::string{variable.name});
    module.globals[variable.name] = allocation.address;
    std::ranges::fill(allocation.bytes, 0);
    for (size_t k = 0; k < variable.initial.size(); ++k) {
      if (variable.initial[k].form == Operand::Form::name)
        fail("the emulator does not know addresses as initial values");
      std::memcpy(gpu.memory.at(allocation.address + k * size, size), &variable.initial[k].value, size);
    }
  }
}

void Context::check(const Launch& launch, const Entry& entry) const {
  const int64_t threads = volume(launch.block), fixed = launch.kernel->layout.static_shared_bytes;
  if (threads < 1 || threads > 1024 || launch.block[2] > 64) fail("a block cannot have ", threads, " threads");
  if (volume(launch.grid) < 1 || launch.grid[0] > INT32_MAX || std::max(launch.grid[1], launch.grid[2]) > 65535)
    fail("there is no grid of ", launch.grid[0], " by ", launch.grid[1], " by ", launch.grid[2], " blocks");
  if (const auto bound = entry.function->directives.find("maxntid"); bound != entry.function->directives.end()) {
    int64_t most = 1;
    for (const int64_t side : bound->second) most *= side;
    if (threads > most) fail("the block has ", threads, " threads, but __launch_bounds__ allows ", most);
  }
  const int64_t allowed = entry.dynamic_shared_limit.value_or(int64_t{48} * 1024 - fixed);
  if (launch.dynamic_shared_bytes > allowed)
    fail(entry.name, " has ", fixed, " bytes of static shared memory and asks for ", launch.dynamic_shared_bytes,
         " more, but its cudaFuncAttributeMaxDynamicSharedMemorySize is ", allowed);
  const int64_t blocks = volume(launch.cluster);
  if (blocks < 1 || blocks > 8) fail("a cluster cannot have ", blocks, " blocks");
  if (gpu.options.architecture < 90 && (blocks > 1 || launch.is_programmatic))
    fail("clusters and programmatic launches need sm_90");
  for (int axis = 0; axis < 3; ++axis)
    if (launch.grid[axis] % launch.cluster[axis] != 0) fail("the cluster's size does not divide the grid's");
}

}  // namespace cudasim
