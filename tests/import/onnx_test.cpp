#include "import/onnx/onnx.h"

#include <protozero/pbf_writer.hpp>

#include <cmath>

#include "graph/optimize.h"
#include "graph/passes/passes.h"
#include "import/checks.h"
#include "import/common/attributes.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

using importer::AttributeMap;
using Ints = std::vector<int64_t>;
using protozero::pbf_writer;

std::string text_field(uint32_t field, std::string_view text) {
  std::string bytes;
  pbf_writer{bytes}.add_bytes(field, text.data(), text.size());
  return bytes;
}

std::string integer_fields(uint32_t field, const Ints& values) {
  std::string bytes;
  for (const int64_t value : values) pbf_writer{bytes}.add_int64(field, value);
  return bytes;
}

std::string float_field(uint32_t field, double value) {
  std::string bytes;
  pbf_writer{bytes}.add_float(field, static_cast<float>(value));
  return bytes;
}

std::string tensor(const Array& array) {
  return integer_fields(1, array.shape()) + integer_fields(2, {array.dtype() == DType::int64 ? 7 : 1}) +
         text_field(9, array.bytes());
}

std::string attribute(const importer::Attribute& value) {
  const auto type = [](int64_t code) { return integer_fields(20, {code}); };
  return std::visit(Overloaded{[&](double real) { return type(1) + float_field(2, real); },
                               [&](int64_t integer) { return type(2) + integer_fields(3, {integer}); },
                               [&](const std::string& text) { return type(3) + text_field(4, text); },
                               [&](const Array& array) { return type(4) + text_field(5, tensor(array)); },
                               [&](const Ints& list) { return type(7) + integer_fields(8, list); },
                               [](const auto&) { return std::string{}; }},
                    value);
}

Array int64s(const Shape& shape, const std::vector<double>& values) { return Array::of(DType::int64, shape, values); }

/// Writes a model whose first input is "x", and whose output is that of its last node.
class Model {
 public:
  explicit Model(const Shape& shape, int64_t opset = 17) : shape_{shape}, opset_{opset} { input("x", shape); }

  std::string input(const std::string& name, const Shape& shape) {
    std::string dimensions;
    for (const int64_t extent : shape)
      dimensions += text_field(1, extent < 0 ? text_field(2, "N") : integer_fields(1, {extent}));
    const std::string type = text_field(1, integer_fields(1, {1}) + text_field(2, dimensions));
    graph_ += text_field(11, text_field(1, name) + text_field(2, type));
    return name;
  }

  std::string stored(const std::string& fields) {
    std::string name = fmt::format("c{}", ++count_);
    graph_ += text_field(5, text_field(8, name) + fields);
    return name;
  }
  std::string constant(const Array& array) { return stored(tensor(array)); }
  std::string list(const std::vector<double>& values) { return constant(int64s({std::ssize(values)}, values)); }

  std::string node(const std::string& op_type, const std::vector<std::string>& inputs,
                   const AttributeMap& attributes = {}, const std::vector<std::string>& further_outputs = {}) {
    output_ = fmt::format("y{}", ++count_);
    std::string node = text_field(2, output_) + text_field(3, "my" + op_type) + text_field(4, op_type);
    for (const std::string& output : further_outputs) node += text_field(2, output);
    for (const std::string& input : inputs) node += text_field(1, input);
    for (const auto& [name, value] : attributes) node += text_field(5, text_field(1, name) + attribute(value));
    graph_ += text_field(1, node);
    return output_;
  }

  std::string bytes() const {
    return text_field(7, graph_ + text_field(12, text_field(1, output_))) + text_field(8, integer_fields(2, {opset_}));
  }
  graph::Graph load(const ImportOptions& options = {}) const { return import_bytes("net.onnx", bytes(), options); }
  std::string error(const ImportOptions& options = {}) const {
    return error_of([&] { load(options); });
  }
  /// Expects this output for an input of 1, 2, 3 and so on.
  void expect(const Shape& shape, const std::vector<double>& values) const {
    expect_output(load(), {counting(shape_)}, floats(shape, values));
  }

 private:
  Shape shape_;
  int64_t opset_;
  std::string graph_, output_;
  int count_ = 0;
};

/// A model of one node, whose further inputs are constants.
Model one(const std::string& op_type, const Shape& shape, const std::vector<Array>& constants = {},
          const AttributeMap& attributes = {}, int64_t opset = 17) {
  Model model{shape, opset};
  std::vector<std::string> inputs{"x"};
  for (const Array& constant : constants) inputs.push_back(model.constant(constant));
  model.node(op_type, inputs, attributes);
  return model;
}

TEST(Onnx, ConvolvesChannelsFirst) {
  const Model model = one("Conv", {1, 2, 2, 2}, {floats({2, 1, 1, 2}, {1, 10, 100, 1000}), floats({2}, {0.5, 0})},
                          {{"group", 2}, {"pads", Ints{0, 1, 0, 0}}, {"strides", Ints{2, 1}}});
  model.expect({1, 2, 1, 2}, {10.5, 21.5, 5000, 6500});
  const graph::Node conv = model.load().nodes().at(1);
  EXPECT_EQ(conv.name, "myConv");
  EXPECT_EQ(std::get<graph::Conv2d>(conv.op).filter_layout, graph::oihw);
}

TEST(Onnx, PadsOneDimensionAutomatically) {
  const Array filter = floats({1, 1, 2}, {1, 10});
  one("Conv", {1, 1, 3}, {filter}, {{"auto_pad", "SAME_UPPER"}}).expect({1, 1, 3}, {21, 32, 3});
  one("Conv", {1, 1, 3}, {filter}, {{"auto_pad", "SAME_LOWER"}}).expect({1, 1, 3}, {10, 21, 32});
  one("Conv", {1, 1, 3}, {filter}, {{"auto_pad", "VALID"}, {"dilations", Ints{2}}}).expect({1, 1, 1}, {31});
}

TEST(Onnx, PoolsInCeilMode) {
  const Model counted = one("AveragePool", {1, 1, 9}, {},
                            {{"kernel_shape", Ints{7}},
                             {"strides", Ints{3}},
                             {"pads", Ints{3, 3}},
                             {"ceil_mode", 1},
                             {"count_include_pad", 1}});
  expect_output(counted.load(), {floats({1, 1, 9}, std::vector(9, 1.0))},
                floats({1, 1, 4}, {4.0 / 7, 1, 6.0 / 7, 0.5}));
  one("MaxPool", {1, 1, 2, 2}, {}, {{"kernel_shape", Ints{1, 1}}, {"strides", Ints{2, 2}}, {"ceil_mode", 1}})
      .expect({1, 1, 1, 1}, {1});
}

TEST(Onnx, Mish) { one("Mish", {3}, {}, {}, 18).expect({3}, {0.865098, 1.943959, 2.986535}); }

TEST(Onnx, ComputesFunctions) {
  const auto of = [](const std::string& op_type, const std::vector<double>& values,
                     const AttributeMap& attributes = {}) {
    SCOPED_TRACE(op_type);
    expect_output(one(op_type, {4}, {}, attributes).load(), {floats({4}, {-2.5, -1, 0.5, 100})}, floats({4}, values));
  };
  of("Abs", {2.5, 1, 0.5, 100});
  of("Neg", {2.5, 1, -0.5, -100});
  of("Sin", {-0.598472, -0.841471, 0.479426, -0.506366});
  of("Cos", {-0.801144, 0.540302, 0.877583, 0.862319});
  of("Atan", {-1.19029, -0.785398, 0.463648, 1.560797});
  of("Floor", {-3, -1, 0, 100});
  of("Ceil", {-2, -1, 1, 100});
  of("Round", {-2, -1, 0, 100});
  of("Reciprocal", {-0.4, -1, 2, 0.01});
  of("Elu", {-1.83583, -1.264241, 0.5, 100}, {{"alpha", 2.0}});
  of("Selu", {-1.83583, -1.264241, 1, 200}, {{"alpha", 1.0}, {"gamma", 2.0}});
  of("Softplus", {0.07889, 0.313262, 0.974077, 100});
  of("Softsign", {-0.714286, -0.5, 0.333333, 0.990099});
  of("Swish", {-0.189645, -0.268941, 0.31123, 100});
  of("LogSoftmax", {-102.5, -101, -99.5, 0});
}

TEST(Onnx, Normalises) {
  one("LpNormalization", {2, 2}, {}, {{"p", 1}}).expect({2, 2}, {1.0 / 3, 2.0 / 3, 3.0 / 7, 4.0 / 7});
  expect_output(one("LpNormalization", {2, 2}).load(), {floats({2, 2}, {0, 0, 3, 4})},
                floats({2, 2}, {0, 0, 0.6, 0.8}));
  one("LRN", {1, 3, 1}, {}, {{"size", 2}, {"alpha", 2.0}, {"beta", 1.0}}).expect({1, 3, 1}, {1.0 / 6, 1.0 / 7, 0.3});
  const AttributeMap groups{{"num_groups", 2}, {"epsilon", 0.0}};
  one("GroupNormalization", {1, 4, 1}, {counting({4}), counting({4})}, groups, 21).expect({1, 4, 1}, {0, 4, 0, 8});
  one("GroupNormalization", {1, 4, 1}, {counting({2}), counting({2})}, groups, 18).expect({1, 4, 1}, {0, 2, 0, 4});
  one("BatchNormalization", {2, 2}, std::vector(4, counting({2})), {{"training_mode", 1}, {"epsilon", 0.0}})
      .expect({2, 2}, {0, 0, 2, 4});
}

TEST(Onnx, ComparesAndSelects) {
  Model model{{5}};
  const auto is = [&](const std::string& relation, double value) {
    return model.node(relation, {"x", model.constant(floats({}, {value}))});
  };
  const std::string inside = model.node("And", {is("Greater", 1), model.node("Not", {is("GreaterOrEqual", 4)})});
  model.node("Where", {model.node("Or", {inside, is("Equal", 5)}), "x", model.constant(floats({}, {-1}))});
  model.expect({5}, {-1, 2, 3, -1, 5});
}

TEST(Onnx, ExpandsAsPyTorchDoes) {
  Model model{{2, 1}};
  const std::string shape = model.list({-1, 2});
  model.node("Expand",
             {"x", model.node("Where", {model.node("Equal", {shape, model.list({-1})}), model.list({1}), shape})});
  model.expect({2, 2}, {1, 1, 2, 2});
}

TEST(Onnx, CountsAtCompileTime) {
  Model model{{2, 3}};
  const std::string count = model.node("ReduceProd", {model.node("Shape", {"x"})});
  const std::string range =
      model.node("Range", {model.node("Neg", {model.node("Size", {"x"})}), count, model.list({5})});
  model.node("Gather", {model.node("Reshape", {"x", count}), model.node("Mod", {range, model.list({4})})});
  model.expect({3}, {3, 4, 1});
}

TEST(Onnx, LooksUpIndicesThatComeAtRunTime) {
  Model model{{5}};
  model.node("Gather", {model.constant(counting({3, 2})), model.node("Cast", {"x"}, {{"to", 7}})});
  expect_output(model.load(), {floats({5}, {1, -1, 3, -4, 1e12})}, floats({5, 2}, {3, 4, 5, 6, 5, 6, 1, 2, 5, 6}));
}

TEST(Onnx, MultipliesStacksOfMatrices) {
  one("MatMul", {2, 1, 2}, {counting({2, 2, 2})}).expect({2, 1, 2}, {7, 10, 43, 50});
  one("MatMul", {2}, {counting({2, 2, 1})}).expect({2, 1}, {5, 11});
  one("MatMul", {2, 2}, {counting({2})}).expect({2}, {5, 11});
  EXPECT_THAT(one("MatMul", {2, 1, 2}, {counting({3, 2, 2})}).error(), HasSubstr("do not broadcast"));
}

TEST(Onnx, QuantisesByTheDatasOwnRange) {
  Model model{{1, 1, 3}};
  const std::string data = model.node("DynamicQuantizeLinear", {"x"}, {}, {"scale", "zero"});
  const std::string weights = model.node("Cast", {model.constant(floats({1, 1, 2}, {1, 10}))}, {{"to", 2}});
  const std::string sums = model.node("ConvInteger", {data, weights, "zero"}, {{"pads", Ints{1, 1}}});
  model.node("Mul", {model.node("Cast", {sums}, {{"to", 1}}), "scale"});
  // The scale is 2, so 7 becomes 8.
  expect_output(model.load(), {floats({1, 1, 3}, {-10, 7, 500})}, floats({1, 1, 4}, {-100, 70, 5008, 500}));
  expect_output(model.load(), {floats({1, 1, 3}, {0, 0, 0})}, floats({1, 1, 4}, {0, 0, 0, 0}));
}

TEST(Onnx, Reduces) {
  one("ReduceMin", {2, 2}, {}, {{"axes", Ints{1}}}).expect({2, 1}, {1, 3});
  one("ReduceL2", {2, 2}, {}, {{"axes", Ints{1}}}).expect({2, 1}, {2.236068, 5});
  one("GlobalAveragePool", {1, 2, 1, 2}).expect({1, 2, 1, 1}, {1.5, 3.5});
  one("GlobalMaxPool", {1, 2, 2}).expect({1, 2, 1}, {2, 4});
  one("ReduceMean", {2, 2}).expect({1, 1}, {2.5});
  one("ReduceMean", {2, 2}, {int64s({1}, {-2})}, {{"keepdims", 0}}, 18).expect({2}, {2, 3});
}

TEST(Onnx, MultipliesMatrices) {
  const Array b = floats({2, 2}, {1, 10, 100, 1000}), c = floats({2}, {1, 2});
  one("MatMul", {2, 1, 2}, {b}).expect({2, 1, 2}, {201, 2010, 403, 4030});
  one("Gemm", {1, 2}, {b, c}, {{"transB", 1}}).expect({1, 2}, {22, 2102});
  one("Gemm", {2, 1}, {b, c}, {{"transA", 1}, {"alpha", 2.0}, {"beta", 0.5}}).expect({1, 2}, {402.5, 4021});
}

TEST(Onnx, NormalisesBatches) {
  one("BatchNormalization", {1, 2, 2},
      {floats({2}, {4, 3}), floats({2}, {0, 10}), floats({2}, {1, 2}), floats({2}, {3, 8})}, {{"epsilon", 1.0}})
      .expect({1, 2, 2}, {0, 2, 11, 12});
}

TEST(Onnx, ReadsBothOldAndNewSpellings) {
  one("Sub", {2, 2}, {floats({2}, {1, 2})}).expect({2, 2}, {0, 0, 2, 2});
  one("Sub", {2, 2}, {floats({2}, {1, 2})}, {{"broadcast", 1}, {"axis", 0}}, 6).expect({2, 2}, {0, 1, 1, 2});
  one("Clip", {3}, {}, {{"max", 2.0}}, 6).expect({3}, {1, 2, 2});
  one("Clip", {3}, {floats({}, {2})}).expect({3}, {2, 2, 3});
  one("Pad", {1, 2}, {}, {{"pads", Ints{0, 1, 0, 0}}, {"value", 7.0}}, 6).expect({1, 3}, {7, 1, 2});
  one("Pad", {1, 2}, {int64s({2}, {0, 1}), floats({}, {7}), int64s({1}, {-1})}, {}, 18).expect({1, 3}, {1, 2, 7});
  one("Unsqueeze", {2}, {}, {{"axes", Ints{2, 0}}}, 11).expect({1, 2, 1}, {1, 2});
  one("Squeeze", {1, 2, 1}, {int64s({1}, {-1})}).expect({1, 2}, {1, 2});
  one("Softmax", {1, 1, 2}, {}, {{"axis", 1}}, 12).expect({1, 1, 2}, {0.268941, 0.731059});
  one("Softmax", {1, 1, 2}, {}, {{"axis", 1}}, 13).expect({1, 1, 2}, {1, 1});
}

/// What PyTorch writes for `x.view(x.size(0), x.size(2) / 2, -1)`.
Model computed_reshape() {
  Model model{{2, 1, 4}};
  const std::string shape = model.node("Shape", {"x"});
  const std::string batch = model.node("Gather", {shape, model.node("Constant", {}, {{"value", int64s({}, {0})}})});
  const std::string last = model.node("Slice", {shape, model.list({-1}), model.list({1e18})});
  const std::string half =
      model.node("Div", {last, model.node("Cast", {model.constant(floats({}, {2}))}, {{"to", 7}})});
  const std::string target =
      model.node("Concat", {model.node("Unsqueeze", {batch, model.list({0})}), half, model.list({-1})}, {{"axis", 0}});
  model.node("Reshape", {"x", target});
  return model;
}

TEST(Onnx, ComputesShapesAtCompileTime) {
  computed_reshape().expect({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_EQ(computed_reshape().load().nodes().size(), 1);
}

TEST(Onnx, ComputesPaddingsAsPyTorchDoes) {
  Model model{{1, 2}};
  std::string y = model.node("ConstantOfShape", {model.list({2})}, {{"value", int64s({1}, {0})}});
  y = model.node("Reshape", {model.node("Concat", {model.list({1, 2}), y}, {{"axis", 0}}), model.list({-1, 2})});
  y = model.node("Slice", {y, model.list({-1}), model.list({-1e18}), model.list({0}), model.list({-1})});
  model.node("Pad", {"x", model.node("Reshape", {model.node("Transpose", {y}), model.list({-1})}), ""});
  model.expect({1, 5}, {0, 1, 2, 0, 0});
}

TEST(Onnx, TakesListedInitializersThatAreAlsoInputs) {
  Model model{{2}};
  const std::string addend =
      model.stored(integer_fields(1, {2}) + integer_fields(2, {1}) + float_field(4, 5) + float_field(4, 7));
  model.node("Add", {"x", model.input(addend, {2})});
  model.expect({2}, {6, 9});
}

TEST(Onnx, BindsInputs) {
  Model model{{-1, 2}};
  model.node("Mul", {"x", model.input("w", {-1})});
  const std::map<std::string, Array> params{{"w", floats({2}, {3, 4})}};
  expect_output(model.load({.params = params}), {counting({1, 2})}, floats({1, 2}, {3, 8}));
  EXPECT_EQ(model.load({.positional_types = {{{3, 2}}}, .params = params}).type(0).shape, (Shape{3, 2}));
  EXPECT_THAT(model.error(), AllOf(HasSubstr("input 'w'"), HasSubstr("--input-shape")));
  EXPECT_THAT(model.error({.input_types = {{"z", {{1}}}}}), HasSubstr("its inputs are: 'x', 'w'"));
  EXPECT_THAT(model.error({.params = {{"z", counting({1})}}}), HasSubstr("--params names 'z'"));
  EXPECT_THAT(model.error({.input_types = {{"w", {{2}, DType::int8}}}}), HasSubstr("int8, but must be float32"));
  EXPECT_THAT(model.error({.positional_types = {{{1, 2}}}}), HasSubstr("1 inputs were given, but the model takes 2"));
}

TEST(Onnx, KeepsExternalDataInsideTheFolder) {
  const TemporaryFolder outer;
  const std::filesystem::path inner = outer.path() / "model";
  const std::string data{counting({3}).bytes()};
  write_files(outer.path(), {{"outside", data}});
  write_files(inner, {{"inside", data}});
  std::filesystem::create_symlink(outer.path() / "outside", inner / "link");
  const auto load = [&](const std::string& location, const std::string& offset = "4") {
    const auto entry = [](const char* key, const std::string& value) {
      return text_field(13, text_field(1, key) + text_field(2, value));
    };
    Model model{{2}};
    model.node("Add", {"x", model.stored(integer_fields(1, {2}) + integer_fields(2, {1}) + integer_fields(14, {1}) +
                                         entry("location", location) + entry("offset", offset))});
    write_files(inner, {{"net.onnx", model.bytes()}});
    return import_model(inner / "net.onnx");
  };
  expect_output(load("inside"), {counting({2})}, floats({2}, {3, 5}));
  EXPECT_THAT(error_of([&] { load("inside", "8"); }), HasSubstr("past the end"));
  EXPECT_THAT(error_of([&] { load("absent"); }), HasSubstr("cannot read the external data 'absent'"));
  for (const std::string& location : std::vector<std::string>{"../outside", "link", outer.path() / "outside"})
    EXPECT_THAT(error_of([&] { load(location); }), HasSubstr("outside the model's folder"));
}

TEST(Onnx, PicksElementsAtRunTime) {
  one("Pad", {3}, {int64s({2}, {2, 1})}, {{"mode", "reflect"}}).expect({6}, {3, 2, 1, 2, 3, 2});
  one("Pad", {3}, {int64s({2}, {-1, 1})}).expect({3}, {2, 3, 0});
  one("Gather", {2, 2}, {int64s({}, {-1})}, {{"axis", 1}}).expect({2}, {2, 4});
  one("GatherND", {2, 2, 2}, {int64s({2, 2}, {1, 0, 0, -1})}).expect({2, 2}, {5, 6, 3, 4});
  one("Tile", {1, 2}, {int64s({2}, {2, 2})}).expect({2, 4}, {1, 2, 1, 2, 1, 2, 1, 2});
  one("Expand", {2, 1}, {int64s({3}, {1, 1, 2})}).expect({1, 2, 2}, {1, 1, 2, 2});
  one("Concat", {2, 1}, {floats({2, 1}, {8, 9})}, {{"axis", -1}}).expect({2, 2}, {1, 8, 2, 9});
  one("DepthToSpace", {1, 8, 1, 1}, {}, {{"blocksize", 2}}).expect({1, 2, 2, 2}, {1, 3, 5, 7, 2, 4, 6, 8});
}

TEST(Onnx, Resizes) {
  const std::vector<Array> doubling{floats({0}, {}), floats({3}, {1, 1, 2})};
  one("Resize", {1, 1, 2}, doubling).expect({1, 1, 4}, {1, 1, 2, 2});
  one("Resize", {1, 1, 2}, doubling, {{"mode", "linear"}}).expect({1, 1, 4}, {1, 1.25, 1.75, 2});
  one("Resize", {1, 1, 2}, doubling, {{"mode", "cubic"}}).expect({1, 1, 4}, {0.894531, 1.226562, 1.773438, 2.105469});
}

TEST(Onnx, TransposesAGroupedAndDilatedConvolution) {
  one("ConvTranspose", {1, 2, 2}, {floats({2, 1, 2}, {1, 10, 100, 1000}), floats({2}, {0, 5})},
      {{"group", 2}, {"strides", Ints{2}}, {"dilations", Ints{3}}})
      .expect({1, 2, 6}, {1, 0, 2, 10, 0, 20, 305, 5, 405, 3005, 5, 4005});
}

TEST(Onnx, ConvolvesQuantisedValuesInIntegers) {
  Model model{{1, 1, 4}};
  const auto rounded = [&](const std::string& value, double step) {
    const std::string scale = model.constant(floats({}, {step}));
    return model.node("DequantizeLinear", {model.node("QuantizeLinear", {value, scale}), scale});
  };
  rounded(model.node("Conv", {rounded("x", 0.5), rounded(model.constant(floats({1, 1, 1}, {2.1})), 0.25),
                              model.constant(floats({1}, {1}))}),
          1);
  model.expect({1, 1, 4}, {3, 5, 7, 9});
  const graph::Graph graph = model.load();
  EXPECT_EQ(std::ranges::count_if(graph.nodes(),
                                  [&](const graph::Node& node) {
                                    return graph::is_any<graph::Conv2d>(node.op) &&
                                           graph.type(node.output).dtype == DType::uint8;
                                  }),
            1);
}

TEST(Onnx, RefusesWhatItDoesNotKnow) {
  EXPECT_THAT(one("Relu", {2}, {}, {{"threshold", 1.0}}).error(), HasSubstr("'myRelu': the attribute 'threshold'"));
  EXPECT_THAT(one("Gelu", {2}, {}, {{"approximate", "sigmoid"}}).error(), HasSubstr("approximate is 'sigmoid'"));
  EXPECT_THAT(one("Dropout", {2}, {}, {{"is_test", 0}}, 6).error(), HasSubstr("is_test is 0"));
  EXPECT_THAT(one("Relu", {2}, {}, {}, 29).error(), HasSubstr("opset 29"));
  one("Dropout", {2}, {}, {{"ratio", 0.5}, {"consumed_inputs", Ints{0}}}, 1).expect({2}, {1, 2});
}

TEST(Onnx, HonoursItsRarerAttributes) {
  const AttributeMap along_rows{{"broadcast", 1}, {"axis", 0}};
  one("Pow", {2, 2}, {floats({2}, {1, 2})}, along_rows, 6).expect({2, 2}, {1, 2, 9, 16});
  expect_output(one("Less", {2, 2}, {floats({2}, {9, 0})}, along_rows, 6).load(), {counting({2, 2})},
                Array::of(DType::boolean, {2, 2}, {1, 1, 0, 0}));
  one("SpaceToDepth", {1, 2, 2, 2}, {}, {{"blocksize", 2}, {"mode", "CRD"}}, 28)
      .expect({1, 8, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8});
  Model model{{2}, 23};
  const std::string scale = model.constant(floats({}, {0.5}));
  model.node("DequantizeLinear", {model.node("QuantizeLinear", {"x", scale}), scale}, {{"output_dtype", 10}});
  expect_output(model.load(), {counting({2})}, Array::of(DType::float16, {2}, {1, 2}));
}

TEST(Onnx, SlicesAndPadsAtTheEdges) {
  one("Slice", {4}, {int64s({1}, {-9}), int64s({1}, {-99}), int64s({1}, {0}), int64s({1}, {-1})}).expect({1}, {1});
  one("Pad", {6}, {int64s({2}, {-2, 2})}, {{"mode", "wrap"}}, 19).expect({6}, {3, 4, 5, 6, 3, 4});
  one("Pad", {6}, {int64s({2}, {3, -3})}, {{"mode", "reflect"}}).expect({6}, {2, 3, 2, 1, 2, 3});
}

TEST(Onnx, ResizesAtExactTies) {
  // Output k lies at (2k + 1) * 10 / 6 - 1 / 2, which is 4.5 for k = 1 and 14.5 for k = 4.
  const std::vector<Array> to_six{floats({0}, {}), floats({0}, {}), int64s({1}, {6})};
  one("Resize", {20}, to_six).expect({6}, {2, 5, 9, 12, 15, 19});
  one("Resize", {20}, to_six, {{"nearest_mode", "round_prefer_ceil"}}).expect({6}, {2, 6, 9, 12, 16, 19});
}

TEST(Onnx, CropsAndResizes) {
  const AttributeMap crop{
      {"mode", "linear"}, {"coordinate_transformation_mode", "tf_crop_and_resize"}, {"extrapolation_value", -7.0}};
  const auto between = [&](double start, double end) {
    return one("Resize", {1, 1, 4}, {floats({6}, {0, 0, start, 1, 1, end}), floats({0}, {}), int64s({3}, {1, 1, 4})},
               crop);
  };
  between(0, 0.5).expect({1, 1, 4}, {1, 1.5, 2, 2.5});
  between(0.5, 1.5).expect({1, 1, 4}, {2.5, 3.5, -7, -7});
}

TEST(Onnx, KeepsTinyResults) {
  const auto expect_close = [](const Model& model, const Array& data, double expected) {
    EXPECT_NEAR(graph::evaluate(model.load(), {data}).at(0).real(0) / expected, 1, 1e-6) << data.real(0);
  };
  for (const double x : {-60.0, -17.0, -9.0, -0x1p-30, 3.0}) {
    const double softplus = std::log1p(std::exp(x));
    expect_close(one("Softplus", {1}), floats({1}, {x}), softplus);
    expect_close(one("Mish", {1}), floats({1}, {x}), x * std::tanh(softplus));
    expect_close(one("Elu", {1}), floats({1}, {x}), x < 0 ? std::expm1(x) : x);
    expect_close(one("LogSoftmax", {2}), floats({2}, {0, x}), -softplus);
  }
}

/// The squares of the first row overflow float16, and the epsilon that keeps the second from 0 / 0 would round to 0.
TEST(Onnx, KeepsTheStatisticsOfFloat16InFloat32) {
  const Array data = floats({2, 2}, {-1000, 1000, 5, 5}), expected = Array::of(DType::float16, {2, 2}, {-1, 1, 0, 0});
  const AttributeMap to_half{{"to", 10}}, last_axis{{"axes", Ints{-1}}};
  Model whole{{2, 2}};
  whole.node("LayerNormalization",
             {whole.node("Cast", {"x"}, to_half), whole.node("Cast", {whole.constant(floats({2}, {1, 1}))}, to_half)},
             {{"epsilon", 1e-12}});
  expect_output(whole.load(), {data}, expected);

  Model pieces{{2, 2}};
  const std::string centred = pieces.node("Sub", {"x", pieces.node("ReduceMean", {"x"}, last_axis)});
  const std::string squares = pieces.node("Pow", {centred, pieces.constant(floats({}, {2}))});
  const std::string variance =
      pieces.node("Add", {pieces.node("ReduceMean", {squares}, last_axis), pieces.constant(floats({}, {1e-12}))});
  pieces.node("Cast", {pieces.node("Div", {centred, pieces.node("Sqrt", {variance})})}, to_half);
  for (const Model& model : {whole, pieces})
    expect_output(graph::set_float_type(graph::optimize(model.load()), DType::float16), {data}, expected);
}

TEST(Onnx, FoldsAFloat16BatchNormIntoItsConvolution) {
  Model model{{1, 1, 2}};
  const auto half = [&](const std::string& value) { return model.node("Cast", {value}, {{"to", 10}}); };
  const std::string sums = model.node("Conv", {half("x"), half(model.constant(floats({1, 1, 1}, {3})))});
  const std::string four = half(model.constant(floats({1}, {4})));
  model.node("BatchNormalization", {sums, four, four, four, four}, {{"epsilon", 0.0}});
  const graph::Graph graph = graph::optimize(model.load());
  expect_output(graph, {counting({1, 1, 2})}, Array::of(DType::float16, {1, 1, 2}, {2, 8}));
  for (const graph::Node& node : graph.nodes()) EXPECT_FALSE(graph::is_any<graph::Binary>(node.op));
}

TEST(Onnx, NormalisesByTheRootMeanSquare) {
  const Model model = one("RMSNormalization", {2, 2}, {floats({2}, {10, -5})}, {{"epsilon", 0.0}}, 23);
  expect_output(model.load(), {floats({2, 2}, {1, 7, -2, 2})}, floats({2, 2}, {2, -7, -10, -5}));
}

TEST(Onnx, SumsThePowersOfInfinities) {
  const Model model = one("ReduceLogSumExp", {3, 2}, {}, {{"axes", Ints{1}}});
  const double most = INFINITY;
  const Array sums = graph::evaluate(model.load(), {floats({3, 2}, {-most, -most, most, 1, 500, -most})}).at(0);
  EXPECT_EQ(sums.real(0), -most);
  EXPECT_EQ(sums.real(1), most);
  EXPECT_EQ(sums.real(2), 500);
}

TEST(Onnx, AsksForAFixedNumberOfSamplesInARegion) {
  EXPECT_THAT(one("RoiAlign", {1, 1, 4, 4}, {floats({1, 4}, {0, 0, 2, 2}), int64s({1}, {0})}).error(),
              AllOf(HasSubstr("'myRoiAlign': sampling_ratio is 0"), HasSubstr("export the model with a fixed")));
}

TEST(Onnx, ListsEveryUnsupportedOperator) {
  Model model{{2, 2}};
  model.node("Unique", {model.node("Concat", {model.node("Det", {"x"}), "x"})});
  EXPECT_THAT(model.error(), AllOf(HasSubstr("Det (node 'myDet')"), HasSubstr("Unique (node 'myUnique')")));
}

TEST(Onnx, NamesTheNodeAtFault) {
  EXPECT_THAT(one("Conv", {1, 1, 2, 2}, {counting({1, 1, 1, 1})}, {{"strides", Ints{2}}}).error(),
              HasSubstr("net.onnx: error: Conv 'myConv': the attribute strides has 1 values, but needs 2"));
  EXPECT_THAT(one("Conv", {1, 3, 2, 2}, {counting({1, 2, 1, 1})}).error(),
              HasSubstr("'myConv': the data has 3 channels"));
  EXPECT_THAT(one("Reshape", {4}, {int64s({1}, {3})}).error(), HasSubstr("(4) cannot be reshaped to (3)"));
  EXPECT_THAT(one("Relu", {int64_t{1} << 31, int64_t{1} << 31, 4}).error(), HasSubstr("over the limit"));
}

TEST(Onnx, StopsConstantsThatKeepDoubling) {
  Model model{{1}};
  std::string y = model.list({1});
  for (int k = 0; k < 60; ++k) y = model.node("Concat", {y, y}, {{"axis", 0}});
  EXPECT_THAT(model.error(), HasSubstr("the limit for a file of its size"));
}

TEST(Onnx, SurvivesDamage) {
  const Model conv = one("Conv", {1, 1, 3}, {counting({1, 1, 2})}, {{"auto_pad", "SAME_UPPER"}, {"strides", Ints{2}}});
  for (const Model& model : {conv, computed_reshape()})
    expect_survives_damage(model.bytes(), [](const std::string& bytes) {
      importer::Budget budget;
      importer::onnx::translate(bytes, CONVMILL_ROOT, {}, budget);
    });
}

}  // namespace
}  // namespace convmill
