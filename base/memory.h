#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "opsmith/base/text.h"

namespace opsmith::detail {

inline constexpr int64_t cache_line_bytes = 64;

/// Uninitialised memory that starts on a cache line.
inline std::shared_ptr<void> allocate(size_t bytes) {
  void* memory = std::aligned_alloc(cache_line_bytes, ((bytes / cache_line_bytes) + 1) * cache_line_bytes);
  if (memory == nullptr) fail("cannot allocate {} bytes", bytes);
  return {memory, [](void* block) { std::free(block); }};
}

}  // namespace opsmith::detail
