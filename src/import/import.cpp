#include "import/import.h"

#include "import/common/refusal.h"
#include "import/npz.h"
#include "import/onnx/onnx.h"
#include "import/relay/arrays.h"
#include "import/relay/relay.h"
#include "import/tflite/tflite.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;
using importer::refusal;

/// The bytes of a file, unless it is one of the things that a failed download leaves behind.
std::string read_download(const fs::path& file) {
  std::string bytes = read_file(file);
  if (bytes.empty()) throw refusal("the file is empty");
  if (bytes.starts_with("version https://git-lfs"))
    throw refusal("the file is only a Git LFS pointer").hint("fetch its content with `git lfs pull`");
  const std::string start = lower_case(bytes.substr(0, 256));
  const size_t first = start.find_first_not_of(" \t\r\n");
  if (first != std::string::npos && (first == start.find("<!doctype html") || first == start.find("<html")))
    throw refusal("the file is a web page").hint("download the raw file, not the page that shows it");
  return bytes;
}

graph::Graph translate(const fs::path& file, const ImportOptions& options) {
  const std::string bytes = read_download(file);
  importer::Budget budget;
  budget.allow_for_file(std::ssize(bytes));
  const std::string extension = lower_case(file.extension().string());
  if (extension == ".tflite") return importer::tflite::translate(bytes, options, budget);
  if (extension == ".onnx") return importer::onnx::translate(bytes, fs::absolute(file).parent_path(), options, budget);
  if (extension == ".relay") return importer::relay::translate(bytes, file.string(), options, budget);
  throw refusal("the name of a model must end in .tflite, .onnx or .relay");
}

}  // namespace

graph::Graph import_model(const fs::path& file, const ImportOptions& options) {
  return importer::placed_at(file.string(), [&] {
    graph::Graph graph = translate(file, options);
    if (graph.outputs().empty()) throw refusal("the model has no outputs");
    return graph;
  });
}

std::map<std::string, Array> read_params(const fs::path& file) {
  return importer::placed_at(file.string(), [&] {
    const std::string bytes = read_download(file);
    const std::string extension = lower_case(file.extension().string());
    if (extension == ".npz") return importer::read_npz(file);
    if (extension == ".params") return importer::relay::parse_params(bytes);
    throw refusal("the name of a file of parameters must end in .npz or .params");
  });
}

}  // namespace convmill
