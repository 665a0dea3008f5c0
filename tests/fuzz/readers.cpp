#include "readers.h"

#include <cstdlib>
#include <stdexcept>

#include "graph/optimize.h"
#include "import/npy.h"
#include "import/onnx/onnx.h"
#include "import/relay/arrays.h"
#include "import/relay/relay.h"
#include "import/tflite/tflite.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "support/error.h"

namespace convmill {
namespace {

/// Folding the constants of a large graph is rightly slow.
void optimize_if_small(const graph::Graph& graph) {
  int64_t bytes = 0;
  for (const graph::Value& value : graph.values()) bytes += value.type.bytes();
  if (bytes < 1 << 16) graph::optimize(graph);
}

}  // namespace

bool read_with(std::string_view reader, std::string_view bytes) {
  importer::Budget budget{8 << 20};  // Under the sanitizers, filling the usual one takes a minute.
  try {
    if (reader == "tflite")
      optimize_if_small(importer::tflite::translate(bytes, {}, budget));
    else if (reader == "onnx")
      optimize_if_small(importer::onnx::translate(bytes, CONVMILL_ROOT "/tests/fuzz/inputs", {}, budget));
    else if (reader == "relay")
      optimize_if_small(importer::relay::translate(bytes, "input", {}, budget));
    else if (reader == "npy")
      to_npy(parse_npy("input", bytes));
    else if (reader == "params")
      importer::relay::parse_params(bytes);
    else if (reader == "ir")
      ir::to_string(ir::parse_kernel(bytes));
    else
      throw std::invalid_argument{"CONVMILL_READER must be tflite, onnx, relay, npy, params or ir"};
  } catch (const ModelError&) {
    return false;
  }
  return true;
}

}  // namespace convmill

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {  // NOLINT(readability-identifier-naming)
  static const char* const reader = std::getenv("CONVMILL_READER");
  convmill::read_with(reader == nullptr ? "" : reader, {data, size});
  return 0;
}
