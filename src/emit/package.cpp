#include "emit/package.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <fstream>

#include "emit/c_kernel.h"
#include "emit/cuda_source.h"
#include "emit/header.h"
#include "emit/source.h"
#include "emit/weights.h"
#include "support/text.h"

namespace convmill {
namespace {

using Json = nlohmann::ordered_json;

constexpr int manifest_format = 1;

Json describe(const ProgramPort& port) {
  Json entry{{"name", port.name}, {"dtype", name_of(port.type.dtype)}, {"shape", port.type.shape}};
  if (port.type.quantization) {
    entry["scale"] = port.type.scale();
    entry["zero_point"] = port.type.zero_point();
  }
  if (port.offset) entry["offset"] = *port.offset;
  if (port.is_batched) entry["batched"] = true;
  return entry;
}

Json describe(const Step& step) {
  Json entry{{"name", step.name},
             {"operators", step.operators},
             {"shape", step.result.shape},
             {"macs", step.macs},
             {"instructions", mnemonics(step.kernel)},
             {"strategy", step.strategy},
             {"declined", Json::array()},
             {"fallback", step.fallback ? Json(*step.fallback) : Json(nullptr)}};
  for (const auto& [strategy, reason] : step.declined)
    entry["declined"].push_back({{"strategy", strategy}, {"reason", reason}});
  if (step.runs > 1) entry["runs"] = step.runs;
  if (step.pace) entry["bands"] = step.pace->count;
  if (step.remarks.on_host) entry["host"] = *step.remarks.on_host;
  if (step.remarks.scalar) entry["scalar"] = *step.remarks.scalar;
  if (step.remarks.is_approximate) entry["exact"] = false;
  if (step.remarks.warning) entry["warning"] = *step.remarks.warning;
  return entry;
}

std::string manifest(const Program& program, const Package& package) {
  Json all{{"format", manifest_format},
           {"name", program.name},
           {"target", program.target},
           {"header", program.name + ".h"},
           {"sources", package.sources},
           {"cflags", package.cflags},
           {"ldflags", package.ldflags},
           {"inputs", Json::array()},
           {"outputs", Json::array()},
           {"arena_bytes", program.arena_bytes},
           {"arena_align", program.arena_align},
           {"weight_bytes", program.weight_bytes()},
           {"layers", Json::array()}};
  if (package.weights_file) all["weights_file"] = *package.weights_file;
  if (program.stack_bytes) all["stack_bytes"] = *program.stack_bytes;
  for (size_t k = 0; k < program.ports.size(); ++k)
    all[k < program.input_count ? "inputs" : "outputs"].push_back(describe(program.ports[k]));
  for (const auto& [output, count] : program.row_counts) all["outputs"][output]["rows_output"] = count;
  if (program.state_bytes > 0) all["state_bytes"] = program.state_bytes;
  for (const Step& step : program.steps) all["layers"].push_back(describe(step));
  return all.dump(1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace

Package make_package(const Program& program, size_t most_units) {
  const bool is_cuda = program.dialect.is_cuda;
  Source source = is_cuda ? Source{cuda_source(program)} : c_source(program, most_units);
  Package package{{}, {program.name + (is_cuda ? ".cu" : ".c")}, program.dialect.cflags, source.ldflags};
  for (const std::string& flag : program.dialect.ldflags) package.ldflags.push_back(with_prefix(flag, program.name));
  if (program.threads > 1) {
    package.cflags.emplace_back("-fopenmp");
    package.ldflags.emplace_back("-fopenmp");
  }
  package.files.emplace_back(program.name + ".h", c_header(program));
  if (program.epilogue) package.files.emplace_back(program.name + ".cuh", cuda_epilogue_header(program));
  package.files.emplace_back(package.sources[0], std::move(source.text));
  for (size_t k = 0; k < source.units.size(); ++k) {
    package.sources.push_back(fmt::format("{}-unit{}.c", program.name, k + 1));
    package.files.emplace_back(package.sources.back(), std::move(source.units[k]));
  }
  for (OutputFile& file : Weights{program}.files()) {
    if (file.name.ends_with(".c"))
      package.sources.push_back(file.name);
    else
      package.weights_file = file.name;
    package.files.push_back(std::move(file));
  }
  if (const auto& companion = program.dialect.companion)
    package.files.emplace_back(program.name + companion->first, companion->second(program));
  package.manifest = manifest(program, package);
  package.files.emplace_back(program.name + ".json", package.manifest);
  return package;
}

bool is_generated_source(const std::filesystem::path& file, const std::string& name) {
  const auto is_named = [&](const char* ending) { return file.filename() == name + ending; };
  if (!std::ranges::any_of(std::array{".c", "_weights.c", "_weights.c.bin", ".cu", ".cuh"}, is_named)) return false;
  std::ifstream text{file};
  std::string banner;
  std::getline(text, banner);
  return banner.find(" by convmill") != std::string::npos && banner.find(' ' + name + ',') != std::string::npos;
}

bool is_system_header(const std::string& name) {
  constexpr std::string_view names =
      " assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg "
      "stdatomic"
      " stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype"
      " alloca endian features malloc newlib pthread sched strings unistd"
      " arm_acle arm_mve arm_neon cpuid cuda cuda_bf16 cuda_fp16 cuda_runtime cuda_runtime_api immintrin mma omp "
      "wasm_simd128 ";
  return names.find(' ' + lower_case(name) + ' ') != std::string_view::npos;
}

}  // namespace convmill
