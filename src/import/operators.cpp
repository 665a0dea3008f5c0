#include "import/operators.h"

#include "import/onnx/operators.h"
#include "import/relay/operators.h"
#include "import/tflite/operators.h"

namespace convmill {
namespace {

template <class Table>
std::string operator_section(std::string_view format, const Table& table) {
  constexpr size_t width = 120;
  std::string text = fmt::format("\n## {} ({})\n", format, table.size());
  size_t column = width;
  for (const auto& [name, entry] : table) {
    const std::string word = fmt::format("`{}`", name);
    const bool fits = column + 1 + word.size() <= width;
    column = (fits ? column + 1 : 0) + word.size();
    text += (fits ? " " : "\n") + word;
  }
  return text + "\n";
}

}  // namespace

std::string list_operators() {
  return "# Operators\n\n`convmill operators` prints this page from the importers' tables. "
         "[Importing models](importing.md) gives the restrictions.\n" +
         operator_section("TFLite", importer::tflite::operator_table()) +
         operator_section("ONNX", importer::onnx::operator_table()) +
         operator_section("Relay", importer::relay::operator_table());
}

}  // namespace convmill
