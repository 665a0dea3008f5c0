#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "graph/reference.h"
#include "import/import.h"
#include "support/error.h"
#include "support/files.h"

namespace convmill {

using testing::AllOf;
using testing::HasSubstr;

/// `./dev fuzz` names a folder here, to start its fuzzers from the files that these tests write.
inline void keep_as_seed(const std::filesystem::path& name, std::string_view content) {
  const char* seeds = std::getenv("CONVMILL_SEEDS");
  if (seeds == nullptr || !name.has_extension()) return;
  write_files(std::filesystem::path{seeds} / name.extension().string().substr(1),
              {{std::to_string(std::hash<std::string_view>{}(content)), std::string{content}}});
}

/// Calls `read` on a temporary file of this name and content.
template <class Read>
auto with_file(const std::string& name, const std::string& content, const Read& read) {
  keep_as_seed(name, content);
  const TemporaryFolder folder;
  write_files(folder.path(), {{name, content}});
  return read(folder.path() / name);
}

inline graph::Graph import_bytes(const std::string& name, const std::string& content,
                                 const ImportOptions& options = {}) {
  return with_file(name, content, [&](const std::filesystem::path& file) { return import_model(file, options); });
}

/// The text of the ModelError that `step` throws.
template <class Step>
std::string error_of(const Step& step) {
  try {
    step();
  } catch (const ModelError& error) {
    return error.what();
  }
  return "no error";
}

inline Array floats(const Shape& shape, const std::vector<double>& values) {
  return Array::of(DType::float32, shape, values);
}

/// A float32 array of 1, 2, 3 and so on.
inline Array counting(const Shape& shape) {
  Array array{DType::float32, shape};
  for (int64_t at = 0; at < array.size(); ++at) array.set_real(at, static_cast<double>(at + 1));
  return array;
}

inline std::vector<double> values_of(const Array& array) {
  std::vector<double> values(array.size());
  for (int64_t at = 0; at < array.size(); ++at) values[at] = array.real(at);
  return values;
}

inline void expect_array(const Array& got, const Array& expected, double tolerance = 1e-5) {
  EXPECT_EQ(name_of(got.dtype()), name_of(expected.dtype()));
  ASSERT_EQ(got.shape(), expected.shape());
  EXPECT_THAT(values_of(got), testing::Pointwise(testing::DoubleNear(tolerance), values_of(expected)));
}

inline void expect_output(const graph::Graph& graph, const std::vector<Array>& inputs, const Array& expected) {
  expect_array(graph::evaluate(graph, inputs).at(0), expected);
}

/// Expects that no prefix of a model, and no change of one byte, leads to anything worse than a ModelError.
inline void expect_survives_damage(const std::string& content, const std::function<void(const std::string&)>& read) {
  for (size_t at = 0; at < content.size(); ++at) {
    error_of([&] { read(content.substr(0, at)); });
    for (const char byte : {'\0', '\1', '9', '\x7f', '\xff'})
      error_of([&] { read(std::string{content}.replace(at, 1, 1, byte)); });
  }
}

}  // namespace convmill
