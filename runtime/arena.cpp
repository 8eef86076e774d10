#include "opsmith/runtime/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "opsmith/base/algebra.h"
#include "opsmith/base/memory.h"

namespace opsmith::detail {

// Largest first, each in the lowest gap that it fits.
ArenaLayout lay_out(const std::vector<Block>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });

  ArenaLayout layout{.offsets = std::vector<std::optional<int64_t>>(blocks.size())};
  std::multimap<int64_t, Block> placed;
  for (const size_t i : order) {
    Block block = blocks[i];
    if (block.bytes <= 0) break;
    block.bytes = checked_add(block.bytes, cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
    int64_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (other.last_step < block.first_step || block.last_step < other.first_step) continue;
      if (checked_add(offset, block.bytes) <= start) break;
      offset = std::max(offset, start + other.bytes);
    }
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, checked_add(offset, block.bytes));
    placed.emplace(offset, block);
  }
  return layout;
}

std::byte* thread_arena(int64_t bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    memory.reset();
    capacity = 0;
    memory = allocate(bytes);
    capacity = bytes;
  }
  return static_cast<std::byte*>(memory.get());
}

}  // namespace opsmith::detail
