// Meters an int8 .tflite model as direct calls of CMSIS-NN, and as convmill's code. See docs/benchmarks.md.
//
//     cmsis_nn_bench CHECKOUT MODEL TARGET [FLAG...]

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "driver/qemu.h"
#include "driver/verify.h"
#include "graph/passes/passes.h"
#include "graph/print.h"
#include "graph/reference.h"
#include "import/import.h"
#include "lower/conv.h"
#include "lower/sum_scaling.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/overloaded.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;
using graph::Node;
using graph::ValueId;

std::string dims(Shape shape) {
  shape.insert(shape.begin(), 4 - std::min<size_t>(shape.size(), 4), 1);
  return fmt::format("&(cmsis_nn_dims){{{}}}", fmt::join(shape, ", "));
}

std::string scale(double ratio) {
  return fmt::format("{}, {}", Multiplier::of(ratio).fraction, Multiplier::of(ratio).exponent);
}

/// Writes a program that reads "in.bin", makes one call for each of the file's operators, and writes "out.bin".
class CallWriter {
 public:
  explicit CallWriter(const graph::Graph& graph) : graph_{graph} {}

  /// Whether a mean was timed as an average pool, which favours CMSIS-NN and changes the results.
  bool is_approximate = false;

  std::string program() {
    std::string reads, writes;
    for (const graph::Port& port : graph_.inputs())
      reads += fmt::format("  fread({}, 1, {}, in);\n", tensor(port.value), size(port.value));
    const std::vector<Node>& nodes = graph_.nodes();
    const std::vector<int> uses = count_uses(graph_);
    for (size_t k = 0; k < nodes.size(); ++k) {
      const bool is_clamped = k + 1 < nodes.size() && graph::is_any<graph::Clamp>(nodes[k + 1].op) &&
                              nodes[k + 1].inputs[0] == nodes[k].output && uses[nodes[k].output] == 1 &&
                              graph::is_any<graph::Conv2d, graph::Binary, graph::Pool2d>(nodes[k].op);
      write({{nodes.data() + k, nodes.data() + k + (is_clamped ? 2 : 1)}});
      k += is_clamped ? 1 : 0;
    }
    for (const graph::Port& port : graph_.outputs())
      writes += fmt::format("  fwrite({}, 1, {}, out);\n", tensor(port.value), size(port.value));
    return fmt::format(R"(#include <stdint.h>
#include <stdio.h>
#include "arm_nnfunctions.h"
#include "meter.h"
static int32_t scratch[1 << 16];
static const cmsis_nn_context context = {{scratch, sizeof scratch}};
{}
__attribute__((noinline)) static int run(void) {{
  int status = 0;
{}  return status;
}}
int main(void) {{
  FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
{}  METER_START();
  const int status = run();
  METER_STOP();
{}  return fclose(out) || status;
}}
)",
                       definitions_, calls_, reads, writes);
  }

 private:
  const graph::TensorType& type(ValueId id) const { return graph_.type(id); }
  int64_t size(ValueId id) const { return element_count(type(id).shape); }
  int32_t zero(ValueId id) const { return type(id).zero_point(); }

  std::string array(std::string_view element, const std::vector<int64_t>& values) {
    const std::string name = fmt::format("constant{}", definitions_.size());
    definitions_ += fmt::format("static const {} {}[] __attribute__((aligned(4))) = {{{}}};\n", element, name,
                                fmt::join(values, ","));
    return fmt::format("({} *){}", element, name);
  }

  std::string tensor(ValueId id) {
    if (names_.contains(id)) return names_.at(id);
    if (type(id).dtype != DType::int8) throw ModelError{graph_.value(id).name, "it is not int8"};
    if (const std::optional<Array>& constant = graph_.value(id).constant)
      return names_[id] = array("int8_t", {constant->elements<int8_t>().begin(), constant->elements<int8_t>().end()});
    definitions_ += fmt::format("static int8_t tensor{}[{}] __attribute__((aligned(8)));\n", id, size(id));
    return names_[id] = fmt::format("tensor{}", id);
  }

  void call(std::string_view function, const std::vector<std::string>& arguments) {
    calls_ += fmt::format("  {}{}({});\n", function == "arm_softmax_s8" ? "" : "status |= ", function,
                          fmt::join(arguments, ", "));
  }

  void write(const graph::Layer& layer) {
    const Node& node = layer.head();
    const ValueId x = node.inputs[0], y = layer.output();
    const ir::Interval limits = limits_of(graph_, layer);
    const auto refuse = [&] {
      throw ModelError{node.name, "this program has no call for its {}", graph::name_of(node.op)};
    };
    const auto pool = [&](const char* function, const Shape& in, const graph::Pool2d& op, const Shape& out) {
      call(function, {"&context",
                      fmt::format("&(cmsis_nn_pool_params){{{{{}, {}}}, {{{}, {}}}, {{{}, {}}}}}", op.columns.stride,
                                  op.rows.stride, op.columns.pad_before, op.rows.pad_before, limits.low, limits.high),
                      dims(in), tensor(x), dims({1, op.height, op.width, 1}), dims(out), tensor(y)});
    };
    std::visit(
        Overloaded{
            [&](const graph::Reshape&) { names_[y] = tensor(x); }, [&](const graph::Conv2d&) { write_conv(layer); },
            [&](const graph::Binary& op) {
              if (!write_binary(node, op.kind, y, limits)) refuse();
            },
            [&](const graph::Pool2d& op) {
              pool(op.kind == graph::Pool2d::Kind::max ? "arm_max_pool_s8" : "arm_avgpool_s8", type(x).shape, op,
                   type(y).shape);
            },
            [&](const graph::Mean&) {
              is_approximate = true;
              pool("arm_avgpool_s8", {size(x) / size(y), size(y)}, {.width = size(x) / size(y)}, {size(y)});
            },
            [&](const graph::Pad& op) {
              if (op.before.size() != 4) refuse();
              call("arm_pad_s8", {tensor(x), tensor(y), std::to_string(zero(y)), dims(type(x).shape), dims(op.before),
                                  dims(op.after)});
            },
            [&](const graph::Softmax& op) {
              const double ratio = std::min<double>(std::ldexp(double{op.beta} * type(x).scale(), 26), INT32_MAX);
              const int64_t length = type(x).shape.back(), least = -((31 << 26) >> Multiplier::of(ratio).exponent);
              call(
                  "arm_softmax_s8",
                  {tensor(x), fmt::format("{}, {}, {}, {}", size(x) / length, length, scale(ratio), least), tensor(y)});
            },
            [&](const auto&) { refuse(); }},
        node.op);
  }

  bool write_binary(const Node& node, graph::Binary::Kind kind, ValueId y, ir::Interval limits) {
    const ValueId a = node.inputs[0], b = node.inputs[1];
    const double common = 2.0 * std::max(type(a).scale(), type(b).scale());
    const auto results = [&](double ratio) {
      return fmt::format("{}, {}, {}, {}, {}, {}", tensor(y), zero(y), scale(ratio), limits.low, limits.high, size(y));
    };
    if (size(a) != size(y) || size(b) != size(y)) return false;
    if (kind == graph::Binary::Kind::add) {
      call("arm_elementwise_add_s8",
           {tensor(a), tensor(b), std::to_string(-zero(a)), scale(type(a).scale() / common), std::to_string(-zero(b)),
            scale(type(b).scale() / common), "20", results(std::ldexp(common / type(y).scale(), -20))});
    } else if (kind == graph::Binary::Kind::multiply) {
      call("arm_elementwise_mul_s8", {tensor(a), tensor(b), fmt::format("{}, {}", -zero(a), -zero(b)),
                                      results(type(a).scale() * type(b).scale() / type(y).scale())});
    }
    return kind == graph::Binary::Kind::add || kind == graph::Binary::Kind::multiply;
  }

  void write_conv(const graph::Layer& layer) {
    const Node& node = layer.head();
    const ValueId x = node.inputs[0], w = node.inputs[1], y = layer.output();
    const ConvShape shape = ConvShape::of(graph_, node);
    const bool is_depthwise = shape.op.filter_layout == graph::ihwo;
    if (!has_constant_weights(graph_, node) || (!is_depthwise && shape.op.filter_layout != graph::ohwi))
      throw ModelError{node.name, "its weights are not constants in TFLite's layout"};
    const SumScaling sums = SumScaling::of(graph_, layer), of_stored = SumScaling::of(graph_, layer, 0);
    const auto column = [&](const SumScaling& scaling, auto number) {
      std::vector<int64_t> values;
      for (const SumScaling::Channel& channel : scaling.channels) values.push_back(number(channel));
      return array("int32_t", values);
    };
    const auto bias = [](const SumScaling::Channel& channel) { return channel.bias; };
    const std::string scales = column(sums, [](const auto& channel) { return channel.multiplier.fraction; }) + ", " +
                               column(sums, [](const auto& channel) { return channel.multiplier.exponent; });
    const int64_t filters = type(y).shape[3];
    const std::string limits = fmt::format("{{{}, {}}}", sums.limits.low, sums.limits.high);
    if (!is_depthwise && shape.in_rows * shape.in_columns * shape.taps_down * shape.taps_across == 1) {
      // With Helium it takes the sums of its filters in place of scratch, and otherwise ignores that.
      call("arm_fully_connected_wrapper_s8",
           {fmt::format("&(cmsis_nn_context){{{}, 0}}", column(of_stored, bias)),
            fmt::format("&(cmsis_nn_fc_params){{{}, 0, {}, {}}}", -zero(x), zero(y), limits),
            fmt::format("&(cmsis_nn_quant_params){{{}, {:d}}}", scales, type(w).per_channel()), dims(type(x).shape),
            tensor(x), dims({shape.in_channels, 1, 1, filters}), tensor(w), dims({filters}), column(sums, bias),
            dims(type(y).shape), tensor(y)});
      return;
    }
    const graph::Slide &down = shape.op.rows, &across = shape.op.columns;
    call(is_depthwise ? "arm_depthwise_conv_wrapper_s8" : "arm_convolve_wrapper_s8",
         {"&context",
          fmt::format("&(cmsis_nn_{}conv_params){{{}, {}, {}{{{}, {}}}, {{{}, {}}}, {{{}, {}}}, {}}}",
                      is_depthwise ? "dw_" : "", -zero(x), zero(y),
                      is_depthwise ? fmt::format("{}, ", shape.out_channels) : "", across.stride, down.stride,
                      across.pad_before, down.pad_before, across.dilation, down.dilation, limits),
          fmt::format("&(cmsis_nn_per_channel_quant_params){{{}}}", scales), dims(type(x).shape), tensor(x),
          dims(type(w).shape), tensor(w), dims({filters}), column(sums, bias), dims(type(y).shape), tensor(y)});
  }

  const graph::Graph& graph_;
  std::map<ValueId, std::string> names_;
  std::string definitions_, calls_;
};

/// Those of the checkout's C files that may have to do with int8, which saves most of the time to build it.
std::vector<std::string> library_arguments(const fs::path& checkout) {
  if (!exists(checkout / "Include" / "arm_nnfunctions.h"))
    throw UsageError{checkout.string(), "it is no checkout of CMSIS-NN: it lacks Include/arm_nnfunctions.h"};
  std::vector<std::string> words;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator{checkout / "Source"}) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".c") && name.find("_f16") == std::string::npos && name.find("_f32") == std::string::npos)
      words.push_back(entry.path());
  }
  std::ranges::sort(words);
  words.insert(words.end(), {"-I" + (checkout / "Include").string(), "-ffunction-sections", "-fdata-sections", "-lm"});
  return words;
}

void print_row(std::string_view name, const meter::Cost& cost) {
  fmt::print("{:<10}{:>14}{:>14}{:>14}\n", name, cost.instructions, cost.cycles, cost.cycles_from_flash);
}

int compare(const fs::path& checkout, const fs::path& model, const std::string& target,
            const std::vector<std::string>& flags) {
  const graph::Graph imported = import_model(model), plain = prune(fold_constants(prune(imported)));
  const Compilation ours = compile(imported, {.target = target, .ports_in_arena = true});
  if (!ours.program.stack_bytes) throw UsageError{target, "it is no Cortex-M"};
  const std::vector<Array> inputs = random_inputs(imported, 0);
  CallWriter writer{plain};
  std::string given, expected;
  for (const Array& input : inputs) given += input.bytes();
  for (const Array& output : evaluate(imported, inputs)) expected += output.bytes();

  const TemporaryFolder folder;
  const Board board = Board::of(target);
  write_files(folder.path(), {{"calls.c", writer.program()}, {"in.bin", given}});
  board.link(folder.path(),
             concatenated<std::string>(
                 {ours.program.dialect.cflags, flags, {"calls.c"}, library_arguments(absolute(checkout))}));
  const meter::Cost theirs = board.measure(folder.path()).at(0);
  const bool agrees = read_file(folder.path() / "out.bin") == expected;
  fmt::print("{:<10}{:>14}{:>14}{:>14}\n", "modelled", "instructions", "cycles", "slow flash");
  print_row("CMSIS-NN", theirs);
  print_row("convmill", QemuBuild{ours.program, board}.measure(inputs).total);
  fmt::print("CMSIS-NN's outputs {}\n", agrees                  ? "equal the reference's"
                                        : writer.is_approximate ? "differ, since a mean was timed as an average pool"
                                                                : "differ from the reference's");
  return agrees || writer.is_approximate ? 0 : 1;
}

}  // namespace
}  // namespace convmill

int main(int count, char** words) try {
  if (count < 4) throw convmill::UsageError{"usage", "cmsis_nn_bench CHECKOUT MODEL TARGET [FLAG...]"};
  return convmill::compare(words[1], words[2], words[3], {words + 4, words + count});
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
