#include "import/import.h"

#include <algorithm>

#include "import/common/refusal.h"
#include "import/npy.h"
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

/// Refuses the things that a failed download leaves behind.
void check_download(std::string_view bytes) {
  if (bytes.empty()) throw refusal("the file is empty");
  if (bytes.starts_with("version https://git-lfs"))
    throw refusal("the file is only a Git LFS pointer").hint("fetch its content with `git lfs pull`");
  const std::string start = lower_case(bytes.substr(0, 256));
  const size_t first = start.find_first_not_of(" \t\r\n");
  if (first != std::string::npos && (first == start.find("<!doctype html") || first == start.find("<html")))
    throw refusal("the file is a web page").hint("download the raw file, not the page that shows it");
}

enum class ModelFormat : uint8_t { tflite, onnx, relay };

ModelFormat format_of(const fs::path& file, std::string_view bytes) {
  const std::string extension = lower_case(file.extension().string());
  if (extension == ".tflite" || (bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3")) return ModelFormat::tflite;
  if (extension == ".onnx") return ModelFormat::onnx;
  if (extension == ".relay") return ModelFormat::relay;
  // ONNX starts with its field 1, a version of at least 3. TensorFlow's SavedModel has a 1 there.
  if (bytes.size() > 2 && bytes[0] == '\x08' && bytes[1] >= 3) return ModelFormat::onnx;
  const std::string_view start = bytes.substr(0, 4096);
  for (const std::string_view mark : {"#[version", "def @", "fn (", "fn(", "free_var %"})
    if (start.find(mark) != std::string_view::npos && start.find('\0') == std::string_view::npos)
      return ModelFormat::relay;
  throw refusal("neither its name nor its content is that of a .tflite, .onnx or .relay file");
}

graph::Graph translate(const fs::path& file, std::string_view bytes, const ImportOptions& options) {
  check_download(bytes);
  importer::Budget budget;
  budget.allow_for_file(std::ssize(bytes));
  const ModelFormat format = format_of(file, bytes);
  if (format == ModelFormat::tflite) return importer::tflite::translate(bytes, options, budget);
  if (format == ModelFormat::relay) return importer::relay::translate(bytes, file.string(), options, budget);
  graph::Graph graph = importer::onnx::translate(bytes, fs::absolute(file).parent_path(), options, budget);
  if (options.on_external_file) std::ranges::for_each(budget.external_files, options.on_external_file);
  return graph;
}

}  // namespace

graph::Graph import_model(const fs::path& file, const ImportOptions& options) {
  return import_model(file, read_file(file), options);
}

graph::Graph import_model(const fs::path& file, std::string_view bytes, const ImportOptions& options) {
  return importer::placed_at(file.string(), [&] {
    graph::Graph graph = translate(file, bytes, options);
    if (graph.outputs().empty()) throw refusal("the model has no outputs");
    return graph;
  });
}

std::map<std::string, Array> read_params(const fs::path& file) {
  return importer::placed_at(file.string(), [&] {
    const std::string bytes = read_file(file), extension = lower_case(file.extension().string());
    check_download(bytes);
    if (extension == ".npz" || importer::is_npz(bytes)) return importer::read_npz(bytes);
    if (extension == ".params" || bytes.starts_with("\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7"))
      return importer::relay::parse_params(bytes);
    throw refusal("neither its name nor its content is that of a .npz or .params file");
  });
}

Array parse_tensor(std::string_view where, std::string_view bytes) {
  return importer::placed_at(where, [&] {
    check_download(bytes);
    if (is_npy(bytes)) return parse_npy(where, bytes);
    if (!importer::is_npz(bytes))
      throw refusal("this is not a .npy or .npz file, nor a PNG, JPEG or BMP image")
          .hint("save raw or text data with numpy.save");
    const std::map<std::string, Array> arrays = importer::read_npz(bytes);
    if (arrays.size() == 1) return arrays.begin()->second;
    throw refusal("the .npz archive has {} arrays, and an input is one", arrays.size())
        .hint("give each input a file of its own, or bind them by name with --params");
  });
}

}  // namespace convmill
