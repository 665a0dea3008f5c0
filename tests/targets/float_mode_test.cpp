#include <gmock/gmock.h>

#include <cmath>

#include "driver/host.h"
#include "emit/package.h"
#include "graph/networks.h"
#include "support/lists.h"
#include "support/process.h"

#ifdef __x86_64__
namespace convmill {
namespace {

using namespace graph;

/// Its parts run on another thread, whose mode is as odd as the caller's: rounding upwards, and trapping on underflow.
constexpr const char* mode_caller = R"(#include <pthread.h>
#include <stdio.h>
#include <xmmintrin.h>
#include "model.h"
enum { ODD_MODE = 0x5780 };
static int parts, changed_modes;
static void (*work)(void *, int);
static void *other_thread(void *context) {
  _mm_setcsr(ODD_MODE);
  for (int part = 0; part < 2; ++part, ++parts) work(context, part);
  changed_modes += _mm_getcsr() != ODD_MODE;
  return NULL;
}
void elsewhere(int count, void (*given)(void *, int), void *context) {
  pthread_t thread;
  work = given;
  pthread_create(&thread, NULL, other_thread, context);
  pthread_join(thread, NULL);
}
int main(void) {
  static _Alignas(MODEL_ARENA_ALIGN) unsigned char arena[MODEL_ARENA_SIZE + 1];
  static float x[MODEL_INPUT0_SIZE], y[MODEL_OUTPUT0_SIZE];
  int not_zero = 0;
  for (int k = 0; k < MODEL_INPUT0_SIZE; ++k) x[k] = k % 2 ? 1e-40f : 1e-30f;
  _mm_setcsr(ODD_MODE);
  const int status = model_run(x, y, arena);
  changed_modes += _mm_getcsr() != ODD_MODE;
  _mm_setcsr(0x1f80);
  for (int k = 0; k < MODEL_OUTPUT0_SIZE; ++k) not_zero += y[k] != 0;
  printf("status %d, %d parts, %d changed modes, %d not zero", status, parts, changed_modes, not_zero);
})";

TEST(FloatMode, FlushesSubnormalsOnEveryThreadAndIsRestored) {
  if (!target_named("x86-avx2").is_native()) GTEST_SKIP() << "this processor has no AVX2";
  for (const int threads : {1, 2}) {
    Network net;
    const ValueId tiny = net.graph.add_constant("tiny", Array::of(DType::float32, {1}, {1e-10}));
    net.finish({net.add(Binary{Binary::Kind::multiply}, {net.input({200'000}), tiny})});
    const Package package =
        make_package(compile(net.graph, {.target = "x86-avx2", .for_target = {.threads = threads}}).program);
    const TemporaryFolder folder;
    write_files(folder.path(), package.files);
    write_file(folder.path() / "caller.c", mode_caller);
    const auto words = concatenated(
        {{"cc", "-pthread", "-DMODEL_PARALLEL_FOR=elsewhere", "caller.c", "-o", "caller"}, package.arguments()});
    const ProcessResult built = run_process(words, folder.path()).value();
    ASSERT_EQ(built.status, 0) << built.output;
    EXPECT_EQ(run_process({folder.path() / "caller"}, folder.path()).value().output,
              threads > 1 ? "status 0, 2 parts, 0 changed modes, 0 not zero"
                          : "status 0, 0 parts, 0 changed modes, 0 not zero");
  }
}

TEST(FloatMode, KeepsSubnormalsForAModelThatGuardsWithOne) {
  Network net;
  const ValueId guard = net.graph.add_constant("guard", Array::of(DType::float32, {1}, {0x1p-140}));
  net.finish({net.add(Unary{Unary::Kind::log}, {net.add(Binary{Binary::Kind::add}, {net.input({1}), guard})})});
  const Array got = HostBuild{compile(net.graph, {.target = "x86-avx2"})}.run({Array{DType::float32, {1}}}).at(0);
  EXPECT_NEAR(got.real(0), -140 * std::log(2.0), 1e-4);
}

}  // namespace
}  // namespace convmill
#endif
