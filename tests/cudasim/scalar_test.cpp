#include "cudasim/kernels/scalar.h"

#include <cmath>
#include <random>

#include "cudasim/bench.h"

namespace convmill {
namespace {

using Scalars = WithNvcc;

TEST_F(Scalars, CompiledCGivesWhatTheHostGives) {
  std::mt19937_64 bits{1};  // NOLINT(bugprone-random-generator-seed): the test must repeat
  const auto integer = [&] { return bits() % 4 == 0 ? (uint64_t{1} << bits() % 64) - bits() % 3 : bits(); };
  const auto real = [&] {
    return bits() % 4 == 0 ? static_cast<float>(bits() % 200) - 99.5F
                           : std::ldexp(static_cast<float>(static_cast<int32_t>(bits())), -25);
  };
  std::vector<ScalarCase> cases(1000);
  for (ScalarCase& one : cases) one = {integer(), integer(), real(), real()};
  std::vector<ScalarResult> expected(cases.size()), got(cases.size());

  const TemporaryFolder folder;
  const EmulatedLibrary library{
      folder.path(), "80", {CONVMILL_ROOT "/tests/cudasim/kernels/scalar.cu", "-Xcompiler=-ffp-contract=off"}};
  const cudasim::Device device{{}};
  using Evaluate = const char*(const ScalarCase*, int, ScalarResult*, ScalarResult*);
  ASSERT_STREQ(library.function<Evaluate>("evaluate_on_both")(cases.data(), cases.size(), expected.data(), got.data()),
               "");
  for (size_t k = 0; k < cases.size(); ++k) {
    SCOPED_TRACE(testing::Message{} << cases[k].a << ' ' << cases[k].b << ' ' << cases[k].x << ' ' << cases[k].y);
    for (size_t at = 0; at < std::size(got[k].exact); ++at)
      ASSERT_EQ(got[k].exact[at], expected[k].exact[at]) << "value " << at;
    for (size_t at = 0; at < std::size(got[k].near); ++at)
      ASSERT_NEAR(got[k].near[at], expected[k].near[at], 2e-6 * std::abs(expected[k].near[at]) + 1e-37)
          << "function " << at;
  }
}

}  // namespace
}  // namespace convmill
