#include "opsmith/base/files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <random>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OpenFile = std::unique_ptr<std::FILE, CloseFile>;

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_new_file(const fs::path& path, const std::string& contents) {
  const OpenFile file(std::fopen(path.c_str(), "wb"));
  const bool written = file &&
                       std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                       std::fflush(file.get()) == 0;
  return written ? std::error_code() : last_error();
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  std::string contents(size, '\0');
  const OpenFile file(std::fopen(path.c_str(), "rb"));
  if (!file || std::fread(contents.data(), 1, size, file.get()) != size) {
    fail("cannot read {}: {}", path.string(), last_error().message());
  }
  return contents;
}

SharedBytes map_file(const fs::path& path) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  if (size == 0) return {};
  const OpenFile file(std::fopen(path.c_str(), "rb"));
  void* const memory = file ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0) : MAP_FAILED;
  if (memory == MAP_FAILED) fail("cannot read {}: {}", path.string(), last_error().message());
  return {{static_cast<const char*>(memory), size}, {memory, [size](void* block) { munmap(block, size); }}};
}

fs::path temporary_name(const fs::path& directory) {
  static std::atomic<int> count;
  // Processes in different containers can share a folder, and have the same id.
  static const uint32_t salt = std::random_device()();
  return directory / formatted(".opsmith-{}-{:x}-{}.tmp", getpid(), salt, ++count);
}

void write_files(const fs::path& directory, const std::vector<File>& files) {
  std::vector<fs::path> temporaries;
  const auto check = [&](const std::error_code& error, const fs::path& path) {
    if (!error) return;
    std::error_code ignored;
    for (const fs::path& temporary : temporaries) fs::remove(temporary, ignored);
    fail("cannot write {}: {}; expected a folder that can be written to", path.string(), error.message());
  };
  std::error_code error;
  fs::create_directories(directory, error);
  check(error, directory);
  for (const File& file : files) {
    const fs::path path = directory / file.name;
    // The one ordinary way for a rename to fail, after others had already replaced their files.
    if (fs::is_directory(path, error)) check(std::make_error_code(std::errc::is_a_directory), path);
    temporaries.push_back(temporary_name(directory));
    check(write_new_file(temporaries.back(), file.contents), path);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    fs::rename(temporaries[i], directory / files[i].name, error);
    check(error, directory / files[i].name);
  }
}

}  // namespace opsmith::detail
