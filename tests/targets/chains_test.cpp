#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/resource.h>

#include <regex>

#include "driver/host.h"
#include "driver/verify.h"
#include "graph/networks.h"
#include "graph/reference.h"
#include "ir/interpret.h"
#include "ir/walk.h"
#include "support/error.h"
#include "targets/sanitized.h"

namespace convmill {
namespace {

using namespace graph;

const Element small_integers = quantized(DType::int8, 0.1F, -9);

ValueId sliding_conv(Network& net, ValueId data, int64_t channels, int64_t taps, const Slide& rows) {
  const ValueId filter = net.constant({channels, taps, 1, net.shape(data)[3]});
  return net.add(Conv2d{rows}, {data, filter});
}

/// Windows of every sort over a tall, narrow image, with residuals, branches, gates and joins among them.
Network tall_network(unsigned seed, const Element& element) {
  Network net{seed, element};
  const int64_t height = 4 * net.between(2, 12) + net.between(0, 3) / 3;
  const bool has_planes = net.between(0, 3) == 0;
  std::vector made{has_planes ? net.add(Transpose{{0, 2, 3, 1}}, {net.input({1, 3, height, 2})})
                              : net.input({1, height, 2, net.between(1, 3)})};
  for (int64_t left = net.between(1, 7); left > 0; --left) {
    const ValueId last = made.back();
    const Shape shape = net.shape(last);
    const ValueId alike = *std::ranges::find(made, shape, [&](ValueId id) { return net.shape(id); });
    const int64_t taps = net.between(1, 4);
    Slide rows{std::max<int64_t>(net.between(-1, 3), 1), net.between(4, 8) / 4, net.between(0, taps - 1)};
    rows.pad_after = std::max(net.between(0, taps - 1), rows.span(taps) - shape[1] - rows.pad_before);
    const Slide plain{rows.stride, 1, std::min(rows.pad_before, taps - 1), taps - 1};
    switch (net.between(0, 9)) {
      case 0: made.push_back(net.add(Pool2d{Pool2d::Kind::max, taps, 1, plain}, {last})); break;
      case 1: made.push_back(net.add(Pool2d{Pool2d::Kind::average, taps, 1, plain, {}, seed % 2 == 0}, {last})); break;
      case 2:
        made.push_back(seed % 3 == 0 ? net.add(Pad{{0, 0, 0, 1}, {0, 0, 1, 2}}, {last})
                                     : net.add(Concat{3}, {last, alike}));
        break;
      case 3: made.push_back(net.add(Binary{Binary::Kind::multiply}, {last, net.input({1, 1, 1, shape[3]})})); break;
      case 4:
      case 5: made.push_back(net.add(Binary{}, {net.conv(last, shape[3], 3), alike})); break;
      case 6: {
        const ValueId long_way = net.conv(sliding_conv(net, last, 4, 3, {2, 1, 1, 1}), 2, 3);
        made.push_back(net.add(Binary{}, {sliding_conv(net, last, 2, 1, {2}), long_way}));
        break;
      }
      default: made.push_back(sliding_conv(net, last, net.between(1, 6), taps, rows));
    }
  }
  net.finish({has_planes ? net.add(Transpose{{0, 3, 1, 2}}, {made.back()}) : made.back()});
  if (net.between(0, 5) == 0) net.finish({made[made.size() / 2]});
  return net;
}

/// Interprets a whole int8 program in one arena, so that tensors which share bytes really do.
std::vector<Array> interpret_in_arena(const Program& program, const std::vector<Array>& inputs) {
  Array arena{DType::int8, {program.arena_bytes}};
  std::ranges::fill(arena.elements<int8_t>(), 0x5a);
  const ir::Buffer bytes = ir::make_buffer("bytes", DType::int8, arena.shape());
  const auto offset_of = [&](const Location& location) {
    const auto* port = std::get_if<InPort>(&location);
    return port != nullptr ? program.ports[port->index].offset.value() : std::get<InArena>(location).offset;
  };
  const auto run = [&](const ir::Kernel& kernel, const std::vector<Location>& places) {
    ir::Instruction whole{.meaning = kernel.body};
    ir::Call call{&whole};
    for (size_t k = 0; k < places.size(); ++k) {
      const ir::Buffer& parameter = kernel.parameters[k];
      if (parameter->data) continue;
      whole.operands.push_back({ir::Role::inout, parameter, strides_of(parameter->shape)});
      call.arguments.emplace_back(ir::View{{bytes, {offset_of(places[k])}}, strides_of(parameter->shape)});
    }
    ir::interpret({call}, {{bytes->name, arena}});
  };
  for (size_t k = 0; k < inputs.size(); ++k)
    std::ranges::copy(inputs[k].elements<int8_t>(), &arena.elements<int8_t>()[offset_of(InPort{k})]);
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const auto chain = std::ranges::find(program.chains, k, &Turns::first);
    if (chain != program.chains.end()) run(chain->loop, chain->arguments);
    if (!program.steps[k].pace) run(program.steps[k].kernel, program.steps[k].arguments);
  }
  std::vector<Array> outputs;
  for (size_t k = inputs.size(); k < program.ports.size(); ++k) {
    const TensorType& type = program.ports[k].type;
    outputs.emplace_back(type.dtype, type.shape, arena.bytes().substr(offset_of(InPort{k}), type.bytes()));
  }
  return outputs;
}

CompileOptions for_ram(const std::string& target) {
  return {.target = target, .ports_in_arena = true, .for_target = {.optimize = Optimize::ram}};
}

RC_GTEST_PROP(Chains, KeepTheResultsUnderAnyLimitThatCanBeMet, ()) {
  const unsigned seed = *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<unsigned>());
  Network net = tall_network(seed, small_integers);
  const std::vector<Array> inputs = random_inputs(net.graph, seed), expected = evaluate(net.graph, inputs);
  CompileOptions options{.target = "c", .ports_in_arena = true};
  const Program whole = compile(net.graph, options).program, least = compile(net.graph, for_ram("c")).program;
  RC_ASSERT(whole.chains.empty());
  RC_ASSERT(least.arena_bytes <= whole.arena_bytes);
  RC_ASSERT(interpret_in_arena(least, inputs) == expected);

  options.max_ram = net.between(least.arena_bytes, whole.arena_bytes);
  const Program limited = compile(net.graph, options).program;
  RC_ASSERT(limited.arena_bytes <= *options.max_ram);
  RC_ASSERT(interpret_in_arena(limited, inputs) == expected);
}

RC_GTEST_PROP(Chains, GoAlongAnImageOfOneRow, (unsigned seed)) {
  Network net{seed, small_integers};
  ValueId value = net.input({1, 1, 8 * net.between(20, 30), 1});
  for (int64_t left = net.between(2, 4); left > 0; --left) {
    const int64_t taps = net.between(1, 5);
    const Slide across{net.between(1, 2), 1, net.between(0, taps - 1), net.between(0, taps - 1)};
    value = net.add(Conv2d{{}, across}, {value, net.constant({left > 1 ? 16 : 1, 1, taps, net.shape(value)[3]})});
    if (left > 1 && net.between(0, 1) == 0) value = net.add(Pool2d{Pool2d::Kind::max, 1, taps, {}, across}, {value});
  }
  net.finish({value});
  const Program least = compile(net.graph, for_ram("c")).program;
  RC_ASSERT(!least.chains.empty());
  const std::vector<Array> inputs = random_inputs(net.graph, seed);
  RC_ASSERT(interpret_in_arena(least, inputs) == evaluate(net.graph, inputs));
}

TEST(Chains, AreTheDefaultOnAMicrocontrollerWhereTheySaveMuchForLittle) {
  const auto planned = [](int64_t side, int64_t later_layers) {
    Network net{1, small_integers};
    ValueId value = net.add(Pool2d{Pool2d::Kind::max, 4, 4, {4}, {4}}, {net.conv(net.input({1, side, side, 4}), 32)});
    for (int64_t k = 0; k < later_layers; ++k) value = net.conv(value, 32, 3);
    return compile(net.finish({value}), {.target = "cortex-m4"}).program;
  };
  // The first result alone has 128 KiB.
  EXPECT_LT(planned(64, 3).arena_bytes, 48 << 10);
  EXPECT_THAT(planned(8, 0).chains, testing::IsEmpty());
}

TEST(Chains, AreVerifiedAndTimedLayerByLayerAsCompiledCode) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    Network net{seed, seed == 0 ? small_integers : Element{}};
    const ValueId skip = net.conv(net.input({1, 24, 7, 3}), 8, 3);
    const ValueId sum = net.add(Binary{}, {net.conv(net.conv(skip, 16), 8, 3), skip});
    net.finish({net.add(Pool2d{Pool2d::Kind::max, 3, 3, {2, 1, 1, 1}, {2, 1, 1, 1}}, {sum})});
    CompileOptions options = for_ram(seed != 1 ? "c" : "native");
    options.ports_in_arena = seed < 2;
    const Compilation compilation = compile(net.graph, options);
    ASSERT_FALSE(compilation.program.chains.empty());
    setenv("CC", sanitizing_compiler, 1);
    const HostBuild build{compilation};
    unsetenv("CC");
    const std::vector<Array> inputs = random_inputs(net.graph, seed);
    EXPECT_EQ(first_difference(compilation, inputs, build.trace(inputs)), std::nullopt);
    EXPECT_THAT(build.time(inputs, 0).layers, testing::Each(testing::Gt(0)));
  }
}

/// 16 rows of 256 bytes, through three layers that keep that size.
Network even_network() {
  Network net{0, small_integers};
  net.finish({net.conv(net.conv(net.conv(net.input({1, 16, 16, 16}), 16), 16, 3), 16)});
  return net;
}

TEST(Chains, WorkInPlaceWithAFewRowsToSpare) {
  const Network net = even_network();
  EXPECT_EQ(compile(net.graph, {.target = "c", .ports_in_arena = true}).program.arena_bytes, 2 * 16 * 256);
  EXPECT_LE(compile(net.graph, for_ram("c")).program.arena_bytes, (16 + 4) * 256);
}

/// The most memory that the process has held so far.
int64_t peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

/// A list for each branch of those that are live beside it would take over 500 MiB.
TEST(Arena, IsPlannedInLittleMemoryWhenThousandsOfTensorsAreLive) {
  constexpr int64_t count = 8000;
  Network net;
  const ValueId data = net.input({1, 4});
  std::vector<ValueId> branches;
  for (int64_t k = 0; k < count; ++k) branches.push_back(net.add(Clamp{0, static_cast<float>(k + 1)}, {data}));
  const Layering layering = group_layers(net.finish({net.add(Concat{0}, branches)}));
  const auto plans_within = [&](int64_t mebibytes) {
    const int64_t before = peak_mebibytes();
    return plan_arena(net.graph, layering, {}).bytes == 16 * count && peak_mebibytes() - before < mebibytes;
  };
  EXPECT_EXIT(_exit(plans_within(150) ? 0 : 1), testing::ExitedWithCode(0), "");  // a child starts a new peak
}

TEST(Limits, ThatCannotBeMetGiveTheLeastThatCan) {
  const Network net = even_network();
  for (const auto limit : {&CompileOptions::max_ram, &CompileOptions::max_flash}) {
    CompileOptions options{.target = "x86-avx2"};
    options.*limit = 100;
    try {
      compile(net.graph, options);
      ADD_FAILURE() << "it fits in 100 bytes";
    } catch (const ModelError& error) {
      std::smatch least;
      ASSERT_TRUE(std::regex_search(error.message(), least, std::regex{"the smallest needs ([0-9]+)"}));
      options.*limit = std::stoll(least[1]);
    }
    const Program program = compile(net.graph, options).program;
    EXPECT_LE(limit == &CompileOptions::max_ram ? program.arena_bytes : program.weight_bytes(), options.*limit);
    options.*limit = (options.*limit).value_or(0) - 1;
    EXPECT_THROW(compile(net.graph, options), ModelError);
  }
}

TEST(Limits, OnFlashLeaveTheLargerWeightsToTheBusiestLayer) {
  Network net;
  const ValueId pooled = net.add(Pool2d{.rows = {2}, .columns = {2}}, {net.conv(net.input({1, 32, 32, 64}), 64, 3)});
  net.finish({net.conv(pooled, 64, 3)});
  constexpr int64_t direct = int64_t{9} * 64 * 64 * 4, winograd = 4 * direct;
  CompileOptions options{.target = "x86-avx2"};
  EXPECT_EQ(compile(net.graph, options).program.weight_bytes(), 2 * winograd);
  options.max_flash = 2 * winograd;
  EXPECT_EQ(compile(net.graph, options).program.weight_bytes(), winograd + direct);
}

}  // namespace
}  // namespace convmill
