#include <gtest/gtest.h>

#include "readers.h"
#include "support/files.h"

namespace convmill {
namespace {

/// Each folder has a reader's name, and holds its seeds, which are valid, and what the fuzzer has found.
TEST(Fuzz, ReplaysSeedsAndFindings) {
  int replayed = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator{CONVMILL_ROOT "/tests/fuzz/inputs"}) {
    if (!entry.is_regular_file()) continue;
    SCOPED_TRACE(entry.path().string());
    const bool accepted = read_with(entry.path().parent_path().filename().string(), read_file(entry.path()));
    EXPECT_TRUE(accepted || !entry.path().filename().string().starts_with("seed"));
    ++replayed;
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace convmill
