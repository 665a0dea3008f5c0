#include "emit/firmware.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "emit/c_kernel.h"
#include "support/error.h"
#include "support/text.h"

namespace convmill {
namespace {

/// One inference on inputs of zeros.
std::string example_sketch(const Program& program) {
  const bool has_state = program.state_bytes > 0;
  std::string buffers = "alignas(@ARENA_ALIGN) static unsigned char arena[@ARENA_SIZE > 0 ? @ARENA_SIZE : 1];\n",
              arguments;
  if (has_state) buffers += "alignas(@ARENA_ALIGN) static unsigned char state[@STATE_SIZE];\n";
  for (size_t k = 0; k < program.ports.size(); ++k) {
    const std::string name = program.port_name(k);
    buffers +=
        fmt::format(fmt::runtime(program.ports[k].offset ? "static {0} *const {1} = ({0} *)(arena + @{2}_OFFSET);\n"
                                                         : "static {0} {1}[@{2}_SIZE];\n"),
                    c_type(program.ports[k].type.dtype), name, upper_case(name));
    arguments += name + ", ";
  }
  return with_prefix(
      fmt::format(R"(// Runs {0} once a second, and prints the time and the start of its first output.
#include <{0}.h>

{1}
void setup() {{
  Serial.begin(115200);
{2}}}

void loop() {{
  // Fill the inputs here. {0}.h has their shapes and scales.
  const unsigned long start = micros();
  const int status = @run({3}{4});
  const unsigned long time = micros() - start;
  Serial.print(status == 0 ? "microseconds: " : "failed after microseconds: ");
  Serial.println(time);
  for (int k = 0; k < @OUTPUT0_SIZE && k < 16; ++k) Serial.println((double)output0[k]);
  delay(1000);
}}
)",
                  program.name, buffers, has_state ? "  @reset(state);\n" : "", arguments, program.memories()),
      program.name);
}

/// The Arduino tools read library.properties, and PlatformIO library.json.
std::vector<OutputFile> arduino_files(const Program& program) {
  const std::string& name = program.name;
  const std::string sentence = fmt::format("The model {}, compiled by convmill for {}.", name, program.target);
  const nlohmann::ordered_json platformio{{"name", name},           {"version", "1.0.0"}, {"description", sentence},
                                          {"headers", name + ".h"}, {"frameworks", "*"},  {"platforms", "*"}};
  return {{"library.properties",
           fmt::format("name={0}\nversion=1.0.0\nauthor=convmill\nmaintainer=convmill\nsentence={1}\nparagraph=\n"
                       "category=Data Processing\nurl=\narchitectures=*\nincludes={0}.h\n",
                       name, sentence)},
          {"library.json", platformio.dump(1) + '\n'},
          {fmt::format("examples/run_{0}/run_{0}.ino", name), example_sketch(program)}};
}

std::vector<OutputFile> zephyr_files(const Program& program, const std::vector<std::string>& sources) {
  const std::string option = "CONVMILL_" + upper_case(program.name);
  // Without FPU, Zephyr takes a float ABI that leaves out Helium.
  const std::string needs = program.target == "c" ? "" : "\tdepends on CPU_CORTEX_M\n";
  const bool needs_fpu = std::ranges::count(program.dialect.cflags, "-mfloat-abi=hard") > 0;
  return {{"zephyr/module.yml",
           fmt::format("name: \"{}\"\nbuild:\n  cmake: zephyr\n  kconfig: zephyr/Kconfig\n", program.name)},
          {"zephyr/Kconfig",
           fmt::format("config {}\n\tbool \"The model {}, compiled by convmill for {}\"\n\tdefault y\n{}{}", option,
                       program.name, program.target, needs, needs_fpu ? "\timply FPU\n" : "")},
          {"zephyr/CMakeLists.txt",
           fmt::format("if(CONFIG_{})\n  zephyr_include_directories(../src)\n  zephyr_library_named(convmill_{})\n"
                       "  zephyr_library_sources(../{})\nendif()\n",
                       option, program.name, fmt::join(sources, " ../"))}};
}

}  // namespace

void make_library(Package& package, const Program& program, LibraryFormat format) {
  if (!program.stack_bytes && program.target != "c")
    throw UsageError{"--package", "{} is no target for firmware", program.target}.hint(
        "give a Cortex-M or `c` as --target");
  for (OutputFile& file : package.files) file.name.insert(0, "src/");
  for (std::string& source : package.sources) source.insert(0, "src/");
  for (OutputFile& file :
       format == LibraryFormat::arduino ? arduino_files(program) : zephyr_files(program, package.sources))
    package.files.push_back(std::move(file));
}

}  // namespace convmill
