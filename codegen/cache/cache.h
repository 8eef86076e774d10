#pragma once

#include <filesystem>

#include "opsmith/base/files.h"
#include "opsmith/codegen/halide/launch_code.h"

namespace opsmith::detail {

/// The given folder; or else `OPSMITH_CACHE_DIR`, or `opsmith` in the user's cache folder. It is made if need
/// be, and only its owner can enter it. Empty if nothing is to be cached, which comes with a warning if the
/// environment names no folder, or others could put code into it.
std::filesystem::path cache_directory(const std::optional<std::filesystem::path>& given = std::nullopt);
/// `OPSMITH_CACHE_MEGABYTES`, or 1024 of them.
int64_t cache_limit_bytes();

/// Compiled kernels on disk, a file for each. Any number of threads and processes may share them: a file
/// appears whole or not at all. Trouble with the disk is never an error.
class KernelCache {
 public:
  /// Takes what `cache_directory` gives. With an empty one, it keeps nothing.
  explicit KernelCache(std::filesystem::path directory) : directory_(std::move(directory)) {}

  /// A damaged entry is a miss.
  std::optional<LaunchCode> find(const std::string& key) const;
  void store(const std::string& key, const LaunchCode& code) const;

  /// The folders inside it. An entry's name starts with a hash.
  static constexpr const char* kernels = "kernels";  // And whole models.
  static constexpr const char* plugins = "ops";
  static constexpr const char* tuning = "tuning";  // Its records are kept, so they are no entries.

  // Any other kind of entry, whose owner checks it. `map` throws if there is none.
  std::filesystem::path path_of(const char* folder, const std::string& name) const;
  SharedBytes map(const char* folder, const std::string& name) const;
  /// Returns whether it could.
  bool store(const char* folder, File entry) const;

  /// Deletes the entries that have gone unused for longest, until the rest fit.
  void trim(int64_t limit_bytes) const;

  struct Entry {
    std::filesystem::file_time_type last_use;
    std::filesystem::path path;
    int64_t bytes;
  };
  std::vector<Entry> entries() const;

 private:
  std::filesystem::path directory_;
};

/// The value of an environment variable, or else an empty text.
std::string environment(const char* name);

}  // namespace opsmith::detail
