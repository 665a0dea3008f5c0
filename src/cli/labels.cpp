#include "cli/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {

std::vector<std::string> read_labels(const std::string& file, const graph::Graph& model) {
  std::string text = read_file(file);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw UsageError{file, "the labels are in UTF-16"}.hint("save them as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::erase(text, '\r');
  text.erase(text.find_last_not_of('\n') + 1);
  std::vector<std::string> labels;
  std::istringstream lines{text};
  for (std::string line; std::getline(lines, line);) labels.push_back(line);

  std::vector<int64_t> sizes;
  for (const graph::Port& port : model.caller_outputs()) sizes.push_back(element_count(model.type(port.value).shape));
  if (std::ranges::count(sizes, std::ssize(labels)) == 0)
    throw UsageError{file, "there are {} labels, but the model gives {} values", labels.size(),
                     fmt::join(sizes, " and ")}
        .hint("write one label on each line, with one for the background if the model has that class");
  return labels;
}

std::string top_classes(const Array& scores, const graph::Element& element, const std::vector<std::string>& labels) {
  std::vector<int64_t> order(labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t k) { return std::pair{-std::fmax(scores.real(k), -INFINITY), k}; });
  order.resize(std::min<size_t>(order.size(), 5));
  std::string text;
  for (const int64_t k : order)
    text += fmt::format("{:>12.5g} {:>5}  {}\n", (scores.real(k) - element.zero_point()) * element.scale(), k,
                        printable(labels[k]));
  return text;
}

}  // namespace convmill
