#include "opsmith/codegen/halide/footprint.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>
#include <string_view>

namespace opsmith::detail {
namespace {

/// Only segments that are never written, so every page equals its file's.
int drop_clean_pages(dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
  if (std::string_view(library->dlpi_name).find("/libHalide") == std::string_view::npos) return 0;
  const auto page = static_cast<uintptr_t>(getpagesize());
  for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t first = (library->dlpi_addr + segment.p_vaddr + page - 1) / page * page;
    const uintptr_t end = (library->dlpi_addr + segment.p_vaddr + segment.p_filesz) / page * page;
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0 || end <= first) continue;
    madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);  // NOLINT(performance-no-int-to-ptr)
  }
  return 0;
}

}  // namespace

void make_room_for(const std::vector<Array>& weights) {
  size_t bytes = 0;
  for (const Array& weight : weights) bytes += weight.byte_size();
  if (bytes <= size_t{16} << 20) return;
  malloc_trim(0);
  dl_iterate_phdr(drop_clean_pages, nullptr);
}

}  // namespace opsmith::detail
