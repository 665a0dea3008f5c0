#include "driver/tuning.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {
namespace {

constexpr int tuning_format = 1;

int choice_number(const nlohmann::json& value, const std::string& where) {
  constexpr int most = 1000;
  if (!value.is_number_unsigned() || value > most)
    throw UsageError{where, "a choice must be a whole number from 0 to {}", most};
  return value.get<int>();
}

}  // namespace

std::map<std::string, int> Tuning::choices() const {
  std::map<std::string, int> result;
  for (const auto& [name, best] : layers) result[name] = best.choice;
  return result;
}

std::string fingerprint(std::string_view file, const graph::Graph& model) {
  std::string types;
  for (const graph::Port& input : model.inputs())
    types +=
        fmt::format("{} {};", name_of(model.type(input.value).dtype), fmt::join(model.type(input.value).shape, "x"));
  return fmt::format("{:016x}", stable_hash(types, stable_hash(file)));
}

Tuning read_tuning(const std::filesystem::path& file, const Tuning& blank) {
  const std::string where = printable(file.string());
  try {
    const nlohmann::json all = nlohmann::json::parse(read_file(file));
    if (const int64_t format = all.at("tuning_format").get<int64_t>(); format != tuning_format)
      throw UsageError{where, "it has format {}, and this release reads format {}", format, tuning_format};
    Tuning tuning{all.at("model").get<std::string>(), all.at("target").get<std::string>()};
    if (tuning.target != blank.target)
      throw UsageError{where, "it was made for the target {}, not {}", printable(tuning.target), blank.target};
    if (tuning.model != blank.model)
      throw UsageError{where, "it was made for another model, or for other input shapes"}.hint(
          "run `convmill tune` on this one, with another file");
    for (const nlohmann::json& choice : all.at("tried")) tuning.tried.insert(choice_number(choice, where));
    for (const auto& [name, best] : all.at("layers").get_ref<const nlohmann::json::object_t&>())
      tuning.layers[name] = {choice_number(best.at("choice"), where), best.at("share").get<double>()};
    return tuning;
  } catch (const nlohmann::json::exception& error) {
    throw UsageError{where, "it is not a tuning file: {}", printable(error.what())};
  }
}

void write_tuning(const std::filesystem::path& file, const Tuning& tuning) {
  nlohmann::json all{{"tuning_format", tuning_format},
                     {"model", tuning.model},
                     {"target", tuning.target},
                     {"tried", tuning.tried},
                     {"layers", nlohmann::json::object()}};
  for (const auto& [name, best] : tuning.layers) all["layers"][name] = {{"choice", best.choice}, {"share", best.share}};
  write_file(file, all.dump(1) + '\n');
}

}  // namespace convmill
