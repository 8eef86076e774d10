// An entry is a hash of its key and the rest, a line of JSON, and the object.

#include "opsmith/codegen/cache/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/plan/plan_json.h"

namespace opsmith::detail {

namespace fs = std::filesystem;

namespace {

void note_use(const fs::path& entry) {
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
}

std::vector<fs::path> contents_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    paths.push_back(file->path());
  }
  return paths;
}

/// The cache may be in a folder of the user's own, so only names that we give count.
bool is_entry(const fs::path& path) {
  constexpr size_t hash_digits = 32;
  const std::string name = path.filename();
  const std::string hash = name.substr(0, name.find_first_of(".-"));
  return name.starts_with(".opsmith-") ||
         (hash.size() == hash_digits && hash.find_first_not_of("0123456789abcdef") == std::string::npos);
}

bool is_inner_folder(const fs::path& path) {
  const fs::path name = path.filename();
  return name == KernelCache::kernels || name == KernelCache::plugins || name == KernelCache::tuning;
}

enum class Access : uint8_t { owner_writes, others_could_write, others_can_write };

/// Makes the folder, or closes it to others if it is this user's and holds only what `is_ours`.
Access make_private(const fs::path& folder, bool (*is_ours)(const fs::path&)) {
  const auto is_trusted = [](const struct stat& file) {
    return file.st_uid == geteuid() || file.st_uid == 0;
  };
  mkdir(folder.c_str(), S_IRWXU);
  struct stat link = {};
  struct stat own = {};
  // One that could not be made holds nothing, and storing will say so.
  if (lstat(folder.c_str(), &link) != 0 || stat(folder.c_str(), &own) != 0) return Access::owner_writes;
  if (!is_trusted(link) || !is_trusted(own)) return Access::others_can_write;
  const bool is_open = (own.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  // A sticky folder, such as /tmp, is meant to be shared.
  const bool is_closed_now = (own.st_mode & (S_IRWXG | S_IRWXO)) != 0 && (own.st_mode & S_ISVTX) == 0 &&
                             S_ISDIR(own.st_mode) && own.st_uid == geteuid() &&
                             std::ranges::all_of(contents_of(folder), is_ours) &&
                             chmod(folder.c_str(), own.st_mode & S_IRWXU) == 0;
  return !is_open        ? Access::owner_writes
         : is_closed_now ? Access::others_could_write
                         : Access::others_can_write;
}

/// Returns whether the code in it can be trusted now.
bool secure(const fs::path& directory) {
  std::error_code ignored;
  fs::create_directories((directory / "").parent_path().parent_path(), ignored);
  Access access = make_private(directory, is_inner_folder);
  for (const char* folder : {KernelCache::kernels, KernelCache::plugins}) {
    if (access != Access::others_can_write) {
      access = std::max(access, make_private(directory / folder, is_entry));
    }
  }
  if (access == Access::owner_writes) return true;
  if (access == Access::others_can_write) return false;
  // Anyone may have planted what is there.
  const KernelCache cache(directory);
  for (const KernelCache::Entry& entry : cache.entries()) fs::remove(entry.path, ignored);
  return cache.entries().empty();
}

fs::path default_directory() {
  if (const fs::path own = environment("OPSMITH_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path shared = environment("XDG_CACHE_HOME"); !shared.empty()) return shared / "opsmith";
  if (const fs::path home = environment("HOME"); !home.empty()) return home / ".cache" / "opsmith";
  warn_once("there is nowhere to cache compiled code; expected OPSMITH_CACHE_DIR or HOME to be set");
  return {};
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_directory(const std::optional<fs::path>& given) {
  fs::path directory = given ? *given : default_directory();
  if (directory.empty() || secure(directory)) return directory;
  warn_once(
      formatted("other users can write to the cache in {}, so it is not used; expected a folder that only "
                "you can write to, in OPSMITH_CACHE_DIR or `cache_dir`",
                directory.string()));
  return {};
}

int64_t cache_limit_bytes() {
  const std::string text = environment("OPSMITH_CACHE_MEGABYTES");
  int megabytes = 1024;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || *end != '\0' || megabytes < 0)) {
    fail("OPSMITH_CACHE_MEGABYTES: got `{}`, expected a whole number from 0 up", text);
  }
  return int64_t{megabytes} << 20;
}

std::optional<LaunchCode> KernelCache::find(const std::string& key) const {
  std::string contents;
  try {
    contents = read_file(path_of(kernels, key));
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string rest = contents.substr(std::min(key.size(), contents.size()));
  if (!contents.starts_with(content_hash(key + rest))) return std::nullopt;
  note_use(path_of(kernels, key));
  const size_t line_end = rest.find('\n');
  const Json json = Json::parse(rest.substr(0, line_end));
  return LaunchCode{launch_from_json(json).variants, json.at("rule"), rest.substr(line_end + 1)};
}

void KernelCache::store(const std::string& key, const LaunchCode& code) const {
  if (directory_.empty()) return;
  Json json = launch_to_json({code.variants});
  json["rule"] = code.rule;
  const std::string rest = dump(json) + "\n" + code.object;
  store(kernels, {key, content_hash(key + rest) + rest});
}

fs::path KernelCache::path_of(const char* folder, const std::string& name) const {
  return directory_.empty() ? fs::path() : directory_ / folder / name;
}

SharedBytes KernelCache::map(const char* folder, const std::string& name) const {
  note_use(path_of(folder, name));
  return map_file(path_of(folder, name));
}

bool KernelCache::store(const char* folder, File entry) const {
  if (directory_.empty()) return false;
  entry.is_private = true;
  try {
    write_files(directory_ / folder, {std::move(entry)});
    return true;
  } catch (const Error&) {
    warn_once(
        formatted("cannot write to the cache in {}, so kernels will be compiled again next time; "
                  "OPSMITH_CACHE_DIR moves it",
                  directory_.string()));
    return false;
  }
}

std::vector<KernelCache::Entry> KernelCache::entries() const {
  std::vector<Entry> found;
  if (directory_.empty()) return found;
  for (const char* folder : {kernels, plugins}) {
    for (const fs::path& path : contents_of(directory_ / folder)) {
      std::error_code gone;  // Another process may be trimming too.
      const auto bytes = static_cast<int64_t>(fs::file_size(path, gone));
      if (!gone && is_entry(path)) found.push_back({fs::last_write_time(path, gone), path, bytes});
    }
  }
  return found;
}

void KernelCache::trim(int64_t limit_bytes) const {
  std::vector<Entry> all = entries();
  std::ranges::sort(all, std::greater(), &Entry::last_use);
  int64_t total = 0;
  for (const Entry& entry : all) {
    total += entry.bytes;
    // A fresh temporary file is one that another process is still writing.
    const bool is_in_use = entry.path.extension() == ".tmp" &&
                           fs::file_time_type::clock::now() - entry.last_use < std::chrono::hours(1);
    if (std::error_code ignored; total > limit_bytes && !is_in_use) fs::remove(entry.path, ignored);
  }
}

}  // namespace opsmith::detail
