#include "cli/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/table.h"
#include "driver/occupancy.h"
#include "driver/stages.h"
#include "support/text.h"

namespace convmill {
namespace {

constexpr const char* report_style = R"(
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em; color: #1c2430 }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .2em .6em; border-bottom: 1px solid #dde2e8; white-space: nowrap }
td.name { max-width: 17em; overflow: hidden; text-overflow: ellipsis }
td.bar { width: 16%; border-left: .6em solid #fff; text-align: right; background: linear-gradient(90deg, #b5d3f2 var(--share), transparent 0) }
pre { font-size: 12px; overflow: auto; background: #f4f6f8; padding: .8em; margin: .3em 0 }
.sides { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 3fr); gap: 1em }
summary { cursor: pointer; overflow-wrap: anywhere }
svg { width: 100%; font-size: 12px } .tensor { fill: #5b9bd8 } .scratch { fill: #f0b35b } rect { stroke: #fff; stroke-width: .5 }
.peak { fill: none; stroke: #c0392b; stroke-width: 2 })";

/// Lines of text, as the content of an element.
std::string as_html(std::string_view text) {
  std::string html;
  for (const char c : text) html += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  return html;
}

std::string name_as_html(const Step& step) { return as_html(printable(step.name)); }

std::string bar(int64_t value, int64_t most) {
  return fmt::format(R"(<td class="bar" style="--share: {}%">{})", value * 100 / std::max<int64_t>(most, 1),
                     value > 0 ? with_commas(value) : "");
}

std::string layer_table(const Program& program) {
  int64_t most_macs = 0, most_bytes = 0;
  for (const Step& step : program.steps) {
    most_macs = std::max(most_macs, step.macs);
    most_bytes = std::max(most_bytes, step.weight_bytes());
  }
  std::string rows;
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    rows += fmt::format("<tr><td><a href=\"#layer{0}\">{0}</a><td class=\"name\">{1}<td>{2}<td>{3} {4}<td>{5}{6}{7}\n",
                        k, name_as_html(step), step.operators, fmt::join(step.result.shape, "&times;"),
                        name_of(step.result.dtype), as_html(instructions_of(step)), bar(step.macs, most_macs),
                        bar(step.weight_bytes(), most_bytes));
  }
  return fmt::format(
      "<h2>Layers</h2>\n<table><tr><th>#<th>layer<th>operators<th>result<th>instructions<th>MACs<th>bytes of "
      "constants\n{}</table>\n",
      rows);
}

std::string slow_layers(const Program& program) {
  std::string fallbacks, scalars;
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    if (step.fallback)
      fallbacks += fmt::format("<li>Layer {}, {}: {}\n", k, name_as_html(step), as_html(*step.fallback));
    if (step.remarks.scalar)
      scalars += fmt::format("<li>Layer {}, {}: {}\n", k, name_as_html(step), as_html(*step.remarks.scalar));
  }
  return fmt::format("<h2>Fallbacks</h2>\n{}\n{}",
                     fallbacks.empty() ? "<p>No convolution has plain loops." : "<ul>" + fallbacks + "</ul>",
                     scalars.empty()
                         ? ""
                         : "<h2>Scalar layers</h2>\n<p>These, or parts of them, go one element at a time.\n<ul>" +
                               scalars + "</ul>\n");
}

/// Addresses go up, and layers to the right.
std::string arena_picture(const Program& program) {
  if (program.arena_bytes == 0) return "<h2>Arena</h2>\n<p>The model needs none.\n";
  constexpr double left = 90, width = 1000, top = 10, height = 320;
  const std::vector<Occupant> occupants = arena_occupants(program);
  const size_t count = program.steps.size();
  const auto x = [&](size_t layer) { return left + width * static_cast<double>(layer) / static_cast<double>(count); };
  const auto y = [&](int64_t address) {
    return top + height * (1 - static_cast<double>(address) / static_cast<double>(program.arena_bytes));
  };
  const auto box = [&](std::string_view kind, const Occupant& area) {
    return fmt::format(
        R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{} bytes at {}</title></rect>)"
        "\n",
        kind, x(area.first), y(area.offset + area.bytes), x(area.last + 1) - x(area.first),
        y(area.offset) - y(area.offset + area.bytes), with_commas(area.bytes), with_commas(area.offset));
  };
  std::string shapes;
  for (const Occupant& each : occupants) shapes += box(each.is_scratch ? "scratch" : "tensor", each);
  std::vector<int64_t> in_use;
  for (size_t k = 0; k < count; ++k) {
    in_use.push_back(bytes_in_use(occupants, k));
    if (k % (count / 40 + 1) == 0)
      shapes += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", (x(k) + x(k + 1)) / 2,
                            top + height + 16, k);
  }
  for (const int64_t address : {int64_t{0}, program.arena_bytes / 2, program.arena_bytes})
    shapes += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", left - 6, y(address) + 4,
                          with_commas(address));
  const auto peak = static_cast<size_t>(std::ranges::max_element(in_use) - in_use.begin());
  return fmt::format(
      "<h2>Arena</h2>\n<p>Addresses against layers: tensors in blue, scratch in orange. The peak, in red, is {} bytes "
      "in layer {}.\n"
      "<svg viewBox=\"0 0 1100 355\" role=\"img\">{}{}</svg>\n",
      with_commas(in_use[peak]), peak, shapes, box("peak", {0, program.arena_bytes, peak, peak}));
}

std::string flash_table(const Compilation& compilation) {
  const Program& program = compilation.program;
  std::map<std::string, int64_t> by_name;
  for (const Step& step : program.steps)
    for (const ir::Buffer& parameter : step.kernel.parameters)
      if (parameter->data) by_name[parameter->name] += parameter->bytes();
  int64_t all = program.weight_bytes();
  std::vector<std::pair<std::string, int64_t>> parts{by_name.begin(), by_name.end()};
  if (!program.dialect.is_cuda) {
    all = flash_bound(program, *compilation.target).bytes;
    parts.emplace_back("code, at most", all - program.weight_bytes());
  }
  std::string rows;
  for (const auto& [name, bytes] : parts) rows += fmt::format("<tr><td>{}{}\n", name, bar(bytes, all));
  return fmt::format(
      "<h2>Flash</h2>\n<p>In bytes, with the constants by their names in the loops. The code's real size is up to your "
      "compiler.\n"
      "<table style=\"width: 30em\"><col style=\"width: 10%\">{}</table>\n",
      rows);
}

std::string loop_listings(const Compilation& compilation) {
  std::string text = "<h2>Loops, before and after scheduling</h2>\n";
  for (size_t k = 0; k < compilation.program.steps.size(); ++k) {
    const Step& step = compilation.program.steps[k];
    text += fmt::format(
        "<details id=\"layer{0}\"><summary>{0}: {1}, by {2}</summary><div "
        "class=\"sides\"><pre>{3}\n{4}</pre><pre>{5}</pre></div></details>\n",
        k, name_as_html(step), step.strategy, as_html(show(step, Stage::loops)), as_html(show(step, Stage::schedule)),
        as_html(show(step, Stage::scheduled)));
  }
  return text;
}

}  // namespace

std::string html_report(const Compilation& compilation) {
  const Program& program = compilation.program;
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0} for {1}</title><style>{2}</style>
<h1>{0} for {1}</h1>
<p>An arena of {3} bytes, and {4} bytes of constants.
<details><summary>The network, after the graph passes</summary><pre>{5}</pre></details>
{6}{7}{8}{9}{10}</html>
)",
                     program.name, program.target, report_style, with_commas(program.arena_bytes),
                     with_commas(program.weight_bytes()), as_html(show(compilation, Stage::graph)),
                     layer_table(program), arena_picture(program), slow_layers(program), flash_table(compilation),
                     loop_listings(compilation));
}

}  // namespace convmill
