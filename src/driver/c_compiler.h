#pragma once

#include "emit/package.h"

/// This machine's C compiler: `$CC`, or `cc`.
namespace convmill {

/// Its command and its version, for a key of the cache. Nothing if there is none.
std::optional<std::string> c_compiler_identity();

/// Runs it in `folder`. Throws ToolError if there is none, or if it fails.
void run_c_compiler(const std::vector<std::string>& arguments, const std::filesystem::path& folder);

/// How many cores this process may use.
size_t usable_cores();

/// Compiles the sources of a package that lies in `folder`, all at once, and links them into the file `result` there.
/// Objects come from the cache where they can.
void build_package(const Package& package, const std::filesystem::path& folder, const std::string& result);

/// Builds "plugin.so" in `folder`, for the QEMU that printed this version.
void build_qemu_plugin(const std::string& version, std::vector<std::string> arguments,
                       const std::filesystem::path& folder);

}  // namespace convmill
