// Temporaries share one arena. Each is a rectangle of steps by bytes, and only those that overlap in steps
// need different bytes:
//
//   offset   step 0   1   2   3
//      0          A   A   C   C
//     64              B   B

#include "opsmith/runtime/plan/arena.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "opsmith/base/algebra.h"
#include "opsmith/base/memory.h"
#include "opsmith/base/pages.h"

namespace opsmith::detail {

namespace {

/// Finds the blocks whose lifetimes overlap a given one, without looking at the others: a segment tree over
/// the steps.
class Timeline {
 public:
  explicit Timeline(int steps)
      : leaves_(std::bit_ceil<size_t>(steps)), covering_(2 * leaves_), starting_(2 * leaves_) {}

  void add(size_t block, const Lifetime& life) {
    for_each_span(life.first_step, life.last_step, [&](size_t span) { covering_[span].push_back(block); });
    for (size_t span = leaves_ + life.first_step; span > 0; span /= 2) starting_[span].push_back(block);
  }

  /// Those that are live at its first step, and those that start later within it.
  std::vector<size_t> overlapping(const Lifetime& life) const {
    std::vector<size_t> found;
    const auto take = [&](const std::vector<size_t>& blocks) {
      found.insert(found.end(), blocks.begin(), blocks.end());
    };
    for (size_t span = leaves_ + life.first_step; span > 0; span /= 2) take(covering_[span]);
    for_each_span(life.first_step + 1, life.last_step, [&](size_t span) { take(starting_[span]); });
    return found;
  }

 private:
  template <class Visit>
  void for_each_span(int first, int last, const Visit& visit) const {
    for (size_t low = leaves_ + first, high = leaves_ + last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) visit(low++);
      if (high % 2 == 1) visit(--high);
    }
  }

  size_t leaves_;
  std::vector<std::vector<size_t>> covering_;
  std::vector<std::vector<size_t>> starting_;
};

/// Puts each block in turn in the lowest gap that it fits.
ArenaLayout place_in_order(const std::vector<Lifetime>& blocks, const std::vector<size_t>& order, int steps) {
  ArenaLayout layout{.offsets = std::vector<std::optional<int64_t>>(blocks.size())};
  Timeline placed(steps);
  for (const size_t i : order) {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const size_t other : placed.overlapping(blocks[i])) {
      taken.emplace_back(layout.offsets[other].value_or(0), blocks[other].bytes);
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, bytes] : taken) {
      if (checked_add(offset, blocks[i].bytes) <= start) break;
      offset = std::max(offset, start + bytes);
    }
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, checked_add(offset, blocks[i].bytes));
    placed.add(i, blocks[i]);
  }
  return layout;
}

}  // namespace

ArenaLayout lay_out(std::vector<Lifetime> blocks) {
  std::vector<size_t> order;
  std::vector<int64_t> live(1);  // First the change at each step, and then its running total.
  for (size_t i = 0; i < blocks.size(); ++i) {
    auto& [bytes, first_step, last_step] = blocks[i];
    if (bytes <= 0 || last_step < first_step) continue;
    bytes = checked_add(bytes, cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
    order.push_back(i);
    live.resize(std::max<size_t>(live.size(), last_step + 2));
    live[first_step] = checked_add(live[first_step], bytes);
    live[last_step + 1] = checked_add(live[last_step + 1], -bytes);
  }
  std::partial_sum(live.begin(), live.end(), live.begin(), checked_add);
  const int64_t bound = std::ranges::max(live);
  const auto steps = static_cast<int>(live.size());

  // Largest first is usually as good as can be. Where it is not, the blocks that ended up too high go first.
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return blocks[i].bytes; });
  ArenaLayout best = place_in_order(blocks, order, steps);
  ArenaLayout last = best;
  constexpr size_t most_placements = 10000;  // A resize waits for these: a few milliseconds.
  constexpr int64_t near_enough = 20;        // Within a twentieth of the bound.
  const size_t attempts = std::clamp<size_t>(most_placements / (order.size() + 1), 4, 32);
  for (size_t attempt = 0; attempt < attempts && best.bytes - bound > bound / near_enough; ++attempt) {
    std::ranges::stable_partition(order, [&](size_t i) {
      return last.offsets[i].value_or(0) + blocks[i].bytes > std::midpoint(bound, last.bytes - 1);
    });
    last = place_in_order(blocks, order, steps);
    if (last.bytes < best.bytes) best = last;
  }
  best.most_live_bytes = bound;
  return best;
}

std::byte* thread_arena(int64_t bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local int64_t capacity = 0;
  if (poisons_arenas()) {
    memory = allocate_poisoned(bytes);
  } else if (bytes > capacity) {
    memory.reset();
    capacity = 0;
    memory = allocate(bytes);
    capacity = bytes;
  }
  return static_cast<std::byte*>(memory.get());
}

}  // namespace opsmith::detail
