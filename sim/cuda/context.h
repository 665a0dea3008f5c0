#pragma once

#include <list>

#include "cuda/machine.h"

/// What lies behind the driver's handles.
namespace cudasim {

/// The values of `CUresult` that the stand-in gives.
enum Status : int {  // NOLINT(performance-enum-size): as in cuda.h
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  no_device = 100,
  no_binary = 209,
  invalid_ptx = 218,
  not_found = 500,
  launch_failed = 719,
  capture_unsupported = 900,
};

struct Module;

struct Entry {
  Module* module;
  std::string_view name;
  const Function* function;
  /// Decoded when it is first needed.
  std::optional<Kernel> decoded;
  std::optional<int64_t> dynamic_shared_limit;

  const Kernel& kernel();
};

struct Module {
  std::string source;
  Ptx ptx;
  std::map<std::string_view, uint64_t> globals;
  std::map<std::string_view, Entry> entries;
};

using Graph = std::vector<Launch>;

struct Context {
  Gpu gpu;
  /// Differs from that of every earlier device, so that a caller's cache does not take one for another.
  uintptr_t handle = 0;
  std::list<Module> modules;
  std::list<Graph> graphs;
  /// Takes the launches, while a stream is being captured.
  Graph* capture = nullptr;
  std::string report;
  bool is_broken = false;
  uintptr_t streams = 0;
  /// Whether a copy from the host has returned, and nothing has waited for it to land.
  bool has_staged_copy = false;

  int64_t shared_bytes_limit() const;
  bool can_run(const Ptx& ptx) const;
  /// These throw Fault.
  void add_symbols(Module& module);
  void check(const Launch& launch, const Entry& entry) const;
};

}  // namespace cudasim
