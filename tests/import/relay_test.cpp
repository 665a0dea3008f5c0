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
  keep_as_seed("net.relay", text);
  importer::Budget budget;
  return importer::relay::translate(text, "net.relay", options, budget);
}

std::string error(std::string_view text, const ImportOptions& options = {}) {
  return error_of([&] { load(text, options); });
}

/// The value of `body`, where %x counts up from 1, and %w, %w1 and so on are bound to `weights`.
Array run(const std::string& body, const Shape& shape, const std::vector<Array>& weights = {}) {
  ImportOptions options{.input_types = {{"x", {shape}}}};
  // A fuzzer has no options, so its seed gives the types itself.
  const auto tensor = [](const Shape& extents, DType dtype) {
    return fmt::format(": Tensor[{}, {}]", to_string(extents), name_of(dtype));
  };
  std::string parameters = "%x", typed = "%x" + tensor(shape, DType::float32);
  for (size_t k = 0; k < weights.size(); ++k) {
    const std::string name = k == 0 ? "w" : fmt::format("w{}", k);
    parameters += ", %" + name;
    typed += ", %" + name + tensor(weights[k].shape(), weights[k].dtype());
    options.params.emplace(name, weights[k]);
  }
  keep_as_seed("net.relay", "fn (" + typed + ") {" + body + "}");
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

TEST(Relay, Atan) { expect_array(run("atan(%x)", {2}), floats({2}, {0.785398, 1.107149})); }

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

TEST(Relay, TransposesAConvolution) {
  // Tap r of input i lands on 2 * i + r - 1.
  const std::string call = "nn.conv2d_transpose(%x, %w, strides=[1, 2], padding=[0, 1, 0, 0], output_padding=[0, 1])";
  const Array expected = floats({1, 2, 1, 5}, {10, 102, 20, 200, 0, 0, -2, 0, 0, 0});
  const std::vector<double> weights{1, 10, 100, -1, 0, 0};
  expect_array(run(call, {1, 1, 1, 2}, {floats({1, 2, 1, 3}, weights)}), expected);
  expect_array(run(call, {1, 1, 1, 2}, {floats({2, 1, 1, 3}, weights)}), expected);
}

TEST(Relay, AppliesActivations) {
  expect_array(run("nn.leaky_relu(%x - 2f)", {3}), floats({3}, {-0.25, 0, 1}));
  expect_array(run("nn.prelu(negative(%x), %w)", {1, 2, 2}, {floats({2}, {1, 10})}),
               floats({1, 2, 2}, {-1, -2, -30, -40}));
  expect_array(run("sigmoid(%x - 1f)", {2}), floats({2}, {0.5, 0.7310586}));
}

TEST(Relay, PicksAndJoins) {
  expect_array(run("%0 = split(%x, indices_or_sections=[1, 3]); concatenate((%0.2, %0.0, %0.1))", {4}),
               floats({4}, {4, 1, 2, 3}));
  expect_array(run("split(%x, indices_or_sections=2, axis=1).1", {2, 2}), floats({2, 1}, {2, 4}));
  expect_array(run("strided_slice(%x, begin=[3], end=[0], strides=[-2], axes=[1])", {1, 4}), floats({1, 2}, {4, 2}));
  expect_array(run(R"(nn.pad(%x, 0f, pad_width=[[2, 1]], pad_mode="reflect"))", {3}), floats({6}, {3, 2, 1, 2, 3, 2}));
  expect_array(run(R"(nn.pad(%x, 0f, pad_width=[[2, 1]], pad_mode="edge"))", {2}), floats({5}, {1, 1, 1, 2, 2}));
  expect_array(run("nn.upsampling(%x, scale_w=2f)", {1, 1, 1, 2}), floats({1, 1, 1, 4}, {1, 1, 2, 2}));
  expect_array(run(R"(nn.upsampling(%x, scale_w=1.5f, method="bilinear", align_corners=True))", {1, 1, 1, 2}),
               floats({1, 1, 1, 3}, {1, 1.5, 2}));
  expect_array(run("nn.adaptive_avg_pool2d(%x, output_size=[1, 2])", {1, 1, 2, 3}), floats({1, 1, 1, 2}, {3, 4}));
}

/// The value of `body`, in which %q is int8 and holds `values`.
Array run_quantized(const std::string& body, const Shape& shape, const std::vector<double>& values,
                    const std::vector<Array>& weights = {}) {
  ImportOptions options{.input_types = {{"q", {shape, DType::int8}}}};
  std::string parameters = "%q";
  for (const Array& each : weights) {
    parameters += fmt::format(", %w{}", options.params.size());
    options.params.emplace(fmt::format("w{}", options.params.size()), each);
  }
  return graph::evaluate(load("fn (" + parameters + ") {" + body + "}", options),
                         {Array::of(DType::int8, shape, values)})
      .at(0);
}

void expect_integers(const std::string& body, const std::vector<double>& values, const std::vector<double>& expected,
                     const std::vector<Array>& weights = {}) {
  const Array result = run_quantized(body, {1, 1, 1, std::ssize(values)}, values, weights);
  EXPECT_EQ(values_of(result), expected) << body;
}

TEST(Relay, RequantisesWithOneRounding) {
  const std::vector<double> quarters{-10, -9, -2, 1, 2, 5, 10};
  expect_integers(R"(qnn.requantize(%q, 1f, 0, 4f, 0, out_dtype="int8"))", quarters, {-2, -2, 0, 0, 1, 1, 3});
  expect_integers(R"(qnn.requantize(%q, 1f, 0, 4f, 0, rounding="TONEAREST"))", quarters, {-3, -2, -1, 0, 1, 1, 3});
  expect_integers(R"(qnn.requantize(%q, %w0, %w1, 1f, 100, axis=3, out_dtype="uint8"))", {11, 12, -90}, {105, 255, 0},
                  {floats({3}, {0.5, 20, 2}), Array::of(DType::int32, {3}, {1, 2, 3})});
  expect_integers("fixed_point_multiply(cast(%q, dtype=\"int32\"), multiplier=1073741824, shift=-1)", quarters,
                  {-2, -2, 0, 0, 1, 1, 3});
}

TEST(Relay, RunsAQuantisedLayer) {
  // Less their zero points, the data is 1 2 3 and the kernel 10 1; the padding adds nothing.
  const std::vector<Array> weights{Array::of(DType::uint8, {1, 1, 1, 2}, {138, 129}),
                                   Array::of(DType::int32, {1}, {-7})};
  const std::string sums = R"(qnn.conv2d(%q, %w0, 5, 128, 0.5f, 0.5f, padding=[0, 1], out_dtype="int32"))";
  expect_integers(sums, {6, 7, 8}, {1, 12, 23, 30}, weights);
  expect_integers(
      "clip(qnn.requantize(nn.bias_add(" + sums + ", %w1), 0.25f, 0, 0.5f, -1, axis=1), a_min=-3f, a_max=9.5f)",
      {6, 7, 8}, {-3, 2, 7, 9}, weights);
  expect_integers(R"(qnn.conv2d_transpose(%q, %w0, 5, 128, 1f, 1f, out_dtype="int32"))", {6, 7}, {10, 21, 2}, weights);
  expect_integers(R"(qnn.dense(%q, %w0, 1, %w1, 1f, 1f, units=2, out_dtype="int32"))", {2, 3}, {2, 8},
                  {Array::of(DType::int8, {2, 2}, {1, 2, 4, 5}), Array::of(DType::int32, {2}, {1, 2})});
}

TEST(Relay, RoundsEachSideOfASumOnItsOwn) {
  expect_integers("qnn.add(%q, %q, 1f, 0, 1f, 0, 2f, 3)", {1, -1, 127}, {5, 3, 127});
  expect_integers("qnn.subtract(%q, %q, 3f, 1, 1f, 0, 1f, 0)", {5, -100}, {7, -128});
  expect_integers("qnn.mul(%q, %q, 0.5f, 1, 0.5f, 0, 1f, -2)", {3, 5}, {0, 3});
  expect_integers("qnn.concatenate((%q, %q), (1f, 2f), (0, 1), 1f, 0, axis=-1)", {3, 100}, {3, 100, 4, 127});
}

/// The expected values are among those in TVM's own tests of these two operators.
TEST(Relay, GivesWhatTvmExpectsOfItself) {
  const auto bytes = [](const std::vector<double>& values) { return Array::of(DType::uint8, {4}, values); };
  const std::string sum = "qnn.add(%w0, %w1, 0.0156863f, 127, 0.0117647f, 85, 0.0235294f, 128)";
  expect_integers(sum, {0}, {120, 154, 167, 124}, {bytes({76, 140, 153, 172}), bytes({136, 119, 128, 17})});
  expect_integers(sum, {0}, {158, 154, 154, 150}, {bytes({133, 140, 146, 153}), bytes({136, 119, 111, 94})});
  expect_integers("qnn.add(%w0, %w1, 0.125f, 0, 0.125f, 0, 0.25f, 0)", {0}, {255, 129, 65, 0},
                  {bytes({255, 1, 1, 0}), bytes({255, 255, 127, 0})});
  const std::vector<double> sums{-39, -40, -41, -56, -57};
  expect_integers(R"(qnn.requantize(%q, 1f, 0, 16f, 1, rounding="UPWARD"))", sums, {-1, -1, -2, -2, -3});
  expect_integers(R"(qnn.requantize(%q, 1f, 0, 16f, 1, rounding="TONEAREST"))", sums, {-1, -2, -2, -3, -3});
}

TEST(Relay, QuantisesAndDequantises) {
  const std::vector<Array> scales{floats({2}, {0.5, 4})};
  expect_integers("qnn.dequantize(%q, 0.5f, 1)", {2, -3}, {0.5, -2});
  expect_integers("qnn.dequantize(%q, %w0, 1)", {2, -3}, {0.5, -16}, scales);
  expect_array(run(R"(qnn.quantize(%x - 2f, 2f, 7, out_dtype="uint8"))", {3}), Array::of(DType::uint8, {3}, {6, 7, 8}));
  expect_array(run(R"(qnn.quantize(%x, %w, 0, out_dtype="int8"))", {2}, scales), Array::of(DType::int8, {2}, {2, 1}));
  expect_array(run(R"(qnn.quantize(%w, 0.00001f, 0, out_dtype="int32"))", {1}, scales),
               Array::of(DType::int32, {2}, {50000, 400000}));
}

TEST(Relay, ComputesOnIntegers) {
  const std::string wide = R"(%0 = cast(%q, dtype="int32"); )";
  expect_integers(wide + "nn.avg_pool2d(%0, pool_size=[1, 2])", {-4, 1, 2}, {-1, 1});
  expect_integers(wide + "mean(%0, axis=[3])", {-4, -1}, {-2});
  expect_integers(wide + "right_shift(%0, 1) * 100 + %0 / 2", {-3, 3}, {-201, 101});
  expect_integers(wide + "clip(%0 * 1000000, a_min=0f, a_max=2e7f)", {-1, 17, 21}, {0, 17e6, 2e7});
  expect_integers("nn.pad(%q + %q, -128f, pad_width=[[0, 0], [0, 0], [0, 0], [1, 0]])", {100}, {-128, -56});
}

TEST(Relay, RefusesBadScales) {
  const std::map<std::string, std::string> cases{
      {"qnn.requantize(%q, 0f, 0, 1f, 0)", "1:10: error: qnn.requantize: the scale 0 is not positive"},
      {"qnn.requantize(%q, 1e20f, 0, 1f, 0)", "is over 2^30"},
      {"qnn.dequantize(%q, 0, 1f)", "the scale is int32(), but must be"},
      {"qnn.dense(%q, %q)", "there are 2 arguments, but it takes 6"},
      {"qnn.concatenate((%q, %q), (1f,), (0, 0), 1f, 0)", "there are 2 parts, but 1 scales"},
      {"%q / 0i8", "an integer divisor is 0"}};
  for (const auto& [body, message] : cases)
    EXPECT_THAT(error_of([&] { run_quantized(body, {1, 1}, {0}); }), HasSubstr(message));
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
      {"nn.softmax(%x, axes=0)", "nn.softmax: the attribute 'axes' is unknown"},
      {"nn.relu(%x, %x)", "there are 2 arguments, but it takes 1"},
      {"nn.relu((%x,))", "expected a tensor, but found a tuple"},
      {"nn.dropout(%x).1 + %x", "only field 0"},
      {"fn (%a) { fn () { %a } }(%x)()", "a function as a result"},
      {"meta[relay.Constant][0]", "no #[metadata] section"},
      {"/* %x", "2:1: error: the comment never ends"},
      {"argsort(topk(%x))", "argsort (net.relay:2:1)\n  topk (net.relay:2:9)"}};
  for (const auto& [body, message] : cases) EXPECT_THAT(run_error("\n" + body, {1}), HasSubstr(message));
  EXPECT_THAT(error("def @main() { @main() }"), HasSubstr("1:15: error: recursion is not supported"));
}

TEST(Relay, ResizesAsTheFrontEndsAsk) {
  const auto resized = [](const std::string& attributes) {
    return run("image.resize2d(%x, size=[1, 4], roi=[0f, 0f, 0f, 0f], " + attributes + ")", {1, 1, 1, 2});
  };
  expect_array(resized(R"(rounding_method="")"), floats({1, 1, 1, 4}, {1, 1.25, 1.75, 2}));
  const std::string nearest = R"(method="nearest_neighbor", coordinate_transformation_mode="asymmetric")";
  expect_array(resized(nearest + R"(, rounding_method="")"), floats({1, 1, 1, 4}, {1, 1, 2, 2}));
  expect_array(resized(nearest), floats({1, 1, 1, 4}, {1, 1, 2, 2}));
  expect_array(resized(R"(method="cubic", cubic_alpha=-0.75f)"),
               floats({1, 1, 1, 4}, {0.894531, 1.226562, 1.773438, 2.105469}));
}

TEST(Relay, NormalisesByTheDatasOwnStatistics) {
  const std::vector<Array> terms{floats({2}, {1, 10}), floats({2}, {0, 100})};
  expect_array(run("nn.layer_norm(%x, %w, %w1, epsilon=0f)", {2, 2}, terms), floats({2, 2}, {-1, 110, -1, 110}));
  expect_array(run("nn.instance_norm(%x, %w, %w1, epsilon=0f)", {1, 2, 2}, terms), floats({1, 2, 2}, {-1, 1, 90, 110}));
  expect_array(run("nn.group_norm(%x, %w, %w1, num_groups=1, epsilon=0f, center=False)", {1, 2}, terms),
               floats({1, 2}, {-1, 10}));
  expect_array(run("nn.lrn(%x, size=3, alpha=3f, beta=1f)", {1, 3}), floats({1, 3}, {1.0 / 7, 0.125, 0.2}));
  expect_array(run("nn.log_softmax(%x)", {2}), floats({2}, {-1.313262, -0.313262}));
}

TEST(Relay, TakesRepeatsAndReverses) {
  const Array indices = Array::of(DType::int32, {2}, {-1, 2});
  expect_array(run("take(%x, %w)", {2, 2}, {indices}), floats({2}, {1, 3}));
  expect_array(run("tile(reverse(%x, axis=0), reps=[1, 2])", {2}), floats({1, 4}, {2, 1, 2, 1}));
  expect_array(run("min(broadcast_to(%x, shape=[3, 2]), axis=[0])", {2}), floats({2}, {1, 2}));
}

/// The texts and results in the RelayAsTvm tests were recorded from TVM 0.19.
TEST(RelayAsTvm, SplitsAtBoxedIntegers) {
  const auto split = [](const std::string& cuts, const std::string& comment, const std::string& metadata) {
    return "def @main(%x: Tensor[(1, 4), float32]) { split(%x, indices_or_sections=" + cuts + ", axis=1)" + comment +
           "\n}\n" + metadata;
  };
  const auto sizes = [](const std::string& text) {
    Shape all;
    for (const Array& part : graph::evaluate(load(text), {counting({1, 4})})) all.push_back(part.size());
    return all;
  };
  const std::string list = "[meta[runtime.BoxInt][0], meta[runtime.BoxInt][1]]", table = R"(#[metadata]
    {"root": 1, "nodes": [{"type_key": ""}, {"type_key": "Map", "keys": ["runtime.BoxInt"], "data": [2]},
     {"type_key": "Array", "data": [3, 4]}, {"type_key": "runtime.BoxInt", "repr_str": "2"},
     {"type_key": "runtime.BoxInt", "repr_str": "3"}], "b64ndarrays": [], "attrs": {"tvm_version": "0.19.0"}})";
  EXPECT_EQ(sizes(split(list, "", table)), (Shape{2, 1, 1}));
  EXPECT_EQ(sizes(split("meta[runtime.BoxInt][0]", "", table)), (Shape{2, 2}));
  const std::string type = " /* ty=(Tensor[(1, 1), float32], Tensor[(1, 2), float32], Tensor[(1, 1), float32]) */";
  EXPECT_EQ(sizes(split(list, type, "")), (Shape{1, 2, 1}));
  EXPECT_THAT(error(split(list, "", "")), HasSubstr("show_meta_data=True"));
  EXPECT_THAT(error(split("meta[runtime.BoxInt][2]", "", table)), HasSubstr("no boxed integer 2"));
}

TEST(RelayAsTvm, TakesSemicolonsInNames) {
  const graph::Graph graph = load(
      "def @main(%conv/Relu;conv/BiasAdd: Tensor[(2), float32]) {"
      "let %y = %conv/Relu;conv/BiasAdd;negative(%y) }");
  EXPECT_EQ(graph.inputs().at(0).name, "conv/Relu;conv/BiasAdd");
  expect_output(graph, {counting({2})}, floats({2}, {-1, -2}));
}

TEST(RelayAsTvm, RoundsAnUpsampledExtentToEven) {
  expect_array(run("nn.upsampling(%x, scale_h=1.5f, scale_w=1f)", {1, 1, 7, 1}),
               floats({1, 1, 10, 1}, {1, 1, 2, 3, 3, 4, 5, 5, 6, 7}));
}

TEST(RelayAsTvm, SqueezesNothingForAnEmptyList) {
  EXPECT_EQ(run("squeeze(%x, axis=[])", {1, 4, 7, 6}).shape(), (Shape{1, 4, 7, 6}));
}

TEST(RelayAsTvm, ClipsConstantIndices) {
  expect_array(run("take(%x, %w, axis=0)", {7}, {Array::of(DType::int32, {3}, {-1, 2, 9})}), floats({3}, {1, 3, 7}));
}

TEST(RelayAsTvm, PoolsWindowsThatCoverOnlyPadding) {
  constexpr double least = -3.4028234663852886e+38;
  const std::string window = "(%x, pool_size=[1, 2], strides=[1, 2], padding=[0, 1, 0, 1], ceil_mode=True)";
  expect_array(run("nn.max_pool2d" + window, {1, 1, 1, 7}), floats({1, 1, 1, 5}, {1, 3, 5, 7, least}));
  expect_array(run("nn.avg_pool2d" + window, {1, 1, 1, 7}), floats({1, 1, 1, 5}, {1, 2.5, 4.5, 6.5, 0}));
  expect_array(run("nn.max_pool2d(%x, pool_size=[1, 2], padding=[0, 3, 0, 3])", {1, 1, 1, 3}),
               floats({1, 1, 1, 8}, {least, least, 1, 2, 3, 3, least, least}));
}

TEST(RelayAsTvm, RepeatsPixelsWhenItResizesByAWholeFactor) {
  expect_array(run(R"(image.resize2d(%x, size=[1, 8], method="nearest_neighbor",
                                     coordinate_transformation_mode="asymmetric", rounding_method="round"))",
                   {1, 1, 1, 4}),
               floats({1, 1, 1, 8}, {1, 1, 2, 2, 3, 3, 4, 4}));
}

TEST(RelayAsTvm, RequantisesInTheStatedType) {
  const Array sums =
      Array::of(DType::int32, {11}, {100, 300, 500, -100, -300, -500, 700, 2500, -2500, 25300, 16777217});
  for (const std::string type : {"int64", "float32", "float64"}) {
    const graph::Graph graph = load(
        "fn (%x: Tensor[(11), int32]) { qnn.requantize(%x, 0.001f, 0, 0.2f, 2, "
        "out_dtype=\"int8\", compute_dtype=\"" +
        type + "\") }");
    const double near_tie = type == "float32" ? 2 : 1;
    expect_output(graph, {sums}, Array::of(DType::int8, {11}, {3, 4, 5, near_tie, 0, -1, 6, 15, -11, 127, 127}));
  }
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

TEST(Relay, TakesTheInt16ThatLegalizationLeaves) {
  const std::string depthwise =
      R"(%0 = nn.conv2d(cast(%x, dtype="int16"), %w, groups=2, data_layout="NHWC", kernel_layout="HWOI", out_dtype="int32");)";
  const Array filter = Array::of(DType::int16, {1, 2, 2, 1}, {200, -255, 1, 3});  // The sums are 203 and -498.
  expect_array(run(depthwise + "fixed_point_multiply(%0, multiplier=1073741824, shift=-1)", {1, 1, 2, 2}, {filter}),
               Array::of(DType::int32, {1, 1, 1, 2}, {51, -124}));
  const auto pair = [](double a, double b) { return Array::of(DType::int32, {2}, {a, b}); };
  expect_array(
      run(depthwise +
              "fixed_point_multiply_per_axis(%0, %w1, %w2, %w3, is_lshift_required=1, is_rshift_required=1, axes=[3])",
          {1, 1, 2, 2}, {filter, pair(0x1p30, 0x1p30), pair(2, 0), pair(0, 2)}),
      Array::of(DType::int32, {1, 1, 1, 2}, {406, -62}));
}

TEST(Relay, HasVolumes) {
  const Shape volume{1, 1, 2, 1, 2};
  const Array taps = floats({1, 1, 2, 1, 1}, {1, 10});
  expect_array(run("nn.conv3d(%x, %w, padding=[1, 0, 0])", volume, {taps}),
               floats({1, 1, 3, 1, 2}, {10, 20, 31, 42, 3, 4}));
  expect_array(run("nn.conv3d_transpose(%x, %w, strides=[2, 1, 1])", volume, {taps}),
               floats({1, 1, 4, 1, 2}, {1, 2, 10, 20, 3, 4, 30, 40}));
  expect_array(run("nn.max_pool3d(%x, pool_size=[2, 1, 1])", volume), floats({1, 1, 1, 1, 2}, {3, 4}));
  expect_array(run(R"(nn.avg_pool3d(cast(%x, dtype="int8"), pool_size=[2, 1, 2]))", volume),
               Array::of(DType::int8, {1, 1, 1, 1, 1}, {2}));
  expect_array(run("nn.adaptive_avg_pool3d(%x, output_size=[1, 1, 1])", volume), floats({1, 1, 1, 1, 1}, {2.5}));
  expect_array(run(R"(nn.upsampling3d(%x, scale_d=2f, coordinate_transformation_mode="asymmetric"))", volume),
               floats({1, 1, 4, 1, 2}, {1, 2, 1, 2, 3, 4, 3, 4}));
  expect_array(run(R"(image.resize3d(%x, size=[3, 1, 2], coordinate_transformation_mode="align_corners"))", volume),
               floats({1, 1, 3, 1, 2}, {1, 2, 2, 3, 3, 4}));
}

TEST(Relay, IsCutAtAVariable) {
  constexpr std::string_view text = "fn (%x: Tensor[(2), float32]) { %0 = negative(%x); %1 = argwhere(%0); %1 }";
  EXPECT_THAT(error(text), HasSubstr("add --output '0'"));
  expect_output(load(text, {.outputs = {"0"}}), {counting({2})}, floats({2}, {-1, -2}));
}

}  // namespace
}  // namespace convmill
