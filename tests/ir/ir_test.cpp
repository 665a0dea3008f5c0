#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <random>

#include "ir/interpret.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace convmill::ir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Var i{"i"}, j{"j"};
const Scope ranges = Scope{}.with(i, {0, 11}).with(j, {0, 4});

/// An index expression, and the same function in plain C++.
struct Twin {
  Expr expr;
  std::function<double(double, double)> function;
};

Twin random_index(std::mt19937& random, int depth) {
  const int number = static_cast<int>(random() % 13) - 4, divisor = 1 + static_cast<int>(random() % 6);
  const auto choice = random() % (depth == 0 ? 3 : 12);
  if (choice == 0) return {i, [](double x, double) { return x; }};
  if (choice == 1) return {j, [](double, double y) { return y; }};
  if (choice == 2) return {number, [=](double, double) { return number; }};
  const Twin a = random_index(random, depth - 1), b = random_index(random, depth - 1);
  const auto twin = [&](const Expr& expr, auto of) {
    return Twin{expr, [of, f = a.function, g = b.function](double x, double y) { return of(f(x, y), g(x, y)); }};
  };
  switch (choice) {
    case 3:
    case 4: return twin(a.expr + b.expr, std::plus{});
    case 5: return twin(a.expr - b.expr, std::minus{});
    case 6: return twin(a.expr * number, [=](double x, double) { return x * number; });
    case 7:
    case 8: return twin(a.expr / divisor, [=](double x, double) { return std::floor(x / divisor); });
    case 9: return twin(a.expr % divisor, [=](double x, double) { return x - divisor * std::floor(x / divisor); });
    case 10: return twin(min(a.expr, b.expr), [](double x, double y) { return std::min(x, y); });
    default:
      return twin(select(less(a.expr, b.expr), b.expr, a.expr), [](double x, double y) { return std::max(x, y); });
  }
}

RC_GTEST_PROP(Simplify, KeepsTheValueOfAnIndexWithinItsBounds, (unsigned seed)) {
  std::mt19937 random{seed};
  for (int round = 0; round < 20; ++round) {
    const Twin twin = random_index(random, 4);
    const Expr simple = simplify(twin.expr, ranges);
    const Array got{DType::int32, {12, 5}};
    interpret(nest({{i, j}}, {12, 5}, {Store{{make_buffer("got", DType::int32, {12, 5}), {i, j}}, simple}}),
              {{"got", got}});
    for (int x = 0; x < 12; ++x) {
      for (int y = 0; y < 5; ++y) {
        const int64_t value = got.integer(x * 5 + y);
        RC_ASSERT(value == static_cast<int64_t>(twin.function(x, y)));
        RC_ASSERT(ranges.bounds(twin.expr).contains({value, value}));
      }
    }
  }
}

TEST(Simplify, SettlesWhatTheRangesDecide) {
  const auto simple = [](const Expr& expr) { return to_string(simplify(expr, ranges)); };
  EXPECT_EQ(simple((i * 5 + j) / 5), "i");
  EXPECT_EQ(simple((i * 5 + j) % 5), "j");
  EXPECT_EQ(simple(j + 1 + i * 2 - j * 3), "i * 2 - j * 2 + 1");
  EXPECT_EQ(simple(min(4, 100 - i * 4)), "4");
  EXPECT_EQ(simple(min(4, 46 - i * 4)), "min(4, 46 - i * 4)");
  const Buffer x = make_buffer("x", DType::int8, {12, 5});
  EXPECT_EQ(simple(load({x, {i, j - 1}}, {0, 1}, 7)), "x[i, j - 1?] else int8(7)");
  EXPECT_EQ(simple(load({x, {i + 12, j}}, {0}, 7)), "int8(7)");
  EXPECT_EQ(simple(cast(DType::int32, cast(DType::int8, i * 11))), "i * 11");
  EXPECT_EQ(simple(cast(DType::int32, cast(DType::int8, i * 12))), "int32(int8(i * 12))");
}

TEST(Simplify, CancelsThePartsOfAFusedLoopInAnOffset) {
  const Scope scope = Scope{}.with(i, {0, 59});
  const Ref element{make_buffer("x", DType::int8, {3, 4, 5}), {i / 5 / 4, i / 5 % 4, i % 5}};
  EXPECT_EQ(to_string(flat_offset(element, scope).to_expr(scope)), "i");
}

std::vector<int64_t> results_of(const std::string& expression, const std::vector<double>& values) {
  const Shape shape{std::ssize(values)};
  const Array y{DType::int32, shape};
  const std::string text =
      fmt::format("kernel f(x: int32[{0}], y: int32[{0}]) {{ for i < {0} {{ y[i] = {1} }} }}", shape[0], expression);
  interpret(parse_kernel(text).body, {{"x", Array::of(DType::int32, shape, values)}, {"y", y}});
  return {y.elements<int32_t>().begin(), y.elements<int32_t>().end()};
}

TEST(Interpret, RoundsAsEachOperationSays) {
  EXPECT_THAT(results_of("round_shift(x[i], 2)", {-7, -6, -5, -2, 1, 2, 6, INT32_MIN}),
              ElementsAre(-2, -2, -1, -1, 0, 1, 2, -(1 << 29)));
  EXPECT_THAT(results_of("multiply_high(x[i], 1073741824)", {-3, -1, 1, 3, 4}), ElementsAre(-1, 0, 1, 2, 2));
  EXPECT_THAT(results_of("x[i] / 3 * 10 + x[i] % 3", {-4, -3, 4}), ElementsAre(-18, -10, 11));
  EXPECT_THAT(results_of("int32(round(float32(x[i]) / 2.0))", {-3, -1, 1, 5}), ElementsAre(-2, -1, 1, 3));
  EXPECT_THAT(results_of("leading_zeros(x[i])", {1, 255, INT32_MAX}), ElementsAre(31, 24, 1));
}

TEST(Interpret, ChecksEveryAccess) {
  EXPECT_THAT(results_of("x[i + 1?] else 9", {1, 2}), ElementsAre(2, 9));
  EXPECT_THAT([] { results_of("x[i + 1]", {1, 2}); },
              ThrowsMessage<InternalError>(HasSubstr("x[i + 1]: index 2 is outside")));
}

TEST(Parse, ReadsBackWhatIsPrinted) {
  const std::string text = R"(kernel all(x: float32[4, 3], q: int8[4], y: float32[4]) {
  for i < 4 on thread.x stages 2 {
    alloc t: int64[] in stack {
      t[] = int64(-5000000000) + int64(q[i - 1?] else int8(-128))
    }
    alloc sum: float32[1] in arena
    sum[0] = -inf
    for j < min(3, 5 - i) unrolled {
      if 0 < j && j <= i {
        sum[0] max= (x[i, j + 1?] else 1e-05) * (2.5 - x[i, j])
      } else {
        sum[0] += exp(x[i, (i + j) % 3])
      }
    }
    y[i] = select(i < 2, sum[0], 1e+20)
  }
}
)";
  EXPECT_EQ(to_string(parse_kernel(text)), text);
}

TEST(Parse, NamesTheLineAtFault) {
  const auto fails = [](const std::string& body, const std::string& message) {
    EXPECT_THAT([&] { parse_kernel("kernel f(x: float32[4]) {\n" + body + "\n}"); },
                ThrowsMessage<ModelError>(HasSubstr(message)));
  };
  fails("x[k] = 1.0", "line 2: error: unknown variable 'k'");
  fails("x[0] = 1", "x holds float32, not int32");
  fails("x[0, 0] = 1.0", "x has 1 axes");
  fails("x[0] = x[1] + int8(1)", "'+' of float32 and int8");
  fails("fma(1)", "unknown instruction 'fma'");
  fails("x[0] = " + std::string(100000, '('), "nested more than");
}

}  // namespace
}  // namespace convmill::ir
