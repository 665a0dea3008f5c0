#include <cmath>
#include <cstdlib>
#include <numeric>

#include "driver/board.h"
#include "driver/build.h"
#include "driver/nvcc.h"
#include "driver/verify.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "import/tflite_model.h"
#include "schedule/schedule.h"

/// The kinds of fault that have been reported against other convolution compilers and libraries, and random graphs, on
/// every target. A build takes seconds, so the cases of a test stand side by side in one graph. Every harness fills the
/// arena and the outputs with junk.
namespace convmill {
namespace {

using graph::Conv2d;
using graph::Element;
using graph::Graph;
using graph::quantized;
using graph::Slide;
using graph::ValueId;
using tflite_model::Builtin;
using tflite_model::Model;
using tflite_model::Padding;
using tflite_model::TensorType;
namespace schema = tflite_model::schema;

/// Copies `part` into `whole`, with ports of its own.
void append(Graph& whole, const Graph& part) {
  std::vector<ValueId> images(part.values().size());
  for (size_t id = 0; id < images.size(); ++id)
    if (const graph::Value& value = part.values()[id]; value.constant)
      images[id] = whole.add_constant(value.name, *value.constant, value.type.quantization);
  for (const graph::Port& port : part.inputs()) images[port.value] = whole.add_input(port.name, part.type(port.value));
  for (graph::Node node : part.nodes()) {
    for (ValueId& input : node.inputs) input = images[input];
    images[node.output] = whole.add(node.name, node.op, node.inputs, part.type(node.output));
  }
  for (const graph::Port& port : part.outputs()) whole.add_output(port.name, images[port.value]);
}

/// An array that repeats `values` until it is full.
Array cycling(DType dtype, const Shape& shape, const std::vector<double>& values) {
  Array array{dtype, shape};
  for (int64_t at = 0; at < array.size(); ++at) array.set_real(at, values[at % values.size()]);
  return array;
}

struct Faults {
  ValueId input(const Element& element, const Shape& shape, const std::vector<double>& values) {
    inputs.push_back(cycling(element.dtype, shape, values));
    return graph.add_input("x", {element, shape});
  }
  ValueId constant(const Element& element, const Shape& shape, const std::vector<double>& values) {
    return graph.add_constant("w", cycling(element.dtype, shape, values), element.quantization);
  }
  void expect(const std::string& fault, ValueId value, const std::vector<double>& values) {
    graph.add_output(fault, value);
    expected.push_back(cycling(graph.type(value).dtype, graph.type(value).shape, values));
  }
  void expect(const std::string& fault, const graph::Op& op, const std::vector<ValueId>& operands,
              const Element& result, const std::vector<double>& values) {
    expect(fault, graph.add(fault, op, operands, result), values);
  }
  void expect(Model& model, const Array& data, const Array& result) {
    append(graph, model.load());
    inputs.push_back(data);
    expected.push_back(result);
  }

  Graph graph;
  std::vector<Array> inputs, expected;
};

const Element unit = quantized(DType::int8, 1, 0);
constexpr Slide same{.pad_before = 1, .pad_after = 1};

void add_quantized_convolutions(Faults& f) {
  const Element shifted = quantized(DType::int8, 1, -17), centred = quantized(DType::int8, 1, 83);
  f.expect("border", Conv2d{same, same}, {f.input(centred, {1, 3, 3, 1}, {83}), f.constant(unit, {1, 3, 3, 1}, {1})},
           shifted, {-17});

  const Element two_scales{DType::int8, graph::Quantization{{0.01F, 0.5F}, {0}}};
  f.expect("scale for each channel", Conv2d{},
           {f.input(centred, {1, 1, 1, 4}, {88}), f.constant(two_scales, {2, 1, 1, 4}, {10})}, shifted, {-15, 83});

  // TFLite rounds twice: halves up, and then halves away from zero.
  std::vector<double> sums(21);
  std::iota(sums.begin(), sums.end(), -10);
  f.expect("rounding", Conv2d{}, {f.input(unit, {1, 1, 21, 1}, sums), f.constant(unit, {1, 1, 1, 1}, {1})},
           quantized(DType::int8, 4, 0), {-3, -2, -2, -2, -2, -1, -1, -1, -1, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3});

  std::vector<double> rows(36, 127);
  std::fill_n(rows.begin() + 12, 12, 1);
  f.expect("one row", Conv2d{same, same},
           {f.input(centred, {1, 1, 8, 4}, {84, 85, 86, 87}), f.constant(unit, {1, 3, 3, 4}, rows)}, shifted,
           {3, 13, 13, 13, 13, 13, 13, 3});

  std::vector<double> pixels(32);
  std::iota(pixels.begin(), pixels.end(), 200);
  f.expect("stride of 1x1", Conv2d{{.stride = 2}, {.stride = 2}},
           {f.input(quantized(DType::uint8, 1, 200), {1, 4, 4, 2}, pixels),
            f.constant(quantized(DType::uint8, 1, 100), {1, 1, 1, 2}, {101, 102})},
           quantized(DType::uint8, 1, 9), {11, 23, 59, 71});

  // The bias leaves 7 of the sum in the narrow result.
  const ValueId full = f.input(quantized(DType::uint8, 1, 0), {1, 1, 1, 4}, {255}),
                largest = f.constant(unit, {1, 1, 1, 4}, {127});
  f.expect("saturating pairs", Conv2d{}, {full, largest}, quantized(DType::int32, 1, 0), {129540});
  f.expect("saturating pairs, scaled", Conv2d{}, {full, largest, f.constant({DType::int32}, {1}, {-129533})},
           quantized(DType::uint8, 1, 0), {7});

  f.expect("depthwise", Conv2d{.groups = 2},
           {f.input(centred, {1, 4, 4, 2}, {84, 85}), f.constant(unit, {2, 3, 3, 1}, {1})}, shifted, {-8, 1});
  for (const int64_t count : {1, 9})
    f.expect("tail", graph::Binary{}, {f.input(centred, {count}, {127, -20}), f.input(shifted, {count}, {-20, 127})},
             shifted, {24, 24});
}

void add_floats(Faults& f) {
  const graph::Pad zeros{{0, 1, 1, 0}, {0, 1, 1, 0}};
  for (const bool is_output : {false, true}) {
    for (const Element& element : {Element{}, quantized(DType::int8, 1, 0)}) {
      const ValueId padded = f.graph.add("pad", zeros, {f.input(element, {1, 2, 2, 1}, {-1})});
      f.expect("padded max pool", graph::Pool2d{.height = 3, .width = 3}, {padded}, element, {0});
      if (is_output) f.expect("its padding", padded, {0, 0, 0, 0, 0, -1, -1, 0, 0, -1, -1, 0, 0, 0, 0, 0});
    }
  }
  append(f.graph, import_bytes("pool.relay", R"(fn (%x: Tensor[(1, 1, 9), float32]) {
    nn.avg_pool1d(%x, pool_size=[7], strides=[3], padding=[3, 3], ceil_mode=True, count_include_pad=True) })"));
  f.inputs.push_back(cycling(DType::float32, {1, 1, 9}, {1}));
  f.expected.push_back(floats({1, 1, 4}, {4.0 / 7, 1, 6.0 / 7, 3.0 / 6}));

  f.expect("float depthwise", Conv2d{.groups = 2},
           {f.input({}, {1, 4, 4, 2}, {1, 2}), f.constant({}, {2, 3, 3, 1}, {1})}, {}, {9, 18});
  const Element half{DType::float16};
  std::vector<double> filters(72);
  for (size_t at = 0; at < filters.size(); ++at) filters[at] = at % 6 == 2 * (at / 24) + 1 ? 1 : 0;
  f.expect("six channels", Conv2d{{.stride = 2}, {.stride = 2}},
           {f.input(half, {1, 4, 4, 6}, {1, 2, 3, 4, 5, 6}), f.constant(half, {3, 2, 2, 6}, filters)}, half,
           {8, 16, 24});
}

void add_batched_dilation(Faults& f, const Element& element) {
  const auto tensor = [&](const std::vector<int>& shape) {
    return element.quantization
               ? tflite_model::Tensor{"batched dilation", shape, TensorType::INT8, {1}, {element.zero_point()}}
               : tflite_model::Tensor{"batched dilation", shape};
  };
  Model model{tensor({1, 8, 1})};
  const int block = model.add_integers({1}, {2});
  const int ones = element.quantization ? model.add({"w", {1, 1, 3, 1}, TensorType::INT8, {1}, {0}}, "\1\1\1")
                                        : model.add_floats({1, 1, 3, 1}, {1, 1, 1});
  int value =
      model.call<void>(Builtin::SPACE_TO_BATCH_ND, {0, block, model.add_integers({1, 2}, {2, 2})}, {}, tensor({}));
  value = model.call<void>(Builtin::EXPAND_DIMS, {value, model.add_integers({}, {1})}, {}, tensor({}));
  value = model.call(Builtin::CONV_2D, {value, ones}, schema::CreateConvOptions(model.file, Padding::VALID, 1, 1),
                     tensor({}));
  value = model.call<void>(Builtin::RESHAPE, {value, model.add_integers({3}, {2, 4, 1})}, {}, tensor({}));
  model.call<void>(Builtin::BATCH_TO_SPACE_ND, {value, block, model.add_integers({1, 2}, {0, 0})}, {}, tensor({}));
  std::vector<double> counts{2, 2, 3, 3, 3, 3, 2, 2};
  for (double& count : counts) count += element.zero_point();
  f.expect(model, cycling(element.dtype, {1, 8, 1}, {1.0 + element.zero_point()}),
           cycling(element.dtype, {1, 8, 1}, counts));
}

/// Four filters of 4x4, with a stride of 2 and a padding of 1. The expected result scatters each input through them.
void add_transposed_convolution(Faults& f) {
  const Array data = cycling(DType::int8, {1, 4, 4, 8}, {7, 5, 4, 6, 3, 5, 8}),
              filter = cycling(DType::int8, {4, 4, 4, 8}, {1, -2, 0, 3, -1});
  Model model{{"x", {1, 4, 4, 8}, TensorType::INT8, {1}, {5}}};
  model.call(Builtin::TRANSPOSE_CONV,
             {model.add_integers({4}, {1, 8, 8, 4}),
              model.add({"w", {4, 4, 4, 8}, TensorType::INT8, {1}, {0}}, filter.bytes()), 0},
             schema::CreateTransposeConvOptions(model.file, Padding::SAME, 2, 2),
             {"transposed", {}, TensorType::INT8, {1}, {-3}});
  std::vector<double> sums(256, -3);
  for (int64_t at = 0; at < data.size(); ++at) {
    for (int64_t tap = 0; tap < 64; ++tap) {
      const int64_t y = at / 32 * 2 + tap / 4 % 4 - 1, x = at / 8 % 4 * 2 + tap % 4 - 1;
      if (y >= 0 && y < 8 && x >= 0 && x < 8)
        sums[(y * 8 + x) * 4 + tap / 16] += (data.real(at) - 5) * filter.real(tap * 8 + at % 8);
    }
  }
  f.expect(model, data, Array::of(DType::int8, {1, 8, 8, 4}, sums));
}

/// One term of 1, and then many that are each too small to change it.
void add_long_sums(Faults& f) {
  constexpr int64_t rows = 3, columns = 1667, count = rows * columns;
  constexpr double small = 5e-8, sum = 1 + (count - 1) * small;
  std::vector<double> terms(count, small), pairs(2 * count, small), logits(count, std::log(small));
  terms[0] = pairs[0] = pairs[1] = 1;
  logits[0] = 0;
  const ValueId row = f.input({}, {1, 1, 1, count}, terms), image = f.input({}, {1, rows, columns, 2}, pairs);
  f.expect("sum of a row", graph::Reduction{.axes = {3}}, {row}, {}, {sum});
  f.expect("mean of an image", graph::Mean{{1, 2}}, {image}, {}, {sum / count});
  f.expect("average pool", graph::Pool2d{.kind = graph::Pool2d::Kind::average, .height = rows, .width = columns},
           {image}, {}, {sum / count});
  f.expect("dense layer", Conv2d{}, {row, f.constant({}, {3, 1, 1, count}, {1})}, {}, {sum});
  f.expect("wide filter", Conv2d{}, {image, f.constant({}, {1, rows, columns, 2}, {1})}, {}, {2 * sum});
  f.expect("wide depthwise filter", Conv2d{.groups = 2}, {image, f.constant({}, {2, rows, columns, 1}, {1})}, {},
           {sum});
  for (double& term : terms) term /= sum;
  f.expect("softmax", graph::Softmax{.axis = 0}, {f.input({}, {count}, logits)}, {}, terms);
}

void add_nans(Faults& f) {
  using enum graph::Binary::Kind;
  constexpr double nan = NAN;
  const ValueId a = f.input({}, {20}, {nan, 0, -1, 7}), b = f.input({}, {20}, {0, nan, 2, 2});
  f.expect("maximum", graph::Binary{maximum}, {a, b}, {}, {nan, nan, 2, 7});
  f.expect("minimum", graph::Binary{minimum}, {a, b}, {}, {nan, nan, -1, 2});
  f.expect("maximum with a constant", graph::Binary{maximum}, {a, f.constant({}, {1}, {0})}, {}, {nan, 0, 0, 7});
  f.expect("minimum with one NaN", graph::Binary{minimum}, {f.input({}, {1}, {nan}), b}, {}, {nan});
  f.expect("clamp", graph::Clamp{0, 6}, {a}, {}, {nan, 0, 0, 6});
  f.expect("prelu", graph::Binary{prelu}, {a, f.constant({}, {1}, {0.5})}, {}, {nan, 0, -0.5, 7});
  f.expect("cast", graph::Cast{}, {a}, {DType::int8}, {-128, 0, -1, 7});

  // Row k has a NaN at k, and perhaps one at its end. The last row has none.
  constexpr int64_t length = 19;
  std::vector<double> values((length + 1) * length, 1), largest(length + 1, nan), places(length + 1);
  for (int64_t k = 0; k < length; ++k) values[k * length + k] = nan;
  for (int64_t k = 0; k < length; k += 2) values[k * length + length - 1] = nan;
  values[length * length + 5] = largest.back() = 9;
  std::iota(places.begin(), places.end(), 0);
  places.back() = 5;
  const ValueId rows = f.input({}, {length + 1, length}, values);
  f.expect("largest of a row", graph::Reduction{graph::Reduction::Kind::max, {1}}, {rows}, {}, largest);
  f.expect("largest of a column", graph::Reduction{graph::Reduction::Kind::max, {0}}, {rows}, {}, {nan});
  f.expect("arg max", graph::Reduction{graph::Reduction::Kind::arg_max, {1}}, {rows}, {DType::int32}, places);
  f.expect("max pool", graph::Pool2d{.width = length}, {f.input({}, {1, length + 1, length, 1}, values)}, {}, largest);
  f.expect("softmax", graph::Softmax{.axis = 0}, {a}, {}, {nan});
}

/// The middle pixel of three is a NaN, and the filters are ones.
void add_transposed_nans(Faults& f) {
  constexpr double nan = NAN;
  for (const auto& [taps, result] :
       {std::pair{3, std::vector<double>{1, 1, nan, nan, nan, 2, 2}}, {1, {1, 0, nan, 0, 2}}}) {
    const std::string text = fmt::format(
        "fn (%x: Tensor[(1, 1, 1, 3), float32], %w: Tensor[(1, 1, 1, {}), float32]) {{ nn.conv2d_transpose(%x, %w, "
        "strides=[1, 2]) }}",
        taps);
    append(f.graph, import_bytes("transposed.relay", text));
    f.inputs.push_back(cycling(DType::float32, {1, 1, 1, 3}, {1, nan, 2}));
    f.inputs.push_back(cycling(DType::float32, {1, 1, 1, taps}, {1}));
    f.expected.push_back(cycling(DType::float32, {1, 1, 1, std::ssize(result)}, result));
  }
}

/// Images of noise, each with an outlier in one channel of a pixel, in a whole pixel or in a corner's whole region.
/// Some are zero elsewhere.
Array images_with_outliers(const Shape& image) {
  const std::vector<double> outliers{NAN, INFINITY, -3.4e38, 1e6, -9999, 300, 30};
  Graph graph;
  graph.add_input("x", {{}, {4 * std::ssize(outliers), image[0], image[1], image[2]}});
  Array images = random_inputs(graph, 1).at(0);
  for (int64_t at = 0; at < images.size(); ++at) {
    const int64_t c = at % image[2], x = at / image[2] % image[1], y = at / image[2] / image[1] % image[0];
    const int64_t n = at / element_count(image), kind = n % 4, row = n * 5 % image[0], column = n * 3 % image[1];
    const bool is_there =
        kind == 2 ? y <= row && x >= column : y == row && x == column && (kind == 1 || c == n % image[2]);
    if (is_there || kind == 3) images.set_real(at, is_there ? outliers[n / 4] : 0);
  }
  return images;
}

/// The operators that random graphs lack: those of quantised Relay, a function of int16, the quantised ones that
/// divide, a cast of floats, comparisons, and indices that come at run time.
Graph rarer_operators() {
  Graph graph = import_bytes("qnn.relay", read_file(CONVMILL_ROOT "/tests/fuzz/inputs/relay/seed-quantized"),
                             {.params = {{"w", cycling(DType::int8, {3, 3, 2, 4}, {127, -128, 5, 90, -44})},
                                         {"b", cycling(DType::int32, {4}, {900, -7000, 13})}}});
  Model model{{"x", {99}, TensorType::INT16, {0.0002F}, {0}}};
  model.call<void>(Builtin::TANH, {0}, {}, {"y", {}, TensorType::INT16, {0x1p-15F}, {0}});
  append(graph, model.load());
  const ValueId rows = graph.add_input("rows", {quantized(DType::int8, 0.05F, 3), {40, 16}});
  const ValueId shares = graph.add("normalize", graph::Normalize{}, {rows}, quantized(DType::int8, 0x1p-7F, 0));
  const ValueId quotients = graph.add("divide", graph::Binary{graph::Binary::Kind::divide},
                                      {graph.add_input("row", {quantized(DType::int8, 0.01F, -5), {1, 16}}), shares});
  const ValueId reals = graph.add("reals", graph::Convert{}, {quotients}, Element{});
  graph.add_output("whole", graph.add("cast", graph::Cast{}, {reals}, Element{DType::uint8}));
  graph.add_output("quotients", quotients);
  append(graph, import_bytes("picks.relay",
                             R"(fn (%x: Tensor[(5, 7), float32], %i: Tensor[(3), int64], %j: Tensor[(9), int8]) {
    %0 = take(%x, %j, axis=1, mode="fast");
    (take(where(less(%0, 0.5f), floor(%0), abs(%0)), %i, axis=0), not_equal(%j, cast(%0, dtype="int8")))
  })"));
  return graph;
}

class EveryTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam().starts_with("cuda") && !has_nvcc()) GTEST_SKIP() << "there is no nvcc";
    if (GetParam().starts_with("cortex") && !has_board_tools()) GTEST_SKIP() << "there is no QEMU or no cross compiler";
  }

  /// On the host each port is an allocation of exactly its size, so ASan sees any access past one.
  static std::unique_ptr<Build> sanitized(const Compilation& compilation) {
    const char* chosen = std::getenv("CC");
    const std::string compiler = chosen == nullptr ? "cc" : chosen;
    setenv("CC", (compiler + " -fsanitize=address").c_str(), 1);
    setenv("ASAN_OPTIONS", "detect_leaks=0", 1);
    std::unique_ptr<Build> built = build(compilation);
    setenv("CC", compiler.c_str(), 1);
    return built;
  }
};

TEST_P(EveryTarget, HasNoKnownFault) {
  Faults faults;
  add_quantized_convolutions(faults);
  add_floats(faults);
  add_batched_dilation(faults, {});
  add_batched_dilation(faults, quantized(DType::int8, 1, 83));
  add_transposed_convolution(faults);
  const std::vector<Array> outputs = sanitized(compile(faults.graph, {.target = GetParam()}))->run(faults.inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    SCOPED_TRACE(faults.graph.outputs()[k].name);
    expect_array(outputs[k], faults.expected.at(k));
  }
}

TEST_P(EveryTarget, KeepsLongSumsAccurateAndPassesNansOn) {
  Faults faults;
  add_long_sums(faults);
  add_nans(faults);
  add_transposed_nans(faults);
  const std::vector<Array> meant = graph::evaluate(faults.graph, faults.inputs);
  const std::vector<Array> outputs =
      build(compile(faults.graph, {.target = GetParam(), .for_target = {.precision = Precision::float32}}))
          ->run(faults.inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    SCOPED_TRACE(faults.graph.outputs()[k].name);
    EXPECT_EQ(difference(meant[k], faults.expected.at(k), 0, 1e-6), std::nullopt);
    EXPECT_EQ(difference(outputs[k], faults.expected.at(k), 0, 2e-5), std::nullopt);
  }
}

class Winograd : public EveryTarget {};

/// Each pixel is held to the size of its own channels. Choice 1 is the other size of tile.
TEST_P(Winograd, KeepsOutliersWithinTheirWindows) {
  constexpr int64_t channels = 27;
  const std::vector<Array> inputs{images_with_outliers({11, 12, 21})};
  for (const int choice : {0, 1}) {
    Faults f;
    const ValueId data = f.graph.add_input("x", {{}, inputs[0].shape()});
    const ValueId filter = f.constant(
        {}, {channels, 3, 3, 21}, {0.011, -0.007, 0.003, 0.009, -0.012, 0.005, -0.002, 0.001, -0.008, 0.013, -0.004});
    const Conv2d conv{same, {.dilation = choice + 1, .pad_before = 2}};
    f.graph.add_output("y", f.graph.add("conv", conv, {data, filter, f.constant({}, {channels}, {1e-3, -2e-3})}));
    const Compilation compilation = compile(f.graph, {.target = GetParam(), .for_target = {.tile = choice}});
    ASSERT_THAT(compilation.program.steps.at(0).kernel.name, testing::StartsWith("winograd"));
    const Array got = build(compilation)->run(inputs).at(0), expected = graph::evaluate(f.graph, inputs).at(0);
    const auto pixel = [&](const Array& image, int64_t at) {
      return Array{DType::float32, {channels}, image.bytes().substr(at * sizeof(float), channels * sizeof(float))};
    };
    for (int64_t at = 0; at < got.size(); at += channels)
      ASSERT_EQ(difference(pixel(got, at), pixel(expected, at)), std::nullopt) << "pixel " << at / channels;
  }
}

TEST(TensorCores, SplitLongSumsOrDeclineThem) {
  for (const auto& [depth, is_split] : {std::pair{1 << 21, true}, {32 * 4099, false}}) {
    Graph graph;
    const ValueId data = graph.add_input("x", {{}, {1, 1, 1, depth}}),
                  filter = graph.add_input("w", {{}, {8, 1, 1, depth}});
    graph.add_output("y", graph.add("dense", Conv2d{}, {data, filter}));
    const Step step = compile(graph, {.target = "cuda-sm80"}).program.steps.at(0);
    EXPECT_EQ(step.fallback.has_value(), !is_split);
    if (is_split) {
      EXPECT_GE(ir::Schedule{step.kernel}.buffer("partial")->shape[0], depth >> 15);
    }
  }
}

/// CONVMILL_GRAPHS=N runs N graphs for each target in place of one.
TEST_P(EveryTarget, AgreesWithTheReferenceOnRandomGraphs) {
  const char* count = std::getenv("CONVMILL_GRAPHS");
  const std::string& name = GetParam();
  const unsigned first =
      std::accumulate(name.begin(), name.end(), 0U, [](unsigned sum, char c) { return sum * 31 + c; });
  for (unsigned k = 0; k < (count == nullptr ? 1 : std::stoul(count)); ++k) {
    Graph graph = k == 0 ? rarer_operators() : Graph{};
    for (const Element& element : {Element{}, quantized(DType::int8, 0.05F, -9)})
      append(graph, graph::random_network(first + k, element).graph);
    const Compilation compilation = compile(graph, {.target = name, .ports_in_arena = k % 2 == 1});
    const std::vector<Array> inputs = random_inputs(graph, k);
    EXPECT_EQ(first_difference(compilation, inputs, build(compilation)->trace(inputs)), std::nullopt) << "graph " << k;
  }
}

/// Those with this strategy, or all.
std::vector<std::string> target_names(const std::string& strategy = "") {
  std::vector<std::string> names;
  for (const Target& target : all_targets())
    if (strategy.empty() || std::ranges::count(target.strategies, strategy, &Strategy::name) > 0)
      names.push_back(target.name);
  return names;
}

/// Three of the x86 targets would only repeat the float code of the other two.
std::vector<std::string> winograd_targets() {
  std::vector<std::string> names = target_names("winograd");
  for (const char* name : {"x86-avxvnni", "x86-avx512bw", "x86-amx"}) std::erase(names, name);
  return names;
}

std::string test_name(const testing::TestParamInfo<std::string>& target) {
  std::string name = target.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Targets, EveryTarget, testing::ValuesIn(target_names()), test_name);
INSTANTIATE_TEST_SUITE_P(Targets, Winograd, testing::ValuesIn(winograd_targets()), test_name);

}  // namespace
}  // namespace convmill
