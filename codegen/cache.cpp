// An entry is a hash of its key and the rest, a line of JSON, and the object.

#include "opsmith/codegen/cache.h"

#include <algorithm>
#include <charconv>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/plan_json.h"

namespace opsmith::detail {

namespace fs = std::filesystem;

namespace {

void note_use(const fs::path& entry) {
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_directory() {
  if (const fs::path own = environment("OPSMITH_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path shared = environment("XDG_CACHE_HOME"); !shared.empty()) return shared / "opsmith";
  if (const fs::path home = environment("HOME"); !home.empty()) return home / ".cache" / "opsmith";
  fail("there is nowhere to cache compiled code; expected OPSMITH_CACHE_DIR or HOME to be set");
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
  if (folder_.empty()) return std::nullopt;
  std::string contents;
  try {
    contents = read_file(folder_ / key);
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string rest = contents.substr(std::min(key.size(), contents.size()));
  if (!contents.starts_with(content_hash(key + rest))) return std::nullopt;
  note_use(folder_ / key);
  const size_t line_end = rest.find('\n');
  const Json json = Json::parse(rest.substr(0, line_end));
  return LaunchCode{launch_from_json(json).variants, json.at("rule"), rest.substr(line_end + 1)};
}

void KernelCache::store(const std::string& key, const LaunchCode& code) const {
  if (folder_.empty()) return;
  Json json = launch_to_json({code.variants});
  json["rule"] = code.rule;
  const std::string rest = dump(json) + "\n" + code.object;
  store({key, content_hash(key + rest) + rest});
}

SharedBytes KernelCache::map(const std::string& key) const {
  note_use(folder_ / key);
  return map_file(folder_ / key);
}

void KernelCache::store(File entry) const {
  try {
    write_files(folder_, {std::move(entry)});
  } catch (const Error&) {
    warn_once(
        formatted("cannot write to the cache in {}, so kernels will be compiled again next time; "
                  "OPSMITH_CACHE_DIR moves it",
                  folder_.string()));
  }
}

std::vector<KernelCache::Entry> KernelCache::entries() const {
  std::vector<Entry> found;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    // The folder may be one of the user's own, so only names that we give count.
    const std::string name = file->path().filename();
    const bool is_key = name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
    std::error_code gone;  // Another process may be trimming too.
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone && (is_key || name.starts_with(".opsmith-"))) {
      found.push_back({file->last_write_time(gone), file->path(), bytes});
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
