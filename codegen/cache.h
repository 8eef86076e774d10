#pragma once

#include <filesystem>

#include "opsmith/base/files.h"
#include "opsmith/codegen/object.h"

namespace opsmith::detail {

/// `OPSMITH_CACHE_DIR`, or `opsmith` in the user's cache folder. Throws if the environment names neither.
std::filesystem::path cache_directory();
/// `OPSMITH_CACHE_MEGABYTES`, or 1024 of them.
int64_t cache_limit_bytes();

/// Compiled kernels on disk, a file for each. Any number of threads and processes may share them: a file
/// appears whole or not at all. Trouble with the disk is never an error.
class KernelCache {
 public:
  /// With an empty folder, it keeps nothing.
  explicit KernelCache(const std::filesystem::path& directory)
      : folder_(directory.empty() ? directory : directory / "kernels") {}

  /// A damaged entry is a miss.
  std::optional<LaunchCode> find(const std::string& key) const;
  void store(const std::string& key, const LaunchCode& code) const;

  /// Any other kind of entry, whose owner checks it. `map` throws if there is none.
  SharedBytes map(const std::string& key) const;
  void store(File entry) const;
  /// Deletes the entries that have gone unused for longest, until the rest fit.
  void trim(int64_t limit_bytes) const;

  struct Entry {
    std::filesystem::file_time_type last_use;
    std::filesystem::path path;
    int64_t bytes;
  };
  std::vector<Entry> entries() const;

 private:
  std::filesystem::path folder_;
};

/// The value of an environment variable, or else an empty text.
std::string environment(const char* name);

}  // namespace opsmith::detail
