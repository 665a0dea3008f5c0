#include "cli/request.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

/// Adds an option that takes one of some words.
template <class Value>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Value& chosen,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&chosen, choices](const std::string& word) { chosen = choices.at(word); };
  std::vector<std::string> words;
  for (const auto& [word, value] : choices) words.push_back(word);
  return command.add_option_function<std::string>(flag, choose, help)
      ->check(CLI::IsMember(words).description(""))
      ->type_name(fmt::format("{}", fmt::join(words, "|")));
}

void add_model_options(CLI::App& command, Request& request) {
  command.add_option("MODEL", request.model, "A .tflite, .onnx or .relay file")->required();
  command.add_option(
      "--target", request.options.target,
      "One of those that `convmill targets` lists, or a Cortex-M core as -mcpu names it; by default native");
  command.add_option("--name", request.options.name,
                     "The prefix of every file, symbol and macro; by default the file's name");
  command
      .add_option("--input-shape", request.input_shapes,
                  "Fixes a dynamic or untyped input, as in data=1x3x224x224[:int8]; may repeat")
      ->allow_extra_args(false);
  command.add_option("--params", request.params, "A .npz or .params file that binds inputs to constants, by name");
  command.add_option("--signature", request.signature,
                     "Which signature to compile, of a .tflite file that has several");
  command
      .add_option("--output", request.outputs,
                  "Makes a named tensor an output, in place of the model's own; may repeat")
      ->allow_extra_args(false);
  command
      .add_option("--state", request.states,
                  "Feeds an output to an input at the next call, starting from zeros; may repeat")
      ->allow_extra_args(false);
  add_choice(command, "--io", request.options.ports_in_arena, {{"separate", false}, {"arena", true}},
             "Where the inputs and outputs lie; by default separate");
  add_choice(command, "--optimize", request.options.for_target.optimize,
             {{"speed", Optimize::speed}, {"ram", Optimize::ram}, {"flash", Optimize::flash}},
             "What to favour; by default speed");
  const auto add_limit = [&](const std::string& flag, std::optional<int64_t>& limit, const std::string& what) {
    const auto set = [&limit, flag](uint64_t bytes) {
      if (bytes > INT64_MAX) throw CLI::ValidationError{flag, "a size cannot be negative"};
      limit = bytes;
    };
    command.add_option_function<uint64_t>(flag, set, "The most bytes for " + what + ", such as 50000 or 64K")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
        ->type_name("SIZE");
  };
  add_limit("--max-ram", request.options.max_ram, "the arena, the stack, the inputs and the outputs");
  add_limit("--max-flash", request.options.max_flash, "the weights and the code");
  add_choice<std::optional<Precision>>(
      command, "--precision", request.options.for_target.precision,
      {{"float32", Precision::float32},
       {"tf32", Precision::tf32},
       {"float16", Precision::float16},
       {"bfloat16", Precision::bfloat16}},
      "The arithmetic inside a float network; by default the model's own, and tf32 on tensor cores that have it");
  command
      .add_option("--tile", request.options.for_target.tile,
                  "On x86 or a GPU, give every layer its N-th other schedule")
      ->check(CLI::Range(0, 1000));
  command
      .add_option("--threads", request.options.for_target.threads,
                  "How many threads share each layer, on x86 and Arm64")
      ->check(CLI::Range(1, 256));
  command.add_option("--accelerator", request.options.for_target.description,
                     "A JSON file with the sizes of an accelerator's array and memories");
  add_choice(command, "--requantize", request.options.for_target.requantizes, {{"exact", false}, {"hardware", true}},
             "How an accelerator's sums are scaled; by default exact, on the host core");
}

void add_input_options(CLI::App& command, Request& request) {
  command
      .add_option("--input", request.inputs, "A .npy, .npz, PNG, JPEG or BMP file; repeat it for each input, in order")
      ->allow_extra_args(false);
  const auto add_numbers = [&](const std::string& flag, std::vector<double>& numbers, const std::string& help) {
    command.add_option(flag, numbers, help + "; one number, or R,G,B")->delimiter(',')->allow_extra_args(false);
  };
  add_numbers("--mean", request.image.mean, "What to subtract from an image's pixels, which lie from 0 to 255");
  add_numbers("--scale", request.image.scale, "What to multiply them by after that");
  add_numbers("--background", request.image.background,
              "What shows through an image's transparent pixels, by default 255");
  command
      .add_option_function<double>(
          "--crop", [&request](double share) { request.image.crop = share; },
          "Keep an image's proportions, and this share of its middle")
      ->check(CLI::Validator{[](const std::string& text) {
                               const double share = std::strtod(text.c_str(), nullptr);
                               return std::string{share >= 0.01 && share <= 1 ? "" : "it must be from 0.01 to 1"};
                             },
                             ""});
  command.add_flag("--bgr", request.image.bgr, "Put an image's blue channel first");
}

void add_commands(CLI::App& app, Request& request) {
  const auto add = [&](const std::string& name, int (*action)(const Request&), const std::string& help,
                       const std::vector<std::string>& examples = {}) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->group("Commands");
    command.callback([&request, action] { request.command = action; });
    if (examples.empty()) return command;
    add_model_options(command, request);
    std::string footer = "Examples:";
    for (const std::string& example : examples) footer += fmt::format("\n  convmill {} {}", name, example);
    return *command.footer(footer);
  };
  CLI::App& compile =
      add("compile", compile_command, "Write the sources, the header and the manifest",
          {"resnet.onnx -o out --report resnet.html", "kws.tflite -o out --target cortex-m4 --max-ram 16K"});
  CLI::App& execute =
      add("run", run_command, "Run the generated code on .npy files or images",
          {"kws.tflite --input features.npy -o out", "mobilenet.tflite --input cat.jpg --labels labels.txt -o out"});
  CLI::App& verify = add("verify", verify_command, "Check the generated code against the reference, layer by layer",
                         {"kws.tflite --target cortex-m55", "resnet.onnx --target cuda-sm90a --precision float16"});
  CLI::App& bench = add("bench", bench_command, "Time each layer of the generated code, or model its cycles",
                        {"resnet.onnx --threads 4", "kws.tflite --target cortex-m4 --json"});
  CLI::App& show = add("show", show_command, "Print one stage of the compilation",
                       {"kws.tflite --stage graph",
                        "conv.relay --input-shape data=1x9x8x64 --input-shape kernel=3x3x64x64 --stage loops"});
  CLI::App& tune = add("tune", tune_command, "Time other schedules, and write a file for --tuning",
                       {"resnet.onnx -o resnet.tuning.json --seconds 120"});
  add("targets", targets_command, "List the targets, and what this machine can do with each");
  add("operators", operators_command, "List the operators that each format may use");
  add("cache", cache_command, "Show the cache of built code")
      .add_flag("--clear", request.clears, "Remove every entry first");

  for (CLI::App* command : {&compile, &execute})
    command->add_option("-o", request.folder, "The folder to write to")->required();
  tune.add_option("-o", request.folder, "The tuning file, which is continued if it exists")->required();
  tune.add_option("--seconds", request.budget, "How long to search; by default 300")->check(CLI::NonNegativeNumber);
  for (CLI::App* command : {&compile, &execute, &verify, &bench, &show})
    command->add_option("--tuning", request.tuning, "A file that `convmill tune` wrote for this model and target");
  for (CLI::App* command : {&execute, &verify, &bench, &tune}) add_input_options(*command, request);
  execute.add_flag("--stream", request.stream,
                   "Make a call for each index along the first axis of the inputs, and stack the outputs");
  execute.add_option("--labels", request.labels, "A file with a class's name on each line; prints the top five");
  for (CLI::App* command : {&verify, &bench, &tune})
    command->add_option("--seed", request.seed, "For the random inputs that stand in for --input");
  bench.add_option("--seconds", request.seconds, "How long to keep running; by default 1")
      ->check(CLI::Range(0.0, 3600.0));
  compile.add_option("--report", request.report, "Also write an HTML page on the layers, the arena and the loops");
  add_choice(compile, "--package", request.package,
             {{"arduino", LibraryFormat::arduino}, {"zephyr", LibraryFormat::zephyr}},
             "Write a library for Arduino and PlatformIO, or a Zephyr module");
  add_choice(verify, "--stage", request.stage, {{"scheduled", Stage::scheduled}, {"source", Stage::source}},
             "What to check: the loops, on the interpreter, or by default the generated source");
  bench.add_flag("--json", request.json, "Print JSON");
  add_choice(show, "--stage", request.stage,
             {{"graph", Stage::graph},
              {"loops", Stage::loops},
              {"schedule", Stage::schedule},
              {"scheduled", Stage::scheduled},
              {"threads", Stage::threads},
              {"source", Stage::source}},
             "What to print")
      ->required();
}

/// In the help, in place of CLI11's names for their types.
void name_values(CLI::App& command) {
  const std::map<std::string, std::vector<std::string>> options{
      {"FILE", {"MODEL", "--params", "--accelerator", "--tuning", "--input", "--labels", "--report"}},
      {"NAME", {"--target", "--name", "--signature", "--output"}},
      {"OUT=IN", {"--state"}},
      {"NAME=SHAPE", {"--input-shape"}},
      {"N", {"--tile", "--threads", "--seed", "--seconds", "--mean", "--scale", "--background", "--crop"}},
      {command.get_name() == "tune" ? "FILE.json" : "DIR", {"-o"}}};
  for (const auto& [value, names] : options)
    for (const std::string& name : names)
      if (CLI::Option* option = command.get_option_no_throw(name)) option->option_text(value);
}

/// CLI11 would only say that a command is required.
void check_command(CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  const std::optional<std::string> meant = nearest_word(word, names);
  throw UsageError{"convmill", "there is no command '{}'", printable(word)}.hint(
      "{}", meant ? "did you mean " + *meant + "?" : "see `convmill --help`");
}

}  // namespace

std::optional<Request> parse_request(const std::vector<std::string>& words) {
  CLI::App app{"Compiles convolutions and CNNs ahead of time, to C or CUDA that needs no runtime.", "convmill"};
  app.set_version_flag("--version", CONVMILL_VERSION);
  app.require_subcommand(1);

  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  Request request;
  add_commands(app, request);
  for (CLI::App* command : app.get_subcommands({})) name_values(*command);
  app.footer(R"(Examples:
  convmill compile kws.tflite -o out --target cortex-m4
  convmill run resnet.onnx --input cat.jpg --labels labels.txt -o out
  convmill bench resnet.onnx

`convmill COMMAND --help` lists a command's options.)");

  if (words.empty()) throw UsageError{"convmill", "it needs a command\n\n{}", app.help()};
  check_command(app, words.front());
  try {
    app.parse(std::vector<std::string>{words.rbegin(), words.rend()});
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return {};
  } catch (const CLI::ParseError& error) {
    throw UsageError{"convmill", "{}", error.what()}.hint("see `convmill {}--help`",
                                                          words.front().starts_with('-') ? "" : words.front() + " ");
  }
  return request;
}

}  // namespace convmill
