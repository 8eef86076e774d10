#include "opsmith/base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "opsmith/base/memory.h"

namespace opsmith::detail {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

struct MappedFiles {
  std::mutex mutex;
  std::map<const char*, const char*> starts_by_end;
};

/// Never destroyed, since a static object of the user's may hold a model.
MappedFiles& mapped_files() {
  static auto* files = new MappedFiles;
  return *files;
}

}  // namespace

std::shared_ptr<void> allocate_lasting(size_t bytes) {
  if (bytes < huge_page) return allocate(bytes);
  const size_t reserved = bytes + huge_page;  // What alignment skips is never touched.
  void* const block = mmap(nullptr, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) fail("cannot allocate {} bytes", bytes);
  void* start = block;
  size_t room = reserved;
  std::align(huge_page, bytes, start, room);
  madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {start, [=](void*) { munmap(block, reserved); }};
}

bool poisons_arenas() {
  static const char* const setting = std::getenv("OPSMITH_POISON");
  static const bool is_on = setting != nullptr && std::string_view(setting) == "1";
  return is_on;
}

std::shared_ptr<void> allocate_poisoned(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t room = (bytes + page - 1) / page * page;
  const size_t reserved = room + (2 * page);
  auto* const block =
      static_cast<char*>(mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (block == MAP_FAILED) fail("cannot allocate {} bytes", bytes);
  std::shared_ptr<void> owner(block, [=](void*) { munmap(block, reserved); });
  if (mprotect(block + page, room, PROT_READ | PROT_WRITE) != 0) fail("cannot allocate {} bytes", bytes);
  std::memset(block + page, 0xFF, room);
  return {std::move(owner), block + page + ((room - bytes) / cache_line_bytes * cache_line_bytes)};
}

std::shared_ptr<void> map_pages(int descriptor, size_t bytes) {
  void* const block = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, bytes, MADV_HUGEPAGE);
  const char* const start = static_cast<const char*>(block);
  const std::scoped_lock lock(mapped_files().mutex);
  mapped_files().starts_by_end[start + bytes] = start;
  return {block, [=](void*) {
            const std::scoped_lock unmapping(mapped_files().mutex);
            mapped_files().starts_by_end.erase(start + bytes);
            munmap(block, bytes);
          }};
}

void release_if_mapped(std::string_view bytes) {
  const std::scoped_lock lock(mapped_files().mutex);
  const auto file = mapped_files().starts_by_end.lower_bound(bytes.end());
  if (file == mapped_files().starts_by_end.end() || std::less()(bytes.begin(), file->second)) return;
  // A read may have mapped the pages round it too, as far as a huge page reaches.
  const auto [end, start] = *file;
  const size_t first = (bytes.begin() - start) / huge_page * huge_page;
  const size_t last =
      std::min<size_t>((bytes.end() - start + huge_page - 1) / huge_page * huge_page, end - start);
  madvise(const_cast<char*>(start + first), last - first, MADV_DONTNEED);
}

}  // namespace opsmith::detail
