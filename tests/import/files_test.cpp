#include <zip.h>

#include <algorithm>
#include <cmath>

#include "import/checks.h"
#include "import/npy.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string npy_error(const std::string& bytes) {
  return error_of([&] { parse_npy("a.npy", bytes); });
}

TEST(Npy, WritesWhatNumPyWrites) {
  const std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(to_npy(Array::of(DType::int16, {2}, {1, -2})), npy(header + std::string(60, ' ') + '\n', "\1\0\xfe\xff"s));
}

TEST(Npy, ReadsBackEveryType) {
  for (int code = 0; code <= static_cast<int>(DType::float64); ++code)
    for (const Array& array : {Array::of(DType(code), {}, {1}), Array::of(DType(code), {2, 1}, {1, 0})})
      EXPECT_EQ(parse_npy("a.npy", to_npy(array)), array);
}

TEST(Npy, ReadsFortranOrder) {
  expect_array(parse_npy("a.npy", npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", "\1\4\2\5\3\6")),
               Array::of(DType::uint8, {2, 3}, {1, 2, 3, 4, 5, 6}));
}

TEST(Npy, RefusesWhatItCannotRead) {
  const auto with = [](const std::string& type, const std::string& shape) {
    return npy_error(npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }", "1234"));
  };
  EXPECT_THAT(with("|O", "(1,)"), AllOf(HasSubstr("a.npy: error"), HasSubstr("'|O' is not supported")));
  EXPECT_THAT(with(">f4", "(1,)"), HasSubstr("little-endian"));
  EXPECT_THAT(with("<f4", "(2,)"), HasSubstr("has 4 bytes, but float32(2) takes 8"));
  EXPECT_THAT(with("<f4", "(4294967296, 4294967296)"), HasSubstr("over the limit"));
  expect_survives_damage(to_npy(counting({2, 2})), [](const std::string& bytes) { parse_npy("a.npy", bytes); });
}

std::string npz(const std::string& name, const std::string& content, int method) {
  return with_file("a.zip", "", [&](const fs::path& file) {
    zipFile archive = zipOpen(file.c_str(), APPEND_STATUS_CREATE);
    zipOpenNewFileInZip(archive, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, method, Z_BEST_SPEED);
    zipWriteInFileInZip(archive, content.data(), content.size());
    zipClose(archive, nullptr);
    return read_file(file);
  });
}

TEST(Npz, ReadsStoredAndCompressedArrays) {
  for (const int method : {0, Z_DEFLATED})
    EXPECT_EQ(with_file("a.NPZ", npz("conv/w.npy", to_npy(counting({200, 200})), method), read_params).at("conv/w"),
              counting({200, 200}));
}

TEST(Npz, RefusesDamage) {
  const auto error = [](const std::string& bytes) { return error_of([&] { with_file("a.npz", bytes, read_params); }); };
  std::string bytes = npz("w.npy", to_npy(counting({2})), 0);
  EXPECT_THAT(error(bytes.substr(0, 100)), HasSubstr("cut short"));
  bytes[bytes.find("False")] = 'f';
  EXPECT_THAT(error(bytes), HasSubstr("array 'w': the .npz archive is damaged"));
}

template <class... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string{reinterpret_cast<const char*>(&numbers), sizeof numbers} + ...);
}

TEST(Params, ReadsTvmsFormat) {
  const std::string names = packed(0xF7E58D4F05049CB7, int64_t{0}, int64_t{1}, int64_t{1}) + "w" + packed(int64_t{1});
  const std::string array =
      packed(0xDD5E40F096B4A13F, int64_t{0}, 1, 0, 1) + "\2\x20\1\0"s + packed(int64_t{2}, int64_t{8}, 1.F, 2.F);
  EXPECT_EQ(with_file("a.params", names + array, read_params).at("w"), counting({2}));
  EXPECT_THAT(error_of([&] { with_file("a.params", names, read_params); }),
              HasSubstr("array 'w': the data is cut short"));
}

TEST(Npz, OfOneArrayIsAnInput) {
  EXPECT_EQ(parse_tensor("a", npz("arr_0.npy", to_npy(counting({2, 3})), Z_DEFLATED)), counting({2, 3}));
  EXPECT_THAT(error_of([] { parse_tensor("a", "1,2,3\n"); }), HasSubstr("a: error: this is not a .npy or .npz file"));
}

TEST(Import, KnowsAFileByItsContentWhereItsNameSaysNothing) {
  const auto input_size = [](const std::string& name, const std::string& bytes) {
    const graph::Graph graph = import_bytes(name, bytes);
    return element_count(graph.type(graph.inputs().at(0).value).shape);
  };
  for (const std::string name : {"trained.lite", "download"}) {
    EXPECT_EQ(input_size(name, read_file(CONVMILL_ROOT "/examples/shapes/shapes.tflite")), 24 * 24);
    EXPECT_EQ(input_size(name, read_file(CONVMILL_ROOT "/examples/shapes/shapes.onnx")), 24 * 24);
    EXPECT_EQ(input_size(name, "// Saved.\ndef @main(%x: Tensor[(2, 3), float32]) { nn.relu(%x) }"), 6);
  }
  EXPECT_EQ(with_file("weights", npz("w.npy", to_npy(counting({2})), 0), read_params).at("w"), counting({2}));
}

TEST(Import, RecognisesFailedDownloads) {
  const auto error = [](const std::string& name, const std::string& bytes) {
    return error_of([&] { import_bytes(name, bytes); });
  };
  EXPECT_THAT(error("a.onnx", ""), HasSubstr("a.onnx: error: the file is empty"));
  EXPECT_THAT(error("a.onnx", "version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS"));
  EXPECT_THAT(error("a.relay", "\n<!DOCTYPE html><html>"), HasSubstr("web page"));
  EXPECT_THAT(error("a.TFLite", "something else"), HasSubstr("not a TFLite model"));
  EXPECT_THAT(error("a.pt", "something else"), HasSubstr(".tflite, .onnx or .relay"));
}

std::vector<Array> read_arrays(const fs::path& folder, std::string_view stem) {
  std::vector<Array> arrays;
  for (fs::path file; fs::exists(file = folder / fmt::format("{}{}.npy", stem, arrays.size()));)
    arrays.push_back(parse_npy(file.string(), read_file(file)));
  return arrays;
}

/// A model of the corpus, and the share of its largest output by which a result may differ.
using Corpus = testing::TestWithParam<std::pair<std::string, double>>;

TEST_P(Corpus, GivesTheExpectedOutputs) {
  const auto& [model, tolerance] = GetParam();
  const fs::path file = fs::path{CONVMILL_ROOT "/../shared/corpus"} / model;
  if (!fs::exists(file)) GTEST_SKIP() << "the corpus of public models is not beside the checkout";
  const fs::path folder = file.parent_path() / "case0";
  const std::vector<Array> outputs = graph::evaluate(import_model(file), read_arrays(folder, "input"));
  const std::vector<Array> expected = read_arrays(folder, "output");
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t k = 0; k < outputs.size(); ++k) {
    double largest = 0;
    for (const double value : values_of(expected[k])) largest = std::max(largest, std::abs(value));
    expect_array(outputs[k], expected[k], tolerance * largest);
  }
}

const std::vector<Corpus::ParamType> corpus{
    {"coral-mbv1-025-uint8/model.tflite", 0},
    {"mcunet-vww-int8/model.tflite", 0},
    {"mlperf-ad-float/model.tflite", 1e-4},
    {"mlperf-ad-int8/model.tflite", 0},
    {"mlperf-kws-float/model.tflite", 0.1},
    {"mlperf-kws-int8/model.tflite", 0},
    {"mlperf-resnet8-float/model.tflite", 1e-4},
    {"mlperf-resnet8-int8/model.tflite", 0},
    {"mlperf-sww-int8/model.tflite", 0},
    {"mlperf-vww-int8/model.tflite", 0},
    {"onnx-mnist8/model.onnx", 1e-4},
    {"tflm-magic-wand-float/model.tflite", 1e-4},
    {"tflm-micro-speech/model.tflite", 0},
    {"tflm-person-detect/model.tflite", 0},
};
INSTANTIATE_TEST_SUITE_P(Import, Corpus, testing::ValuesIn(corpus));

}  // namespace
}  // namespace convmill
