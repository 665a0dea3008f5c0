#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "graph/networks.h"
#include "graph/optimize.h"
#include "import/import.h"
#include "schedule/schedule.h"
#include "support/files.h"
#include "support/text.h"
#include "targets/registry.h"

namespace convmill {
namespace {

/// The choices that were last approved lie beside this file. What differs from them is saved, to review and copy.
void expect_recorded(const std::string& name, const std::string& found) {
  const std::filesystem::path recorded = std::filesystem::path{CONVMILL_ROOT} / "tests/targets/strategies" / name,
                              saved = std::filesystem::absolute(name);
  const std::string approved = exists(recorded) ? read_file(recorded) : "";
  if (found != approved) write_file(saved, found);
  EXPECT_EQ(found, approved) << "If the change is meant: cp " << saved << " " << recorded;
}

std::string strategies_for(const graph::Graph& model, const std::string& target) {
  const graph::Graph optimized = graph::optimize(model);
  std::vector<std::string> names;
  for (const graph::Layer& layer : graph::group_layers(optimized).layers)
    names.push_back(schedule_layer(target_named(target), optimized, layer).strategy);
  return fmt::format("{}", fmt::join(names, ", "));
}

/// From a row of bench/conv-layers.csv.
struct BenchmarkLayer {
  explicit BenchmarkLayer(std::string row) {
    std::ranges::replace(row, ',', ' ');
    std::string family;
    std::istringstream{row} >> name >> family >> data[0] >> data[1] >> data[2] >> data[3] >> filter[0] >> filter[1] >>
        filter[2] >> op.rows.stride >> op.columns.stride >> op.rows.pad_before >> op.columns.pad_before >>
        op.rows.dilation >> op.columns.dilation >> op.groups;
    op.rows.pad_after = op.rows.pad_before;
    op.columns.pad_after = op.columns.pad_before;
    filter[3] = data[3] / op.groups;
  }

  graph::Graph in(DType dtype) const {
    graph::Network net{0, is_float(dtype) ? graph::Element{} : graph::quantized(dtype, 0.02F, 0)};
    const graph::ValueId input = net.port({net.any_element(dtype, 0.05F), data});
    return net.finish({net.graph.add(name, op, {input, net.constant(filter)}, net.any_element(dtype, 0.5F))});
  }

  std::string name;
  Shape data{0, 0, 0, 0}, filter{0, 0, 0, 0};
  graph::Conv2d op;
};

class Strategies : public testing::TestWithParam<std::string> {};

TEST_P(Strategies, OfTheBenchmarkLayersStayAsRecorded) {
  const std::string& target = GetParam();
  const bool is_microcontroller = target.starts_with("cortex"), takes_floats = target.starts_with("x86");
  constexpr int64_t microcontroller_flash = 256 << 10;
  std::istringstream table{read_file(CONVMILL_ROOT "/bench/conv-layers.csv")};
  std::string row, found;
  for (std::getline(table, row); std::getline(table, row);) {
    const BenchmarkLayer layer{row};
    if (is_microcontroller && element_count(layer.filter) > microcontroller_flash) continue;
    found += fmt::format("{} int8: {}\n", layer.name, strategies_for(layer.in(DType::int8), target));
    if (takes_floats)
      found += fmt::format("{} float32: {}\n", layer.name, strategies_for(layer.in(DType::float32), target));
  }
  expect_recorded(target + "-layers.txt", found);
}

TEST_P(Strategies, OfTheMlperfModelsStayAsRecorded) {
  const std::filesystem::path corpus = CONVMILL_ROOT "/../shared/corpus";
  if (!exists(corpus)) GTEST_SKIP() << corpus << " is absent";
  std::string found;
  for (const std::string name : {"ad-int8", "kws-int8", "resnet8-int8", "vww-int8", "resnet8-float"}) {
    const graph::Graph model = import_model(corpus / ("mlperf-" + name) / "model.tflite");
    found += fmt::format("{}: {}\n", name, strategies_for(model, GetParam()));
  }
  expect_recorded(GetParam() + "-mlperf.txt", found);
}

INSTANTIATE_TEST_SUITE_P(Targets, Strategies,
                         testing::Values("x86-avx2", "arm64-dotprod", "cortex-m4", "cortex-m55", "gemmini"),
                         [](const auto& each) { return identifier(each.param); });

TEST(Strategy, ThatNamesAnUnknownLoopIsABugAndDoesNotDecline) {
  Target target = target_named("c");
  target.strategies.push_back({"misspelt", is_conv, [](const graph::Graph& graph, const graph::Layer& layer) {
                                 Lowered lowered = lower(graph, layer);
                                 lowered.kernel = ir::Schedule{lowered.kernel}.unroll({{"xr"}}).kernel();
                                 return Scheduled{lowered};
                               }});
  graph::Network net;
  const graph::Graph model = graph::optimize(net.finish({net.conv(net.input({1, 4, 4, 2}), 3, 3)}));
  EXPECT_THAT([&] { schedule_layer(target, model, graph::group_layers(model).layers.at(0)); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr("unroll: there is no loop xr")));
}

}  // namespace
}  // namespace convmill
