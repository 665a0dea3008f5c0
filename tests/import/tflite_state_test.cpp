#include <flatbuffers/flexbuffers.h>

#include <cmath>

#include "graph/optimize.h"
#include "import/tflite/tflite.h"
#include "import/tflite_model.h"

/// State, loops, detections, volumes and packed weights. The expected values are worked by hand.
namespace convmill::tflite_model {
namespace {

/// The first output of each of some calls, from the graph as imported and as optimised.
void expect_stream(const graph::Graph& imported, const std::vector<Array>& frames,
                   const std::vector<std::vector<double>>& expected) {
  for (const graph::Graph& graph : {imported, graph::optimize(imported)}) {
    std::vector<Array> states = graph.roles.states;
    for (size_t call = 0; call < frames.size(); ++call) {
      states.insert(states.begin(), frames[call]);
      const std::vector<Array> outputs = graph::evaluate(graph, states);
      EXPECT_THAT(values_of(outputs[0]), testing::Pointwise(testing::DoubleNear(1e-4), expected[call]));
      states.assign(outputs.end() - std::ssize(graph.roles.states), outputs.end());
    }
  }
}

int handle_of(Model& model, const char* name) {
  return model.call(Builtin::VAR_HANDLE, {}, schema::CreateVarHandleOptionsDirect(model.file, "", name),
                    {name, {}, TensorType::RESOURCE});
}

TEST(Variables, StartFromCallOnceAndLastBetweenCalls) {
  Model model{{"x", {2}}};
  model.effect(Builtin::CALL_ONCE, {}, schema::CreateCallOnceOptions(model.file, 1));
  const int total = handle_of(model, "total"),
            gain = model.call(Builtin::READ_VARIABLE, {handle_of(model, "gain")}, {}, {"g", {2}});
  const int sum =
      model.call(Builtin::ADD, {model.call(Builtin::READ_VARIABLE, {total}, {}, {"before", {2}}), 0}, {}, {"sum"});
  model.effect(Builtin::ASSIGN_VARIABLE, {total, sum});
  model.call(Builtin::MUL, {sum, gain});
  model.next_subgraph({});
  model.effect(Builtin::ASSIGN_VARIABLE, {handle_of(model, "total"), model.add_floats({2}, {10, 20})});
  model.effect(Builtin::ASSIGN_VARIABLE, {handle_of(model, "gain"), model.add_floats({2}, {2, 3})});
  const std::string bytes = model.bytes();
  const graph::Graph graph = import_bytes("net.tflite", bytes);
  EXPECT_EQ(graph.roles.states.size(), 1) << "a variable that never changes is a constant";
  expect_stream(graph, {floats({2}, {1, 2}), floats({2}, {3, 4})}, {{22, 66}, {28, 78}});
  expect_stream(import_bytes("net.tflite", bytes, {.outputs = {"sum"}}), {floats({2}, {1, 2}), floats({2}, {3, 4})},
                {{11, 22}, {14, 26}});
}

/// Doubles x while a counter is below `steps`.
std::string doubling(double steps) {
  Model model{{"x", {2}}};
  const Tensor counter{"i", {}, TensorType::INT32};
  const int zero = model.add_integers({}, {0});
  model.call(Builtin::WHILE, {0, zero}, schema::CreateWhileOptions(model.file, 1, 2), {"y"}, {counter});
  model.next_subgraph({{"x", {2}}, counter});
  model.call(Builtin::LESS, {1, model.add_integers({}, {steps})}, {}, {"on", {}, TensorType::BOOL});
  model.next_subgraph({{"x", {2}}, counter});
  const int twice = model.call(Builtin::ADD, {0, 0});
  model.set_outputs({twice, model.call(Builtin::ADD, {1, model.add_integers({}, {1})}, {}, counter)});
  return model.bytes();
}

TEST(While, IsALoopOfAKnownLength) {
  const graph::Graph few = import_bytes("net.tflite", doubling(3));
  expect_output(few, {floats({2}, {1, -2})}, floats({2}, {8, -16}));
  expect_output(import_bytes("net.tflite", doubling(0)), {floats({2}, {1, -2})}, floats({2}, {1, -2}));
  EXPECT_EQ(import_bytes("net.tflite", doubling(900)).nodes().size(), few.nodes().size());
}

TEST(While, RefusesAConditionOnTheData) {
  Model model{{"x", {}}};
  model.call(Builtin::WHILE, {0}, schema::CreateWhileOptions(model.file, 1, 1));
  model.next_subgraph({{"x", {}}});
  model.call(Builtin::LESS, {0, model.add_floats({}, {9})}, {}, {"on", {}, TensorType::BOOL});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("WHILE 'y'"), HasSubstr("known only at run time"), HasSubstr("--output")));
}

TEST(Svdf, FiltersItsLastFeatures) {
  Model model{{"x", {1, 2}}};
  const std::vector<int> inputs{0, model.add_floats({2, 2}, {1, 0, 0, 1}), model.add_floats({2, 2}, {1, 10, 100, 1000}),
                                model.add_floats({1}, {0.5}),
                                model.add({.name = "state", .shape = {1, 4}, .is_variable = true})};
  model.call(Builtin::SVDF, inputs, schema::CreateSvdfOptions(model.file, 2));
  expect_stream(model.load(), {floats({1, 2}, {1, 2}), floats({1, 2}, {3, 4})}, {{2010.5}, {4231.5}});
}

/// With weights of zero every gate is a half. The update's bias of 1 then gives cells of tanh(1) times 1/2, 3/4, ...
TEST(Lstm, KeepsItsCellInFloatsAndIntegers) {
  for (const TensorType type : {TensorType::FLOAT32, TensorType::INT8, TensorType::INT16}) {
    const bool is_real = type == TensorType::FLOAT32;
    const auto tensor = [&](TensorType own, const std::vector<int>& shape, float scale, bool is_variable = false) {
      return Tensor{.name = "t",
                    .shape = shape,
                    .type = is_real ? type : own,
                    .scales = {scale},
                    .zero_points = {0},
                    .is_variable = is_variable};
    };
    const float step = type == TensorType::INT16 ? 0x1p-15F : 0x1p-7F;
    Model model{tensor(type, {1, 2, 1}, 0x1p-7F)};
    const int zero = model.add(tensor(TensorType::INT8, {1, 1}, 0x1p-7F), std::string(is_real ? 4 : 1, '\0'));
    const auto bias = [&](double value) {
      return is_real ? model.add_floats({1}, {value}) : model.add_integers({1}, {value * 0x1p14});
    };
    std::vector<int> inputs{0,
                            zero,
                            zero,
                            zero,
                            zero,
                            zero,
                            zero,
                            zero,
                            zero,
                            -1,
                            -1,
                            -1,
                            bias(0),
                            bias(0),
                            bias(1),
                            bias(0),
                            -1,
                            -1,
                            model.add(tensor(type, {1, 1}, step, true)),
                            model.add(tensor(TensorType::INT16, {1, 1}, 0x1p-12F, true))};
    model.intermediates.assign(5, model.add(tensor(type, {}, step)));
    model.call(Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM, inputs,
               schema::CreateSequenceLstmOptions(model.file, Activation::TANH), tensor(type, {}, step));
    const graph::Graph graph = model.load();
    const Array output = graph::evaluate(graph, {graph::zeros_of(graph.type(0))})[0];
    for (const int k : {0, 1})
      EXPECT_NEAR(output.real(k) * (is_real ? 1 : step), std::tanh(std::tanh(1) * (k == 0 ? 0.5 : 0.75)) / 2,
                  type == TensorType::INT8 ? step : 3e-4);
    EXPECT_EQ(graph.roles.states.size(), 2);
  }
}

TEST(DetectionPostProcess, DropsOverlapsAndCounts) {
  for (const bool is_regular : {false, true}) {
    flexbuffers::Builder options;
    options.Map([&] {
      for (const char* scale : {"x_scale", "y_scale", "w_scale", "h_scale"}) options.Float(scale, 1);
      for (const char* threshold : {"nms_iou_threshold", "nms_score_threshold"}) options.Float(threshold, 0.5);
      options.Int("max_detections", 3);
      options.Int("max_classes_per_detection", 1);
      options.Int("num_classes", 2);
      options.Bool("use_regular_nms", is_regular);
    });
    options.Finish();
    Model model{{"scores", {1, 3, 2}}};
    const std::vector<int> inputs{model.add_floats({1, 3, 4}, std::vector<double>(12)), 0,
                                  model.add_floats({3, 4}, {1, 1, 2, 2, 1, 1.1, 2, 2, 9, 9, 2, 4})};
    model.custom = {"TFLite_Detection_PostProcess", options.GetBuffer()};
    const int first = model.call(Builtin::CUSTOM, inputs, {}, {"boxes"}, {{"classes"}, {"best"}, {"count"}});
    model.set_outputs({first, first + 1, first + 2, first + 3});
    const std::vector<Array> outputs = graph::evaluate(model.load(), {floats({1, 3, 2}, {0.7, 0, 0.6, 0, 0, 0.9})});
    expect_array(outputs[0], floats({1, 3, 4}, {8, 7, 10, 11, 0, 0, 2, 2, 0, 0, 0, 0}));
    expect_array(outputs[1], floats({1, 3}, {1, 0, 0}));
    expect_array(outputs[2], floats({1, 3}, {0.9, 0.7, 0}));
    expect_array(outputs[3], floats({1}, {2}));
  }
}

TEST(MediaPipe, UnpoolsToWhereEachMaximumWas) {
  const Array window = Array::of(DType::int32, {6}, {1, 2, 2, 2, 2, 0});
  const std::vector<uint8_t> options(window.bytes().begin(), window.bytes().end());
  Model model{{"x", {1, 2, 4, 1}}};
  model.custom = {"MaxPoolingWithArgmax2D", options};
  const int pooled = model.call(Builtin::CUSTOM, {0}, {}, {"pooled"}, {{"places"}});
  model.custom = {"MaxUnpooling2D", options};
  model.call(Builtin::CUSTOM, {pooled, pooled + 1}, {}, {"y", {1, 2, 4, 1}});
  expect_output(model.load(), {floats({1, 2, 4, 1}, {1, 7, 2, 3, 4, 5, 9, 6})},
                floats({1, 2, 4, 1}, {0, 7, 0, 0, 0, 0, 9, 0}));
}

/// MediaPipe's result has a whole window for each value, whatever the model declares.
TEST(MediaPipe, DropsWhatUnpoolsToOutsideTheImage) {
  const Array window = Array::of(DType::int32, {6}, {1, 2, 2, 2, 2, 0});
  Model model{{"x", {1, 1, 3, 1}}};
  model.custom = {"MaxUnpooling2D", {window.bytes().begin(), window.bytes().end()}};
  model.call(Builtin::CUSTOM, {0, model.add_floats({1, 1, 3, 1}, {-1, 3.1, 4.1})}, {}, {"y", {1, 2, 5, 1}});
  expect_output(model.load(), {floats({1, 1, 3, 1}, {5, 6, 7})},
                floats({1, 2, 6, 1}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0}));
}

TEST(Weights, MayBeSparseBlocksOrNibbles) {
  Model model{{"x", {1, 4}}};
  auto& file = model.file;
  const auto list = [&](const std::vector<uint8_t>& values) {
    return schema::CreateUint8ListDirect(file, &values).Union();
  };
  constexpr auto bytes = schema::IndexList::Uint8List;
  const Offsets<schema::Level> levels{schema::CreateLevel(file, false, 2),
                                      schema::CreateLevel(file, true, 0, bytes, list({0, 1, 2}), bytes, list({1, 0})),
                                      schema::CreateLevel(file, false, 2)};
  const std::vector<int> order{0, 1, 2}, blocks{1};
  const int sparse = model.add(
      {.name = "w", .shape = {2, 4}, .sparsity = schema::CreateSparsityDirect(file, &order, &blocks, &levels)},
      counting({4}).bytes());
  const int hidden = model.call(Builtin::FULLY_CONNECTED, {0, model.call(Builtin::DENSIFY, {sparse})});  // 11 and 11
  model.call(Builtin::FULLY_CONNECTED,
             {hidden, model.add({"v", {2, 2}, TensorType::INT4, {1}, {0}}, std::string{0x78, 0x2f})});
  expect_output(model.load(), {counting({1, 4})}, floats({1, 2}, {-11, 11}));
}

TEST(Rfft, GivesMagnitudes) {
  Model model{{"x", {1, 4}}};
  const Tensor complex{"z", {}, TensorType::COMPLEX64};
  const int spectrum = model.call(Builtin::RFFT2D, {0, model.add_integers({2}, {1, 4})}, {}, complex);
  model.call(Builtin::COMPLEX_ABS,
             {model.call(Builtin::RESHAPE, {spectrum, model.add_integers({1}, {3})}, {}, complex)});
  expect_output(model.load(), {counting({1, 4})}, floats({3}, {10, std::sqrt(8), 2}));
}

TEST(Conv3d, SumsOverTheDepth) {
  Model model{{"x", {1, 3, 1, 2, 1}}};
  model.call(Builtin::CONV_3D, {0, model.add_floats({2, 1, 1, 1, 1}, {1, 10})},
             schema::CreateConv3dOptions(model.file, Padding::SAME, 1, 1, 1));
  expect_output(model.load(), {counting({1, 3, 1, 2, 1})}, floats({1, 3, 1, 2, 1}, {31, 42, 53, 64, 5, 6}));
}

TEST(Subgraphs, SurviveDamage) {
  expect_survives_damage(doubling(2), [](const std::string& bytes) {
    importer::Budget budget{1 << 18};
    importer::tflite::translate(bytes, {}, budget);
  });
}

}  // namespace
}  // namespace convmill::tflite_model
