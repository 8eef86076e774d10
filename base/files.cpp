#include "opsmith/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <random>

#include "opsmith/base/pages.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

std::error_code last_error() { return {errno, std::generic_category()}; }

size_t size_of_file(const fs::path& path) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  return size;
}

void read_into(void* memory, size_t size, const fs::path& path) {
  const OpenFile file(std::fopen(path.c_str(), "rb"));
  if (!file || std::fread(memory, 1, size, file.get()) != size) {
    fail("cannot read {}: {}", path.string(), last_error().message());
  }
}

/// At no time can anyone read it who could not read the file that it is to replace.
std::FILE* create_in_place_of(const fs::path& replaced, const fs::path& path, bool is_private) {
  constexpr mode_t owner_only = S_IRUSR | S_IWUSR;
  struct stat old = {};
  const bool inherits = !is_private && stat(replaced.c_str(), &old) == 0;
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        is_private || inherits ? owner_only : DEFFILEMODE);
  if (file < 0) return nullptr;
  if (inherits) {
    // Only root can give a file away. The group's rights must not pass to another group.
    const bool keeps_group = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
    fchmod(file, old.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
  }
  return fdopen(file, "wb");
}

std::error_code write_new_file(const fs::path& path, const File& source, Durability durability) {
  // So that a mapped piece is never resident all at once.
  static constexpr size_t chunk_bytes = size_t{2} << 20;
  // Whole, aligned chunks let the system cache the file in huge pages, from which weights are read faster.
  std::vector<char> buffer(source.pieces.empty() ? 0 : chunk_bytes);
  const OpenFile file(create_in_place_of(path.parent_path() / source.name, path, source.is_private));
  if (file && !buffer.empty()) std::setvbuf(file.get(), buffer.data(), _IOFBF, buffer.size());
  const auto write = [&](std::string_view bytes) {
    for (; !bytes.empty(); bytes.remove_prefix(std::min(chunk_bytes, bytes.size()))) {
      const std::string_view chunk = bytes.substr(0, chunk_bytes);
      if (std::fwrite(chunk.data(), 1, chunk.size(), file.get()) != chunk.size()) return false;
      release_if_mapped(chunk);
    }
    return true;
  };
  const bool written = file && write(source.contents) && std::ranges::all_of(source.pieces, write) &&
                       std::fflush(file.get()) == 0 &&
                       (durability == Durability::past_a_crash || fsync(fileno(file.get())) == 0);
  return written ? std::error_code() : last_error();
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::string contents(size_of_file(path), '\0');
  read_into(contents.data(), contents.size(), path);
  return contents;
}

SharedBytes read_shared(const fs::path& path) {
  const size_t size = size_of_file(path);
  const std::shared_ptr<void> memory = allocate_lasting(size);
  read_into(memory.get(), size, path);
  return {{static_cast<const char*>(memory.get()), size}, memory};
}

SharedBytes map_file(const fs::path& path) {
  const size_t size = size_of_file(path);
  if (size == 0) return {};
  const OpenFile file(std::fopen(path.c_str(), "rb"));
  const std::shared_ptr<void> memory = file ? map_pages(fileno(file.get()), size) : nullptr;
  if (!memory) fail("cannot read {}: {}", path.string(), last_error().message());
  return {{static_cast<const char*>(memory.get()), size}, memory};
}

fs::path temporary_name(const fs::path& directory) {
  static std::atomic<int> count;
  // Processes in different containers can share a folder, and have the same id.
  static const uint32_t salt = std::random_device()();
  return directory / formatted(".opsmith-{}-{:x}-{}.tmp", getpid(), salt, ++count);
}

void write_files(const fs::path& directory, const std::vector<File>& files, Durability durability) {
  std::vector<fs::path> temporaries;
  const auto check = [&](const std::error_code& error, const fs::path& path) {
    if (!error) return;
    std::error_code ignored;
    for (const fs::path& temporary : temporaries) fs::remove(temporary, ignored);
    const bool is_full = error == std::errc::no_space_on_device || error == std::errc::file_too_large ||
                         error.value() == EDQUOT;
    fail("cannot write {}: {}; {}", path.string(), error.message(),
         is_full ? "any earlier file is as it was" : "expected a folder that can be written to");
  };
  std::error_code error;
  fs::create_directories(directory, error);
  check(error, directory);
  for (const File& file : files) {
    const fs::path path = directory / file.name;
    // The one ordinary way for a rename to fail, after others had already replaced their files.
    if (fs::is_directory(path, error)) check(std::make_error_code(std::errc::is_a_directory), path);
    // Renaming would replace a device or a pipe, not write to it.
    if (fs::is_other(path, error)) check(std::make_error_code(std::errc::operation_not_supported), path);
    temporaries.push_back(temporary_name(directory));
    check(write_new_file(temporaries.back(), file, durability), path);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    fs::rename(temporaries[i], directory / files[i].name, error);
    check(error, directory / files[i].name);
  }
}

}  // namespace opsmith::detail
