#include "driver/library.h"

#include <dlfcn.h>

#include <list>
#include <mutex>

#include "driver/cross.h"
#include "driver/host.h"
#include "emit/c_kernel.h"
#include "emit/package.h"
#include "emit/source.h"
#include "emit/status.h"
#include "support/error.h"

namespace convmill {
namespace {

/// The entry gives the layer at which the run failed, or -1. With `--io arena` it copies each tensor to or from its
/// place there.
std::string entry_source(const Program& program, bool may_fail) {
  std::string before, arguments, after;
  if (program.state_bytes > 0) before = "  if (resets) @reset(state);\n";
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const ProgramPort& port = program.ports[k];
    const std::string given = fmt::format("ports[{}]", k);
    const std::string place = port.offset ? c_pointer(program, InArena{*port.offset}, port.type.dtype) : given;
    arguments += place + ", ";
    if (port.offset && k < program.input_count)
      before += fmt::format("  memcpy({}, {}, {});\n", place, given, port.type.bytes());
    if (port.offset && k >= program.input_count)
      after += fmt::format("  memcpy({}, {}, {});\n", given, place, port.type.bytes());
  }
  return with_prefix(fmt::format(R"(#include <string.h>
static __thread int reached;
{}
#include "{}.c"

int convmill_entry(void *const *ports, void *arena, void *state, int resets) {{
{}  if (@run({})) return reached;
{}  return -1;
}}
)",
                                 may_fail ? "#define @AFTER_LAYER(index) reached = index" : "", program.name, before,
                                 arguments + program.memories(), after),
                     program.name);
}

}  // namespace

/// Those that no run is using, each with room for a state at its start. New pages are slow, so they are kept.
struct Library::Arenas {
  size_t bytes, state_bytes, alignment;
  std::mutex taking;
  std::list<std::vector<char>> idle;
};

bool Library::suits(const Compilation& compilation) {
  return compilation.target->runs<OnHost>() != nullptr && cross_tools_of(*compilation.target) == nullptr;
}

Library::Library(const Compilation& compilation)
    : arenas_{std::make_shared<Arenas>()}, failures_{possible_failures(compilation.program)} {
  const Program program = for_this_cpu(compilation);
  arenas_->bytes = program.state_bytes + program.arena_bytes;
  arenas_->state_bytes = program.state_bytes;
  arenas_->alignment = program.arena_align;
  const TemporaryFolder folder;
  Package package = make_package(program);
  package.wrap("convmill-entry.c", entry_source(program, !failures_.empty()));
  write_files(folder.path(), package.files);
  // -Bsymbolic keeps models of one name apart.
  package.ldflags.insert(package.ldflags.end(), {"-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "library.so"});
  run_c_compiler(package.arguments(), folder.path());

  // OpenMP's threads would outlive their code.
  void* handle = dlopen((folder.path() / "library.so").c_str(), RTLD_NOW | (program.threads > 1 ? RTLD_NODELETE : 0));
  if (handle == nullptr)
    throw ToolError{program.name, "cannot load the compiled code: {}", dlerror()}.hint(
        "set TMPDIR to a folder where programs may run");
  handle_.reset(handle, dlclose);
  entry_ = reinterpret_cast<decltype(entry_)>(dlsym(handle, "convmill_entry"));
}

void Library::run(std::span<void* const> ports, std::string* state) const {
  std::list<std::vector<char>> own;
  std::unique_lock lock{arenas_->taking};
  if (arenas_->idle.empty()) arenas_->idle.emplace_back(arenas_->bytes + arenas_->alignment);
  own.splice(own.begin(), arenas_->idle, arenas_->idle.begin());
  lock.unlock();

  void* arena = own.front().data();
  size_t room = own.front().size();
  char* const start = static_cast<char*>(std::align(arenas_->alignment, arenas_->bytes, arena, room));
  const bool resets = state == nullptr || state->empty();
  if (!resets) state->copy(start, arenas_->state_bytes);
  const int failed = entry_(ports.data(), start + arenas_->state_bytes, start, resets ? 1 : 0);
  if (state != nullptr && failed < 0) state->assign(start, arenas_->state_bytes);

  lock.lock();
  arenas_->idle.splice(arenas_->idle.begin(), own);
  if (failed >= 0) throw UsageError{failures_.at(failed)};
}

}  // namespace convmill
