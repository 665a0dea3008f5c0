#include "driver/library.h"

#include <dlfcn.h>

#include <list>
#include <mutex>

#include "driver/c_compiler.h"
#include "driver/cross.h"
#include "driver/host.h"
#include "emit/c_kernel.h"
#include "emit/source.h"
#include "emit/status.h"
#include "emit/weights.h"
#include "support/error.h"

namespace convmill {
namespace {

/// Saved models hold libraries with these two functions, so they must stay as they are. `convmill_load` gives 0 if the
/// processor lacks instructions. The entry gives the layer at which the run failed, or -1; with `--io arena` it copies
/// each tensor to or from its place there.
std::string entry_source(const Program& program) {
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
  const Dialect& dialect = program.dialect;
  return with_prefix(
      fmt::format(
          R"(#include <string.h>
static __thread int reached;
{hook}
#include "{name}.c"

const void *const *@weights;

{baseline}int convmill_load(const void *const *weights, size_t sizes[3]) {{
  @weights = weights;
  sizes[0] = @ARENA_SIZE;
  sizes[1] = {state};
  sizes[2] = @ARENA_ALIGN;
  return {suits};
}}

int convmill_entry(void *const *ports, void *arena, void *state, int resets) {{
{before}  if (@run({arguments})) return reached;
{after}  return -1;
}}
)",
          fmt::arg("hook", possible_failures(program).empty() ? "" : "#define @AFTER_LAYER(index) reached = index"),
          fmt::arg("name", program.name), fmt::arg("baseline", dialect.baseline_attributes),
          fmt::arg("state", program.state_bytes),
          fmt::arg("suits", dialect.cpu_condition.empty() ? "1" : dialect.cpu_condition), fmt::arg("before", before),
          fmt::arg("arguments", arguments + program.memories()), fmt::arg("after", after)),
      program.name);
}

std::vector<Blob> aligned(const std::vector<Array>& arrays) {
  std::vector<Blob> blobs;
  for (const Array& array : arrays) blobs.emplace_back(array.bytes());
  return blobs;
}

}  // namespace

/// Those that no run is using, each with room for a state at its start. New pages are slow, so they are kept while any
/// library lasts, and all libraries share them.
struct Library::Arenas {
  static std::shared_ptr<Arenas> shared() {
    static std::mutex finding;
    static std::weak_ptr<Arenas> known;
    const std::scoped_lock lock{finding};
    std::shared_ptr<Arenas> arenas = known.lock();
    if (!arenas) known = arenas = std::make_shared<Arenas>();
    return arenas;
  }

  std::mutex taking;
  std::list<std::vector<char>> idle;
};

bool Library::suits(const Compilation& compilation) {
  return compilation.target->runs<OnHost>() != nullptr && cross_tools_of(*compilation.target) == nullptr;
}

Package Library::package_of(const Compilation& compilation) {
  Program program = for_this_cpu(compilation);
  program.dialect.large_weights = WeightForm::table;
  Package package = make_package(program, usable_cores());
  package.wrap("convmill-entry.c", entry_source(program));
  package.cflags.emplace_back("-fPIC");
  // -Bsymbolic keeps models of one name apart.
  package.ldflags.insert(package.ldflags.end(), {"-shared", "-Wl,-Bsymbolic"});
  if (program.threads > 1)
    package.ldflags.emplace_back("-Wl,-z,nodelete");  // OpenMP's threads would outlive their code
  return package;
}

Blob Library::build(const Package& package) {
  const TemporaryFolder folder;
  write_files(folder.path(), package.files);
  build_package(package, folder.path(), "library.so");
  return Blob{read_file(folder.path() / "library.so")};
}

std::vector<Array> Library::weights_of(const Compilation& compilation) { return Weights{compilation.program}.arrays(); }

Library::Library(const Compilation& compilation)
    : Library{build(package_of(compilation)), aligned(weights_of(compilation))} {}

Library::Library(const Blob& code, std::vector<Blob> weights)
    : weights_{std::move(weights)},
      addresses_{std::make_shared<std::vector<const void*>>()},
      arenas_{Arenas::shared()} {
  // Each load is of a file of its own, since the library keeps the address of its weights.
  const TemporaryFolder folder;
  write_file(folder.path() / "library.so", std::string{code.bytes()});
  void* handle = dlopen((folder.path() / "library.so").c_str(), RTLD_NOW);
  if (handle == nullptr)
    throw ToolError{"convmill", "cannot load the compiled code: {}", dlerror()}.hint(
        "TMPDIR must be a folder where programs may run, and the system must have the libraries that the code needs");
  handle_.reset(handle, dlclose);
  for (const Blob& blob : weights_) addresses_->push_back(blob.bytes().data());
  const auto load = reinterpret_cast<int (*)(const void* const*, Sizes*)>(dlsym(handle, "convmill_load"));
  suits_this_cpu_ = load(addresses_->data(), &sizes_) != 0;
  entry_ = reinterpret_cast<decltype(entry_)>(dlsym(handle, "convmill_entry"));
}

std::optional<int> Library::run(std::span<void* const> ports, std::string* state) const {
  std::list<std::vector<char>> own;
  std::unique_lock lock{arenas_->taking};
  if (arenas_->idle.empty()) arenas_->idle.emplace_back();
  own.splice(own.begin(), arenas_->idle, arenas_->idle.begin());
  lock.unlock();

  const size_t bytes = sizes_.state + sizes_.arena;
  if (own.front().size() < bytes + sizes_.alignment) own.front() = std::vector<char>(bytes + sizes_.alignment);
  void* arena = own.front().data();
  size_t room = own.front().size();
  char* const start = static_cast<char*>(std::align(sizes_.alignment, bytes, arena, room));
  const bool resets = state == nullptr || state->empty();
  if (!resets) state->copy(start, sizes_.state);
  const int failed = entry_(ports.data(), start + sizes_.state, start, resets ? 1 : 0);
  if (state != nullptr && failed < 0) state->assign(start, sizes_.state);

  lock.lock();
  arenas_->idle.splice(arenas_->idle.begin(), own);
  return failed >= 0 ? std::optional{failed} : std::nullopt;
}

}  // namespace convmill
