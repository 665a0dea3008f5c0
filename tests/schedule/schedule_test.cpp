#include "schedule/schedule.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <random>

#include "ir/interpret.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/walk.h"

namespace convmill::ir {
namespace {

using testing::HasSubstr;

const Var i{"i"}, j{"j"}, k{"k"}, o{"o"};

const std::string conv = R"(kernel conv(x: int8[5, 6, 3], w: int8[5, 3, 2, 3], y: int32[3, 5, 5]) {
  for i < 3 { for j < 5 { for k < 5 {
    alloc sum: int32[] in stack
    sum[] = k
    for r < 3 { for s < 2 { for c < 3 {
      sum[] += (int32(x[i * 2 + r - 1?, j + s * 2 - 1?, c] else 3) - 3) * int32(w[k, r, s, c])
    } } }
    y[i, j, k] = max(sum[], -9000)
  } } }
})";
const std::string blur = R"(kernel blur(x: int8[7, 6], y: int32[5, 6]) {
  alloc t: int32[7, 6] in arena
  for a < 7 { for b < 6 { t[a, b] = int32(x[a, b]) * 3 } }
  for i < 5 { for j < 6 { y[i, j] = t[i, j] - t[i + 2, j] } }
})";
const std::string wavefront = R"(kernel wavefront(x: int8[6, 6], y: int32[6, 6]) {
  for i < 5 { for j < 5 { y[i + 1, j] = y[i, j + 1] + int32(x[i, j]) } }
})";
const std::string scatter = R"(kernel scatter(x: int8[6], w: int8[4], y: int32[9]) {
  for i < 6 { for j < 4 { y[i + j] += int32(x[i]) * int32(w[j]) } y[i] = y[i] / 2 }
})";
const std::string running = R"(kernel running(x: int8[4, 8], y: int32[4, 8]) {
  for i < 4 { for j < 8 { y[i, j] = (y[i, j - 1?] else 0) + int32(x[i - 1?, j] else 5) } }
})";
const std::string matmul = R"(kernel matmul(a: float32[4, 6], b: float32[6, 8], y: float32[4, 8]) {
  for i < 4 { for j < 8 { for k < 6 { y[i, j] += a[i, k] * b[k, j] } } }
})";

/// The kernel's `y`, from seeded inputs.
Array result_of(const Kernel& kernel) {
  std::map<std::string, Array> arrays;
  for (const Buffer& parameter : kernel.parameters) {
    std::mt19937 random{static_cast<unsigned>(parameter->name[0])};
    Array array{parameter->dtype, parameter->shape};
    for (int64_t at = 0; at < array.size(); ++at) array.set_real(at, static_cast<int8_t>(random()));
    arrays.emplace(parameter->name, array);
  }
  interpret(kernel.body, arrays);
  return arrays.at("y").reshaped({arrays.at("y").size()});
}

/// Applies one primitive at random, which may well be refused.
void try_primitive(Schedule& s, std::mt19937& random, int step) {
  const std::vector<Var> loops = loop_vars(s.kernel().body);
  const std::vector<Access> all = accesses(s.kernel().body);
  const size_t at = random() % loops.size();
  const Var &loop = loops[at], &next = loops[(at + 1) % loops.size()], fresh{fmt::format("v{}", step)};
  const std::string buffer = all[random() % all.size()].ref.buffer->name;
  const Staging into{fmt::format("b{}_", step)};
  std::vector<Var> some;
  for (const Var& var : loops)
    if (random() % 2 == 0 && std::ranges::count(some, var) == 0)
      some.insert(some.begin() + random() % (some.size() + 1), var);
  switch (random() % 26) {
    case 0:
    case 1: s.split(loop, loop, fresh, 1 + random() % 4, static_cast<Tail>(random() % 4)); break;
    case 2: s.fuse(loop, next, fresh); break;
    case 3: s.reorder({next, loop}); break;
    case 4: s.reorder(some); break;
    case 5: s.partition(loop); break;
    case 6: s.guard(loop); break;
    case 7: s.stage(buffer, loop, into); break;
    case 8: s.pack(buffer, some, into); break;
    case 9: s.defer(loop, fresh); break;
    case 10: s.unroll({loop}); break;
    case 11: s.gather(buffer, loop, {{next}, {loops[(at + 2) % loops.size()]}}, into); break;
    case 12: s.scatter(buffer, loop, {{next}}, into); break;
    case 13: s.split(loop, loop, fresh, 2, Tail::overrun).widen(fresh); break;
    case 14: s.split_sum(loops[0], loop, into.name); break;
    case 15: s.prove_parallel({loops.begin(), loops.begin() + static_cast<ptrdiff_t>(at) + 1}); break;
    case 16: s.rename(loop, fresh); break;
    case 17: s.lay_out(buffer, {{1, 1, 3}, {0, 1, 7}, {1, 3, 2}}); break;
    case 18: s.deal(loop, fresh, loop, 1 + random() % 3); break;
    case 19: s.specialize(loop); break;
    case 20: s.peel(loop, 2); break;
    case 21: s.distribute(loop); break;
    case 22: s.coalesce(loop); break;
    case 23: s.stage(buffer, loop, {.name = into.name, .sparse_axes = {0, 1}, .multiples = {2}}); break;
    case 24: s.reshape(buffer, {element_count(s.buffer(buffer)->shape)}); break;
    default: s.bind(loop, "thread").pipeline(next, 2);
  }
}

TEST(Primitives, WidenGivesRunsOnlyWhereTheyAreAligned) {
  Schedule s{parse_kernel(R"(kernel sum(a: int8[3, 8], b: int8[3, 9], y: int8[3, 8]) {
    for i < 3 { for o < 2 { for j < 4 { y[i, o * 4 + j] = (a[i - 1?, o * 4 + j] else 7) + b[i, o * 4 + j] } } }
  })")};
  const std::string text = to_string(s.widen(j).kernel());
  EXPECT_THAT(text, HasSubstr("a_run0[wide_read] = select(0 <= i - 1, a[i - 1, o * 4 + wide_read], int8(7))"));
  EXPECT_THAT(text, HasSubstr("y_run1[j] = a_run0[j] + b[i, o * 4 + j]"));
  EXPECT_THAT(text, HasSubstr("y[i, o * 4 + wide_write] = y_run1[wide_write]"));
}

TEST(Primitives, ReplaceTakesOnlyTheCallThatCopiesTheSame) {
  const Kernel plain = parse_kernel(R"(kernel rows(x: int8[5, 4], y: int8[3, 4]) {
    for i < 3 { for j < 4 { y[i, j] = x[i * 3?, j] else 0 } }
  })");
  const Operand to = operand(Role::out, "to", DType::int8, {4}), from = operand(Role::in, "from", DType::int8, {5, 4}),
                row = operand(Role::in, "row", DType::int32, {});
  const auto replaced = [&](const Expr& meant, const Expr& given) {
    const Instruction copy{
        .name = "copy", .operands = {to, from, row}, .meaning = {For{k, 4, {Store{to.at(k), meant}}}}};
    const Call call{&copy,
                    {View{{plain.parameters[1], {i, 0}}, {1}}, View{{plain.parameters[0], {0, 0}}, {4, 1}}, given}};
    return result_of(Schedule{plain}.replace(j, call).kernel());
  };
  EXPECT_EQ(replaced(load(from.at(row(), k), {0}, 0), i * 3), result_of(plain));
  EXPECT_THROW(replaced(load(from.at(row(), k), {0}, 0), i * 2), ScheduleError);
  EXPECT_THROW(replaced(load(from.at(row(), k), {0}, 1), i * 3), ScheduleError);
  EXPECT_THROW(replaced(from(row(), k), i * 3), ScheduleError);
}

TEST(Primitives, ReplaceSeesThroughTheFormOfAQuotient) {
  const Kernel plain = parse_kernel(R"(kernel rows(x: int8[3, 4], y: int8[6, 4]) {
    for i < 6 { for j < 4 { y[i, j] = x[(i * 4 + j) / 8, j] } }
  })");
  const Operand to = operand(Role::out, "to", DType::int8, {4}), from = operand(Role::in, "from", DType::int8, {4});
  const Instruction copy{.name = "copy", .operands = {to, from}, .meaning = copying(to, from)};
  const auto replaced = [&](const Expr& row) {
    const Call call{&copy, {View{{plain.parameters[1], {i, 0}}, {1}}, View{{plain.parameters[0], {row, 0}}, {1}}}};
    return result_of(Schedule{plain}.replace(j, call).kernel());
  };
  EXPECT_EQ(replaced(i / 2), result_of(plain));
  EXPECT_THROW(replaced(i / 3), ScheduleError);
}

TEST(Primitives, GatherCopiesOnlyWhatAConditionLetsBeRead) {
  const Kernel plain = parse_kernel(R"(kernel tail(x: int8[7], y: int8[7]) {
    for i < 2 { for j < 4 { if i * 4 + j < 7 { y[i * 4 + j] = x[i * 4 + j] } } }
  })");
  Schedule s{plain};
  s.gather("x", i, {{j}}, {.name = "tile"});
  EXPECT_EQ(result_of(s.kernel()), result_of(plain));
}

RC_GTEST_PROP(Primitives, RandomChainsKeepTheResultAndParseBack, (unsigned seed)) {
  std::mt19937 random{seed};
  for (const std::string& text : {conv, blur, wavefront, scatter, running, matmul}) {
    const Kernel plain = parse_kernel(text);
    Schedule s{plain};
    for (int step = 0, applied = 0; applied < 6 && step < 40; ++step) {
      try {
        try_primitive(s, random, step);
        ++applied;
      } catch (const ScheduleError& refusal) {
        RC_LOG() << refusal.what() << '\n';
      }
    }
    Kernel scheduled = s.kernel();
    const std::string printed = to_string(scheduled);
    RC_LOG() << printed;
    RC_ASSERT(result_of(scheduled) == result_of(plain));
    RC_ASSERT(to_string(parse_kernel(printed)) == printed);
    scheduled.body = expand_unrolled(scheduled.body);
    RC_ASSERT(result_of(scheduled) == result_of(plain));
  }
}

TEST(Primitives, CoalesceLeavesALoopThatAnExtentDependsOn) {
  const Kernel plain = parse_kernel(R"(kernel rows(x: int8[3, 6], y: int8[3, 6]) {
    for i < 3 { for j < 3 { for k < min(2, 5 - j * 2) { y[i, j * 2 + k] = x[i, j * 2 + k] } } }
  })");
  EXPECT_EQ(result_of(Schedule{plain}.coalesce(i).kernel()), result_of(plain));
}

void expect_body(const Schedule& s, const std::string& body) { EXPECT_EQ("\n" + to_string(s.kernel().body), body); }

/// Blocks of 2 to 4 take several levels, with short blocks at each. Whole numbers add up exactly in any order.
TEST(Primitives, BlockSumsKeepsEveryTermOfATile) {
  const Kernel plain = parse_kernel(R"(kernel sums(x: float32[7, 37, 3], y: float32[3]) {
    for i < 3 { alloc sum: float32[] in stack  sum[] = 5.0
      for j < 7 { for k < 38 { sum[] += x[j, k - 1?, i] else 0.0 } }  y[i] = sum[] } })");
  for (const int64_t block : {2, 3, 4, 50, 100}) {
    EXPECT_EQ(result_of(Schedule{plain}.block_sums({block, block}).kernel()), result_of(plain));
    EXPECT_EQ(result_of(Schedule{plain}.reorder({j, k, i}).block_sums({block, block}).kernel()), result_of(plain));
  }
  EXPECT_EQ(to_string(Schedule{plain}.block_sums({7 * 38, 4}).kernel()), to_string(Schedule{plain}.kernel()));
  EXPECT_THROW(Schedule{plain}.reorder({j, i, k}).block_sums({4, 4}), ScheduleError);
}

/// In one level of blocks, the terms after the first block would all be lost.
TEST(Primitives, BlockSumsAddsLevelsAsTheSumGrows) {
  const Kernel plain = parse_kernel(R"(kernel sum(y: float32[1]) {
    alloc sum: float32[] in stack  sum[] = 1.0  for k < 100000 { sum[] += 0.000000005 }  y[0] = sum[] })");
  EXPECT_EQ(result_of(plain).real(0), 1);
  EXPECT_NEAR(result_of(Schedule{plain}.block_sums({8, 8}).kernel()).real(0), 1.0005, 1e-6);
}

TEST(Primitives, ReorderTurnsASumIntoATileAndPartitionPeelsItsTail) {
  Schedule s{parse_kernel(R"(kernel rows(x: int32[5, 3], y: int32[5]) {
    for i < 5 { alloc sum: int32[] in stack  sum[] = 0  for k < 3 { sum[] += x[i, k] }  y[i] = sum[] } })")};
  expect_body(s.split(i, o, i, 4).reorder({k, i}).partition(o), R"(
for o < 1 {
  alloc sum: int32[4] in stack
  for i < 4 {
    sum[i] = 0
  }
  for k < 3 {
    for i < 4 {
      sum[i] += x[i, k]
    }
  }
  for i < 4 {
    y[i] = sum[i]
  }
}
for o < 1 {
  alloc sum: int32[4] in stack
  for i < 1 {
    sum[0] = 0
  }
  for k < 3 {
    for i < 1 {
      sum[0] += x[4, k]
    }
  }
  for i < 1 {
    y[4] = sum[0]
  }
}
)");
}

TEST(Primitives, StageTakesPaddingAndZeroPointIntoTheCopy) {
  Schedule s{parse_kernel(conv)};
  s.stage("x", i, {.name = "win", .dtype = DType::int16});
  const std::string text = to_string(s.kernel());
  EXPECT_THAT(text, HasSubstr("alloc win: int16[3, 7, 3] in arena"));
  EXPECT_THAT(text, HasSubstr("= int16(int32(x[i * 2 + win0 - 1?, win1 - 1?, win2] else int8(3)) - 3)"));
  EXPECT_THAT(text, HasSubstr("sum[] += int32(win[r, j + s * 2, c]) *"));
}

TEST(Primitives, PackLaysOutAConstantAtOnce) {
  const Buffer w = make_constant("w", Array::of(DType::int32, {2, 3}, {1, 2, 3, 4, 5, 6}));
  const Ref y{make_buffer("y", DType::int32, {2}), {i}};
  Schedule s{{"f", {w, y.buffer}, nest({{i, k}}, {2, 3}, {Reduce{Op::add, y, Expr{k} * load({w, {i, k}})}})}};
  s.split(k, o, k, 2, Tail::pad).pack("w", {o, i, k}, {"packed"});
  // The factor k reads nothing, so it is multiplied in too.
  EXPECT_EQ(s.buffer("packed")->data, Array::of(DType::int32, {2, 2, 2}, {0, 2, 0, 5, 6, 0, 12, 0}));
}

void expect_refusal(const std::string& text, const std::function<void(Schedule&)>& primitive,
                    const std::string& reason) {
  EXPECT_THAT(
      [&] {
        Schedule s{parse_kernel(text)};
        primitive(s);
      },
      testing::ThrowsMessage<ScheduleError>(HasSubstr(reason)));
}

TEST(Primitives, RefuseWithAReason) {
  const Var c{"c"};
  expect_refusal(
      wavefront, [](Schedule& s) { s.reorder({j, i}); }, "i cannot move inside j: the iterations of both share y");
  expect_refusal(scatter, [](Schedule& s) { s.reorder({j, i}); }, "its iterations share y");
  expect_refusal(conv, [](Schedule& s) { s.split(j, o, j, 2).reorder({j, o}); }, "the extent of j depends on o");
  expect_refusal(conv, [](Schedule& s) { s.split(j, o, j, 2, Tail::refuse); }, "2 does not divide 5");
  expect_refusal(conv, [](Schedule& s) { s.split(k, o, k, 2, Tail::pad); }, "not a sum of products");
  expect_refusal(conv, [](Schedule& s) { s.split(j, i, j, 2); }, "there is a loop i already");
  expect_refusal(conv, [](Schedule& s) { s.fuse(i, k, o); }, "k is not the whole body of i");
  expect_refusal(conv, [](Schedule& s) { s.split(j, o, j, 2).unroll({j}); }, "is not a constant");
  expect_refusal(conv, [&](Schedule& s) { s.bind(c, "thread.x"); }, "the iterations of c share sum");
  expect_refusal(conv, [](Schedule& s) { s.stage("x", i, {"win", arena_memory, DType::int8}); }, "may not fit in int8");
  expect_refusal(conv, [&](Schedule& s) { s.pack("w", {k, c}, {"packed"}); }, "also depends on");
  expect_refusal(conv, [](Schedule& s) { s.pipeline(i, 2); }, "nothing is staged at i");
  expect_refusal(
      matmul,
      [](Schedule& s) {
        s.stage("y", i, {"row"});
        s.pipeline(i, 2);
      },
      "cannot run ahead");
}

TEST(Primitives, DeferKeepsATileOfSumsForALaterNest) {
  const Kernel kernel = Schedule{parse_kernel(conv)}.defer(j, o).kernel();
  EXPECT_THAT(to_string(kernel), HasSubstr("y[i, o, k] = max(sum[o, k], -9000)"));
  EXPECT_EQ(result_of(kernel), result_of(parse_kernel(conv)));
  expect_refusal(conv, [](Schedule& s) { s.defer(j, k); }, "there is a loop k already");
  expect_refusal(matmul, [](Schedule& s) { s.defer(i, o); }, "not a nest around one allocation");
}

TEST(Primitives, ARefusalChangesNothing) {
  Schedule s{parse_kernel(conv)};
  const std::string before = to_string(s.split(j, o, j, 2).kernel());
  EXPECT_THROW(s.unroll({i, j}), ScheduleError);
  EXPECT_EQ(to_string(s.kernel()), before);
}

/// d += a * b on matrices of 2x3 and 3x4, whose rows may lie any distance apart.
Instruction small_mma() {
  const auto matrix = [](Role role, const std::string& name, const Shape& shape) {
    return operand(role, name, DType::float32, shape).strided({any_stride, 1});
  };
  const Operand d = matrix(Role::inout, "d", {2, 4}), a = matrix(Role::in, "a", {2, 3}),
                b = matrix(Role::in, "b", {3, 4});
  return {.name = "mma",
          .operands = {d, a, b},
          .meaning = nest({{i, j, k}}, {2, 4, 3}, {Reduce{Op::add, d.at(i, j), b(k, j) * a(i, k)}})};
}

Schedule& tiled(Schedule& s) {
  const Var m{"m"}, n{"n"};
  return s.split(i, m, i, 2).split(j, n, j, 4).split(k, o, k, 3).reorder({m, n, o, i, j, k});
}

TEST(Tensorize, SolvesForTheOperandsAndKeepsTheResult) {
  const std::vector mma{small_mma()};
  Schedule s{parse_kernel(matmul)};
  const std::string text = to_string(tiled(s).tensorize(i, mma).kernel());
  EXPECT_THAT(text,
              HasSubstr("      mma(&y[m * 2, n * 4]:(8, 1), &a[m * 2, o * 3]:(6, 1), &b[o * 3, n * 4]:(8, 1))\n"));
  EXPECT_EQ(result_of(parse_kernel(text, mma)), result_of(parse_kernel(matmul)));
}

TEST(Tensorize, RefusesLoopsThatMeanSomethingElse) {
  const std::vector mma{small_mma()};
  const auto refuses = [&](const std::string& step, const std::string& reason) {
    const std::string text =
        "kernel f(a: float32[8, 8], b: float32[8, 8], y: float32[8, 8]) { for i < 4 { for j < 8 { for k < 6 { " + step +
        " } } } }";
    expect_refusal(text, [&](Schedule& s) { tiled(s).tensorize(i, mma); }, reason);
  };
  refuses("y[i, j] += a[i, k] + b[k, j]", "it computes b[k, j] * a[i, k] where the loop has");
  refuses("y[i, j] max= a[i, k] * b[k, j]", "it reduces by '+', not 'max'");
  refuses("y[i, j] = a[i, k] * b[k, j]", "another kind of statement");
  refuses("y[i, j] += a[i, k] * b[j, k]", "does not step through memory");
  refuses("y[i, j] += (b[k - 1?, j] else 0.0) * a[i, k]", "may lie in the padding");
  expect_refusal(
      "kernel f(b: float32[3, 4], y: float32[2, 4]) { for i < 2 { for j < 4 { for k < 3 { y[i, j] += y[i, k] * b[k, j] "
      "} } } }",
      [&](Schedule& s) { s.tensorize(i, mma); }, "would read y while it writes it");
  expect_refusal(matmul, [&](Schedule& s) { s.tensorize(i, mma); }, "it runs 2 times where i runs 4 times");
}

}  // namespace
}  // namespace convmill::ir
