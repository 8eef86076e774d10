#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace opsmith::detail {

struct File {
  std::string name;
  std::string contents;
  std::vector<std::string_view> pieces = {};  // These follow, and are not copied first.
  bool is_private = false;                    // Otherwise it has the mode of any file that it replaces.
};

std::string read_file(const std::filesystem::path& path);

/// What an `.osm` file starts with.
inline constexpr std::string_view model_magic = "opsmith\n";

/// Read-only bytes, and what keeps them in memory.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

/// A copy, which stays as it is whatever becomes of the file.
SharedBytes read_shared(const std::filesystem::path& path);
/// Its pages are read when they are first touched, and shared with other processes.
SharedBytes map_file(const std::filesystem::path& path);

/// Waiting for the disk is slow, and not worth it for what can be made again.
enum class Durability : uint8_t { past_a_crash, past_a_power_cut };

/// Creates `directory` if need be, and puts the files in it. All are written in full under temporary names
/// before any is renamed into place, so a failure leaves the earlier files as they were.
void write_files(const std::filesystem::path& directory, const std::vector<File>& files,
                 Durability durability = Durability::past_a_crash);

/// A name in `directory` that no other thread or process is using.
std::filesystem::path temporary_name(const std::filesystem::path& directory);

}  // namespace opsmith::detail
