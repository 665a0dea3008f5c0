#include "import/relay/relay.h"

#include "import/checks.h"

namespace convmill {
namespace {

constexpr std::string_view canonical = R"(fn (%data, %kernel -> %Conv) {
  nn.conv2d(%data, %kernel, data_layout="NHWC", kernel_layout="HWIO")
})";

/// Its constant is TVM's own encoding of float32 [[1, 2, 3], [4, 5, 6]].
constexpr std::string_view whole_module = R"relay(#[version = "0.0.5"]
type List[A] { Cons(A, List[A]), Nil, }
def @twice(%x: Tensor[(?, 2), float32], %f: fn (_) -> (float32,)) { %f(%f(%x)) }
def @main(%tfl.x:0 {virtual_device=VirtualDevice(device_type=1)}: Tensor[(?, 3i64), float32] /* a /* b */ c */,
          hash="a)") -> Tensor[(1, 2), float32] {
  %7 = nn.dense(%tfl.x:0, meta[relay.Constant][0] /* ty=Tensor[(2, 3), float32] */, units=None); // comment
  %2 = fn (%y, Primitive=1) { nn.dropout(%y + %7, rate=0.5f).0 };
  let %z: _ = (@twice(%7, %2), ());
  %z.0
}
#[metadata]
{"root": 1, "nodes": [{}, {"keys": ["x", "relay.Constant"], "data": [0, 2]}, {"data": [3]}, {"attrs": {"data": "0"}}],
 "b64ndarrays": [
  "P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAgAAAAIgAQACAAAAAAAAAAMAAAAAAAAAGAAAAAAAAAAAAIA/AAAAQAAAQEAAAIBAAACgQAAAwEA="]}
)relay";

graph::Graph load(std::string_view text, const ImportOptions& options = {}) {
  importer::Budget budget;
  return importer::relay::translate(text, "net.relay", options, budget);
}

std::string error(std::string_view text, const ImportOptions& options = {}) {
  return error_of([&] { load(text, options); });
}

/// The value of `body`, where %x counts up from 1, and %w, %w1 and so on are bound to `weights`.
Array run(const std::string& body, const Shape& shape, const std::vector<Array>& weights = {}) {
  ImportOptions options{.input_types = {{"x", {shape}}}};
  std::string parameters = "%x";
  for (size_t k = 0; k < weights.size(); ++k) {
    const std::string name = k == 0 ? "w" : fmt::format("w{}", k);
    parameters += ", %" + name;
    options.params.emplace(name, weights[k]);
  }
  return graph::evaluate(load("fn (" + parameters + ") {" + body + "}", options), {counting(shape)}).at(0);
}

std::string run_error(const std::string& body, const Shape& shape, const std::vector<Array>& weights = {}) {
  return error_of([&] { run(body, shape, weights); });
}

TEST(Relay, MakesOneNodeOfTheCanonicalExample) {
  const graph::Graph graph = load(canonical, {.input_types = {{"data", {{1, 1, 3, 1}}}, {"kernel", {{1, 2, 1, 1}}}}});
  ASSERT_EQ(graph.nodes().size(), 1);
  EXPECT_EQ(std::get<graph::Conv2d>(graph.nodes()[0].op).filter_layout, graph::hwio);
  EXPECT_EQ(graph.nodes()[0].name, "Conv");
  EXPECT_EQ(graph.outputs().at(0).name, "Conv");
  expect_output(graph, {counting({1, 1, 3, 1}), floats({1, 2, 1, 1}, {1, 10})}, floats({1, 1, 2, 1}, {21, 32}));
  EXPECT_THAT(error(canonical), AllOf(HasSubstr("input 'data'"), HasSubstr("--input-shape")));
}

TEST(Relay, ReadsAWholeModule) { expect_output(load(whole_module), {counting({1, 3})}, floats({1, 2}, {42, 96})); }

TEST(Relay, ReadsBareBindingsSavedOnWindows) {
  const graph::Graph graph = import_bytes(
      "net.RELAY",
      "\xef\xbb\xbf"
      "free_var %x: Tensor[(2), float32]\r\n%0 = %x * 2f;\r\nfree_var %s: float32;\r\n(%0, (%0 - %s,))\r\n");
  const std::vector<Array> outputs = graph::evaluate(graph, {counting({2}), floats({}, {1})});
  ASSERT_EQ(outputs.size(), 2);
  expect_array(outputs[1], floats({2}, {1, 3}));
}

TEST(Relay, ReadsLiteralsAndPrecedence) {
  expect_array(run("%x-1f - --2f * %x/4e+00f + { let %x = -0.5f; %x } * (%x + 1f)", {2}), floats({2}, {-1.5, -1.5}));
  expect_array(run("clip(%x, a_min=-inff, a_max=1.5f)", {2}), floats({2}, {1, 1.5}));
  expect_array(run(R"(cast(%x, dtype="float16") * 0.5f16)", {1}), Array::of(DType::float16, {1}, {0.5}));
  EXPECT_THAT(run_error("%x + 300i8", {1}), HasSubstr("a number that fits its type"));
}

TEST(Relay, InfersWeightsAndKeepsTheOrderOfInputs) {
  const graph::Graph graph = load(R"(fn (%d, %b, %w, %x: Tensor[(1, 4, 3, 3), float16]) {
    %0 = nn.conv2d(%x, %w, channels=6, kernel_size=[3, 2], groups=2, kernel_layout="HWIO");
    nn.dense(nn.batch_flatten(nn.bias_add(%0, %b)), %d, units=5)
  })");
  std::vector<std::string> types;
  for (const graph::Port& port : graph.inputs()) types.push_back(port.name + " " + to_string(graph.type(port.value)));
  EXPECT_THAT(types, testing::ElementsAre("d float16(5, 12)", "b float16(6)", "w float16(3, 2, 2, 6)",
                                          "x float16(1, 4, 3, 3)"));
}

TEST(Relay, BindsParametersWithoutTheAddedV) {
  const graph::Graph graph =
      load("fn (%x: float32, %v_param_1) { %x * %v_param_1 }", {.params = {{"_param_1", counting({2})}}});
  expect_output(graph, {floats({}, {3})}, floats({2}, {3, 6}));
}

TEST(Relay, ReadsBothFormsOfDepthwiseKernel) {
  const auto with = [](const std::string& layout, const Shape& shape, const std::vector<double>& values) {
    expect_array(run("nn.conv2d(%x, %w, groups=2, channels=4, kernel_layout=\"" + layout + "\")", {1, 2, 1, 1},
                     {floats(shape, values)}),
                 floats({1, 4, 1, 1}, {1, 10, 200, 2000}));
  };
  with("OIHW", {4, 1, 1, 1}, {1, 10, 100, 1000});
  with("OIHW", {2, 2, 1, 1}, {1, 10, 100, 1000});
  with("HWOI", {1, 1, 2, 2}, {1, 10, 100, 1000});
  with("OHWI", {2, 1, 1, 2}, {1, 10, 100, 1000});
  with("HWIO", {1, 1, 2, 2}, {1, 100, 10, 1000});
}

TEST(Relay, ReadsEachFormOfPadding) {
  const Array one = counting({1, 1, 1, 1});
  expect_array(run("nn.conv2d(%x, %w, padding=[0, 1])", {1, 1, 1, 1}, {one}), floats({1, 1, 1, 3}, {0, 1, 0}));
  expect_array(run(R"(nn.conv2d(%x, %w, padding=[1, 0, 0, 1], out_layout="NHWC"))", {1, 1, 1, 1}, {one}),
               floats({1, 2, 2, 1}, {0, 0, 1, 0}));
  expect_array(run("nn.conv1d(%x, %w, padding=[1, 0])", {1, 1, 2}, {floats({1, 1, 2}, {1, 10})}),
               floats({1, 1, 2}, {10, 21}));
  expect_array(run("nn.pad(%x, -7, pad_width=[[0, 0], [1, 0]])", {1, 1}), floats({1, 2}, {-7, 1}));
}

TEST(Relay, Pools) {
  expect_array(run("nn.max_pool2d(%x, pool_size=[1, 2])", {1, 1, 1, 3}), floats({1, 1, 1, 2}, {2, 3}));
  expect_array(
      run("nn.avg_pool1d(%x, pool_size=[2], strides=[2], padding=[1, 0], ceil_mode=True, count_include_pad=True)",
          {1, 1, 4}),
      floats({1, 1, 3}, {0.5, 2.5, 4}));
  expect_array(run(R"(nn.global_avg_pool2d(%x, layout="NHWC"))", {1, 2, 1, 2}), floats({1, 1, 1, 2}, {2, 3}));
  expect_array(run("nn.adaptive_avg_pool2d(%x, output_size=[1, 2])", {1, 1, 1, 4}), floats({1, 1, 1, 2}, {1.5, 3.5}));
}

TEST(Relay, NormalisesAndReduces) {
  expect_array(run("nn.batch_norm(%x, %w, %w, %w1, %w2, axis=-1, epsilon=1f, scale=False).0", {1, 2},
                   {floats({2}, {10, 20}), floats({2}, {3, -1}), floats({2}, {3, 8})}),
               floats({1, 2}, {9, 21}));
  expect_array(run("mean(%x, axis=[0], exclude=True)", {2, 2, 1}), floats({2}, {1.5, 3.5}));
  expect_array(run("nn.softmax(%x)", {1, 2}), floats({1, 2}, {0.268941, 0.731059}));
}

TEST(Relay, ChangesShapes) {
  const std::map<std::string, Shape> cases{{"reshape(%x, newshape=[4, 0, -1])", {4, 3, 2}},
                                           {"reshape(%x, newshape=[-3, -2])", {6, 4}},
                                           {"reshape(%x, newshape=[0, 0, -4, -1, 2])", {2, 3, 2, 2}},
                                           {"expand_dims(%x, axis=-1, num_newaxis=2)", {2, 3, 4, 1, 1}},
                                           {"squeeze(expand_dims(%x, axis=1), axis=None)", {2, 3, 4}},
                                           {"transpose(%x)", {4, 3, 2}},
                                           {R"(layout_transform(%x, src_layout="NCW", dst_layout="WNC"))", {4, 2, 3}}};
  for (const auto& [body, shape] : cases) EXPECT_EQ(run(body, {2, 3, 4}).shape(), shape) << body;
}

TEST(Relay, PointsAtTheFault) {
  EXPECT_EQ(run_error("\n  nn.conv2d(%x, %w)", {1, 32, 8, 8}, {counting({3, 3, 32, 1})}),
            "net.relay:2:3: error: nn.conv2d: the data has 32 channels, but the kernel takes 3\n"
            "  hint: kernel (3, 3, 32, 1) was read as OIHW; set kernel_layout if it is stored otherwise");
  const std::map<std::string, std::string> cases{
      {"nn.relu(%x %x)", "2:12: error: expected ',' or ')', but found '%x)}'"},
      {"%y", "2:1: error: %y is not declared"},
      {"if (%x) { %x } else { %x }", "2:1: error: 'if' is not supported"},
      {"let %f = fn () { %f() }; %f()", "2:18: error: recursion is not supported"},
      {"nn.softmax(%x, axes=0)", "nn.softmax: there is no attribute 'axes'"},
      {"nn.relu(%x, %x)", "there are 2 arguments, but it takes 1"},
      {"nn.relu((%x,))", "expected a tensor, but found a tuple"},
      {"nn.dropout(%x).1 + %x", "only field 0"},
      {"fn (%a) { fn () { %a } }(%x)()", "a function as a result"},
      {"meta[relay.Constant][0]", "no #[metadata] section"},
      {"/* %x", "2:1: error: the comment never ends"},
      {"qnn.add(sigmoid(%x))", "qnn.add (net.relay:2:1)\n  sigmoid (net.relay:2:9)"}};
  for (const auto& [body, message] : cases) EXPECT_THAT(run_error("\n" + body, {1}), HasSubstr(message));
  EXPECT_THAT(error("def @main() { @main() }"), HasSubstr("1:15: error: recursion is not supported"));
}

TEST(Relay, LimitsNestingAndInlining) {
  for (const char* start : {"", "nn.relu(%x, a=", "let %y: "})
    EXPECT_THAT(run_error(start + std::string(100000, start[0] == 'n' ? '[' : '('), {1}),
                HasSubstr("nesting is over the limit"));
  std::string doubling = "%0 = fn (%y) { copy(copy(copy(copy(%y)))) };";
  for (int k = 1; k < 50; ++k) doubling += fmt::format("%{0} = fn (%y) {{ %{1}(%{1}(%y)) }};", k, k - 1);
  EXPECT_THAT(run_error(doubling + "%49(%x)", {1}), HasSubstr("over the limit of 100000 operators"));
}

TEST(Relay, SurvivesDamage) {
  expect_survives_damage(std::string{whole_module}, [](const std::string& text) { load(text); });
}

}  // namespace
}  // namespace convmill
