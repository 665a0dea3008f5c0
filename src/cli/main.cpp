#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <new>

#include "cli/commands.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

enum Status : uint8_t { bad_input = 2, missing_tool = 3, own_fault = 70 };

/// Adds an option that takes one of some words.
template <class Value>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Value& chosen,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&chosen, choices](const std::string& word) { chosen = choices.at(word); };
  return command.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(choices));
}

void add_model_options(CLI::App& command, Request& request) {
  command.add_option("MODEL", request.model, "A .tflite, .onnx or .relay file")->required();
  command.add_option("--target", request.options.target, "One of those that `convmill targets` lists")
      ->capture_default_str();
  command.add_option("--name", request.options.name,
                     "The prefix of every file, symbol and macro; by default the file's name");
  command
      .add_option("--input-shape", request.input_shapes,
                  "NAME=1x3x224x224[:TYPE] fixes a dynamic or untyped input; may repeat")
      ->allow_extra_args(false);
  command.add_option("--params", request.params, "A .npz or .params file that binds inputs to constants, by name");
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
  add_limit("--max-ram", request.options.max_ram, "the arena and the stack");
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
      ->check(CLI::Range(0, 1000))
      ->capture_default_str();
  command.add_option("--threads", request.options.for_target.threads, "How many threads share each layer, on x86")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  command.add_option("--accelerator", request.options.for_target.description,
                     "A JSON file with the sizes of an accelerator's array and memories");
  add_choice(command, "--requantize", request.options.for_target.requantizes, {{"exact", false}, {"hardware", true}},
             "How an accelerator's sums are scaled; by default exact, on the host core");
}

void add_input_options(CLI::App& command, Request& request) {
  command.add_option("--input", request.inputs, "A .npy, PNG or JPEG file; repeat it for each input, in order")
      ->allow_extra_args(false);
  const auto add_numbers = [&](const std::string& flag, std::vector<double>& numbers, const std::string& help) {
    command.add_option(flag, numbers, help + "; one number, or R,G,B")->delimiter(',')->allow_extra_args(false);
  };
  add_numbers("--mean", request.image.mean, "What to subtract from an image's pixels, which lie from 0 to 255");
  add_numbers("--scale", request.image.scale, "What to multiply them by after that");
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

int run(int argc, char** argv) {
  CLI::App app{"Compiles convolutions and CNNs ahead of time, to C that needs no runtime.", "convmill"};
  app.set_version_flag("--version", CONVMILL_VERSION);
  app.require_subcommand(1);
  Request request;
  int (*chosen)(const Request&) = nullptr;
  const auto add = [&](const std::string& name, const std::string& help, int (*action)(const Request&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->callback([&chosen, action] { chosen = action; });
    if (action != targets_command && action != operators_command) add_model_options(command, request);
    return command;
  };
  CLI::App& compile = add("compile", "Write the sources, the header and the manifest", compile_command);
  CLI::App& execute = add("run", "Run the generated code on .npy files or images", run_command);
  CLI::App& verify = add("verify", "Check the generated code against the reference, layer by layer", verify_command);
  CLI::App& bench = add("bench", "Time each layer of the generated code", bench_command);
  CLI::App& show = add("show", "Print one stage of the compilation", show_command);
  CLI::App& tune = add("tune", "Time other schedules, and write a file for --tuning", tune_command);
  add("targets", "List the targets, and what this machine can do with each", targets_command);
  add("operators", "List the operators that each format may use", operators_command);

  for (CLI::App* command : {&compile, &execute})
    command->add_option("-o,--output", request.folder, "The folder to write to")->required();
  tune.add_option("-o,--output", request.folder, "The tuning file, which is continued if it exists")->required();
  tune.add_option("--seconds", request.budget, "How long to search")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  for (CLI::App* command : {&compile, &execute, &verify, &bench, &show})
    command->add_option("--tuning", request.tuning, "A file that `convmill tune` wrote for this model and target");
  for (CLI::App* command : {&execute, &verify, &bench, &tune}) add_input_options(*command, request);
  execute.add_option("--labels", request.labels, "A file with a class's name on each line; prints the top five");
  for (CLI::App* command : {&verify, &bench, &tune})
    command->add_option("--seed", request.seed, "For the random inputs that stand in for --input");
  bench.add_option("--seconds", request.seconds, "How long to keep running")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  compile.add_option("--report", request.report, "Also write an HTML page on the layers, the arena and the loops");
  bench.add_flag("--json", request.json, "Print JSON");
  add_choice(
      show, "--stage", request.stage,
      {{"graph", Stage::graph}, {"loops", Stage::loops}, {"scheduled", Stage::scheduled}, {"source", Stage::source}},
      "What to print")
      ->required();

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_input;
  }
  return chosen(request);
}

/// Prints a message whose lines may hold text from a model.
int fail(std::string_view message, Status status) {
  for (size_t end = 0; !message.empty(); message.remove_prefix(std::min(end + 1, message.size()))) {
    end = std::min(message.find('\n'), message.size());
    fmt::print(stderr, "{}\n", printable(message.substr(0, end)));
  }
  return status;
}

}  // namespace
}  // namespace convmill

int main(int argc, char** argv) {
  using namespace convmill;
  try {
    return run(argc, argv);
  } catch (const ToolError& error) {
    return fail(error.what(), missing_tool);
  } catch (const Error& error) {
    return fail(error.what(), bad_input);
  } catch (const std::system_error& error) {
    return fail(fmt::format("convmill: error: {}", error.what()), bad_input);
  } catch (const std::bad_alloc&) {
    return fail("convmill: error: the model needs more memory than this machine will give", bad_input);
  } catch (const std::exception& error) {
    return fail(fmt::format("convmill: internal error, please report it: {}", error.what()), own_fault);
  }
}
