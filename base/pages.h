#pragma once

// Memory that comes straight from the system, a page at a time.

#include <memory>
#include <string_view>

namespace opsmith::detail {

/// For weights and arenas, which last long. A large block gets huge pages, so that sweeping through it
/// takes few page faults and few entries of the TLB.
std::shared_ptr<void> allocate_lasting(size_t bytes);

/// Whether `OPSMITH_POISON=1` asks for arenas that show a kernel's stray reads and writes.
bool poisons_arenas();
/// Full of NaN, between pages that cannot be touched. It ends within a cache line of the second.
std::shared_ptr<void> allocate_poisoned(size_t bytes);

/// The first `bytes` of an open file, read-only. Null if that fails.
std::shared_ptr<void> map_pages(int descriptor, size_t bytes);
/// If `map_pages` gave these bytes, they stop counting as resident until they are next read.
void release_if_mapped(std::string_view bytes);

}  // namespace opsmith::detail
