#include "import/common/refusal.h"

#include "support/text.h"

namespace convmill::importer {
namespace {

std::string shortened(std::string_view name) {
  constexpr size_t longest = 300;
  return printable(name.substr(0, longest)) + (name.size() > longest ? "..." : "");
}

}  // namespace

std::string quote(std::string_view name) { return fmt::format("'{}'", shortened(name)); }

void UnsupportedOperators::add(std::string_view op, std::string_view user) {
  first_users_.emplace(shortened(op), user);
}

void UnsupportedOperators::refuse(const std::vector<std::string>& cut) const {
  if (first_users_.empty()) return;
  std::string list;
  for (const auto& [op, user] : first_users_) list += fmt::format("\n  {} ({})", op, user);
  ModelError error = refusal("the model uses operators that are not supported:{}", list);
  constexpr size_t most_listed = 20;
  if (cut.empty() || cut.size() > most_listed) throw std::move(error);
  std::string options;
  for (const std::string& name : cut) {
    options += " --output '";
    for (const char c : shortened(name)) options += c == '\'' ? std::string{R"('\'')"} : std::string{c};
    options += '\'';
  }
  throw std::move(error).hint("to compile the part before them, add{}", options);
}

}  // namespace convmill::importer
