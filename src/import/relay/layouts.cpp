#include "import/relay/layouts.h"

#include "import/common/windows.h"

namespace convmill::importer::relay {

std::string in_dimensions(std::string layout, size_t dimensions) {
  if (dimensions == 1) std::erase(layout, 'H');
  if (dimensions == 3) layout.insert(layout.find('H'), "D");
  return layout;
}

std::string layout_of(Node& node, std::string_view attribute, const std::string& standard, size_t dimensions) {
  const std::string fallback = in_dimensions(standard, dimensions);
  std::string layout = node.attributes.text(attribute, fallback);
  axes_between(layout, fallback);
  return layout;
}

ValueId on_image(Node& node, std::string_view attribute, size_t dimensions,
                 const std::function<ValueId(ValueId)>& operation) {
  const std::string layout = layout_of(node, attribute, "NCHW", dimensions);
  const std::string out_layout = node.attributes.text("out_layout", "");
  if (!out_layout.empty()) axes_between(out_layout, layout);
  return from_nhwc(node, operation(to_nhwc(node, node.input(0), layout)), out_layout.empty() ? layout : out_layout);
}

}  // namespace convmill::importer::relay
