#include "cli/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cli/terminal.h"
#include "support/text.h"

namespace convmill {
namespace {

/// Models name layers by long paths, whose ends say the most.
std::string short_name(const std::string& name) {
  constexpr size_t most = 36;
  std::string text = printable(name);
  if (text.size() <= most) return text;
  size_t start = text.size() - (most - 3);
  while (start < text.size() && (text[start] & 0xc0) == 0x80) ++start;  // not inside a UTF-8 character
  return "..." + text.substr(start);
}

}  // namespace

Table Table::of_names(const Program& program) {
  Table table{{{"#", "layer", "operators"}}, "><<"};
  for (const Step& step : program.steps)
    table.rows.push_back({std::to_string(table.rows.size() - 1), short_name(step.name), step.operators});
  return table;
}

Table Table::of_layers(const Program& program) {
  Table table = of_names(program);
  table.add_columns({"result"}, '<');
  table.add_columns({"MACs"});
  table.add_columns({"instructions"}, '<');
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    table.add_cells(k, {fmt::format("{} {}", fmt::join(step.result.shape, "x"), name_of(step.result.dtype)),
                        step.macs > 0 ? with_commas(step.macs) : "", instructions_of(step)});
  }
  return table;
}

void Table::add_columns(const Cells& titles, char aligned) {
  rows[0].insert(rows[0].end(), titles.begin(), titles.end());
  alignment.append(titles.size(), aligned);
}

void Table::add_cells(size_t row, const Cells& cells) {
  std::ranges::copy(cells, std::back_inserter(rows.at(row + 1)));
}

void Table::add_totals(const Cells& cells) {
  rows.emplace_back(alignment.size() - cells.size()).at(1) = "in all";
  add_cells(rows.size() - 2, cells);
}

std::string Table::text() const {
  std::vector<size_t> widths(alignment.size());
  for (const Cells& row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string all;
  for (const Cells& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      line += (alignment[column] == '<' ? row[column] + gap : gap + row[column]) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    all += (all.empty() ? styled(stdout, Style::title, line) : line) + '\n';
  }
  return all;
}

std::string instructions_of(const Step& step) {
  return step.fallback ? "plain loops" : fmt::format("{}", fmt::join(mnemonics(step.kernel), " "));
}

std::string with_commas(int64_t number) {
  return number < 1000 ? std::to_string(number) : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string percentage(double share) { return fmt::format("{:.1f}%", 100 * share); }

}  // namespace convmill
