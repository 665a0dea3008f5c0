#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <span>
#include <sstream>

#include "support/files.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;

/// The folders of src. Each may include only from itself and those before it.
constexpr std::array<std::string_view, 11> layers{"support", "ir",      "schedule", "graph",  "import", "lower",
                                                  "emit",    "targets", "api",      "driver", "cli"};

/// The #include lines under `folder` that reach one of the `forbidden` layers, or climb out with "..".
std::vector<std::string> trespasses(const fs::path& folder, std::span<const std::string_view> forbidden) {
  std::vector<std::string> found;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator{folder, absent}) {
    if (!file.is_regular_file()) continue;
    std::istringstream text{read_file(file)};
    for (std::string line; std::getline(text, line);) {
      if (!line.starts_with("#include")) continue;
      const std::string path = line.substr(line.find_first_of("\"<") + 1);
      const std::string first = path.substr(0, path.find('/'));
      if (first == ".." || first == "src" || std::ranges::count(forbidden, first) != 0)
        found.push_back(file.path().string() + ": " + line);
    }
  }
  return found;
}

TEST(Layering, EachFolderIncludesOnlyFromThoseBeforeIt) {
  for (const fs::directory_entry& folder : fs::directory_iterator{CONVMILL_ROOT "/src"}) {
    const auto* layer = std::ranges::find(layers, folder.path().filename().string());
    ASSERT_NE(layer, layers.end()) << folder << " has no place in the order";
    EXPECT_THAT(trespasses(folder, {layer + 1, layers.end()}), testing::IsEmpty());
  }
}

TEST(Layering, NoTargetIncludesAnother) {
  for (const fs::directory_entry& file : fs::recursive_directory_iterator{CONVMILL_ROOT "/src/targets"}) {
    const fs::path path = file.path().lexically_relative(CONVMILL_ROOT "/src");
    if (!file.is_regular_file() || path.parent_path() == "targets") continue;
    std::istringstream text{read_file(file)};
    for (std::string line; std::getline(text, line);) {
      if (!line.starts_with("#include \"targets/")) continue;
      const fs::path included = line.substr(line.find('"') + 1);
      if (included.parent_path() == "targets") continue;
      // The folder cpu is no target: it is what the vector CPUs share.
      EXPECT_THAT(*++included.begin(), testing::AnyOf(*++path.begin(), fs::path{"cpu"})) << path << ": " << line;
    }
  }
}

TEST(Layering, SimulatorsIncludeNothingFromTheCompiler) {
  EXPECT_THAT(trespasses(CONVMILL_ROOT "/sim", layers), testing::IsEmpty());
}

TEST(Layering, TheCheckFindsWhatItShould) {
  const TemporaryFolder folder;
  write_files(folder.path(), {{"a.h", "#include <vector>\n#include \"ir/a.h\"\n#include \"../cli/b.h\"\n"}});
  EXPECT_EQ(trespasses(folder.path(), layers).size(), 2);
}

}  // namespace
}  // namespace convmill
