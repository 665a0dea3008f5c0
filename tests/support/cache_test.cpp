#include "support/cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>

#include "support/files.h"

namespace convmill {
namespace {

namespace fs = std::filesystem;

std::string entry_of(const Cache& cache, std::string_view key) {
  const std::optional<Blob> found = cache.get(key);
  return found ? std::string{found->bytes()} : "absent";
}

TEST(Cache, AnyDamageIsAMiss) {
  const TemporaryFolder folder;
  const Cache cache{folder.path() / "new", 1000};
  cache.put("key", "content");
  EXPECT_EQ(entry_of(cache, "key"), "content");
  EXPECT_EQ(fs::status(cache.folder()).permissions(), fs::perms::owner_all);
  const fs::path file = cache.entries().at(0).file;
  const std::string whole = read_file(file);
  for (size_t at = 0; at < whole.size(); ++at) {
    for (const std::string& damaged : {whole.substr(0, at), std::string{whole}.replace(at, 1, "~")}) {
      write_file(file, damaged);
      EXPECT_EQ(entry_of(cache, "key"), "absent") << damaged;
    }
  }
}

TEST(Cache, WhatWentUnusedLongestMakesRoom) {
  const TemporaryFolder folder;
  const Cache cache{folder.path(), 2500};
  const std::string content(1000, 'x');
  for (const char* key : {"first", "second"}) cache.put(key, content);
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours{2};
  for (const Cache::Entry& entry : cache.entries()) fs::last_write_time(entry.file, long_ago);
  const TemporaryFolder abandoned{folder.path()}, in_use{folder.path()};
  fs::last_write_time(abandoned.path(), long_ago);

  EXPECT_EQ(entry_of(cache, "first"), content);
  cache.put("third", content);
  cache.put("too large", std::string(3000, 'x'));
  cache.trim();
  for (const char* key : {"first", "third"}) EXPECT_EQ(entry_of(cache, key), content);
  for (const char* key : {"second", "too large"}) EXPECT_EQ(entry_of(cache, key), "absent");
  EXPECT_FALSE(fs::exists(abandoned.path()));
  EXPECT_TRUE(fs::exists(in_use.path()));
}

TEST(Cache, AWriteThatFailsLeavesNothing) {
  const TemporaryFolder folder;
  const Cache cache{folder.path(), 1'000'000};
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit nearly_full{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &nearly_full);
  cache.put("key", std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace convmill
