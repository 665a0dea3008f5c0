#include "support/cache.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <ostream>
#include <set>

#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace convmill {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view entry_extension = ".convmill-entry";
constexpr uint32_t default_megabytes = 4000;
/// This keeps a look through the folder short.
constexpr size_t most_entries = 10'000;

std::string_view from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_folder() {
  if (const fs::path chosen = from_environment("CONVMILL_CACHE"); !chosen.empty()) return fs::absolute(chosen);
  if (const fs::path shared = from_environment("XDG_CACHE_HOME"); shared.is_absolute()) return shared / "convmill";
  const fs::path home = from_environment("HOME");
  return home.is_absolute() ? home / ".cache/convmill" : "";
}

uintmax_t cache_limit() {
  const std::string_view text = from_environment("CONVMILL_CACHE_MB");
  uint32_t megabytes = default_megabytes;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  if (!text.empty() && (error != std::errc{} || end != text.end()))
    throw UsageError{"CONVMILL_CACHE_MB", "'{}' is not a whole number of megabytes", printable(text)};
  return uintmax_t{megabytes} * 1'000'000;
}

/// Whatever can be read of a folder's list.
std::vector<fs::directory_entry> listing_of(const fs::path& folder) {
  std::vector<fs::directory_entry> all;
  std::error_code failure;
  for (fs::directory_iterator at{folder, failure}; at != fs::directory_iterator{}; at.increment(failure))
    all.push_back(*at);
  return all;
}

}  // namespace

Cache::Cache() : folder_{cache_folder()}, limit_{folder_.empty() ? 0 : cache_limit()} {}

fs::path Cache::file_of(std::string_view key) const { return folder_ / (digest(key) + std::string{entry_extension}); }

std::optional<Blob> Cache::get(std::string_view key) const {
  const std::optional<Blob> entry = limit_ > 0 ? Blob::mapped(file_of(key)) : std::nullopt;
  const size_t trailer = key.size() + digest("").size();
  if (!entry || entry->bytes().size() < trailer) return {};
  Blob content = entry->first(entry->bytes().size() - trailer);
  if (!entry->bytes().ends_with(std::string{key} + digest(content.bytes()))) return {};
  std::error_code is_read_only;
  fs::last_write_time(file_of(key), fs::file_time_type::clock::now(), is_read_only);
  return content;
}

void Cache::put(std::string_view key, std::string_view content) const {
  if (content.size() >= limit_) return;
  // Entries hold the user's weights, and code that will run.
  std::error_code failure;
  if (fs::create_directories(folder_, failure)) fs::permissions(folder_, fs::perms::owner_all, failure);
  try {
    const TemporaryFolder draft{folder_};
    write_files(draft.path(), {{"entry", [&](std::ostream& out) { out << content << key << digest(content); }}});
    fs::permissions(draft.path() / "entry", fs::perms::owner_read | fs::perms::owner_write, failure);
    fs::rename(draft.path() / "entry", file_of(key), failure);
  } catch (const UsageError&) {
    return;
  }
}

std::vector<Cache::Entry> Cache::entries() const {
  std::vector<Entry> all;
  for (const fs::directory_entry& each : listing_of(folder_)) {
    std::error_code is_gone;
    const Entry entry{each.path(), each.file_size(is_gone), each.last_write_time(is_gone)};
    if (!is_gone && entry.file.extension() == entry_extension) all.push_back(entry);
  }
  std::ranges::sort(all, std::greater{}, &Entry::used);
  return all;
}

void Cache::keep(uintmax_t bytes) const {
  std::error_code failure;
  uintmax_t total = 0;
  size_t count = 0;
  for (const Entry& entry : entries()) {
    total += entry.bytes;
    ++count;
    if (total >= bytes || count > most_entries) fs::remove(entry.file, failure);
  }
  // A process that was killed leaves its draft.
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours{1};
  for (const fs::directory_entry& each : listing_of(folder_))
    if (TemporaryFolder::has_name_of(each.path()) && each.last_write_time(failure) < long_ago)
      fs::remove_all(each.path(), failure);
}

void Cache::trim() const {
  if (limit_ > 0) keep(limit_);
}

void Cache::clear() const { keep(0); }

void Cache::make_file(std::string_view key, const fs::path& file, const std::function<void()>& make) const {
  if (const std::optional<Blob> known = get(key)) {
    write_files(file.parent_path(), {{file.filename(), [&](std::ostream& out) { out << known->bytes(); }}});
    fs::permissions(file, fs::perms::owner_exec, fs::perm_options::add);
    return;
  }
  make();
  if (const std::optional<Blob> made = Blob::mapped(file)) put(key, made->bytes());
  trim();
}

std::string digest_of_files(const fs::path& folder, const std::function<bool(const fs::path&)>& counts) {
  std::set<std::string> lines;
  for (const fs::directory_entry& each : fs::recursive_directory_iterator{folder})
    if (each.is_regular_file() && (!counts || counts(each.path())))
      lines.insert(each.path().lexically_relative(folder).string() + ' ' + digest(read_file(each.path())));
  return fmt::format("{}", fmt::join(lines, "\n"));
}

}  // namespace convmill
