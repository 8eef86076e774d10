#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace opsmith::detail {

/// Memory that is needed from one step of a plan to another, both included.
struct Lifetime {
  int64_t bytes;
  int first_step;
  int last_step;
};

struct ArenaLayout {
  std::vector<std::optional<int64_t>> offsets;  // Each on a cache line. An empty block has none.
  int64_t bytes = 0;
  int64_t most_live_bytes = 0;  // What no layout can do with less than.
};

/// Places blocks so that only those that are never needed together share memory.
ArenaLayout lay_out(std::vector<Lifetime> blocks);

/// At least `bytes` of the calling thread's own memory, valid until it asks again.
/// It only grows, so a steady run allocates nothing.
std::byte* thread_arena(int64_t bytes);

}  // namespace opsmith::detail
