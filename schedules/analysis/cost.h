#pragma once

// What work costs, in the time of one vector instruction. It is the same for every target, since they share a
// plan: a vector has the 16 lanes of a panel, and a core starts two instructions in a cycle.

#include <algorithm>
#include <cmath>

#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/panels.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Of an instruction for each of `elements`.
inline double vector_cost(double elements) { return elements / panel_width; }

/// The share of the lanes that a run of `length` elements fills.
inline double lane_share(double length) {
  return length < 1 ? 1 : length / (panel_width * std::ceil(length / panel_width));
}

/// Of a load and a store of each, in L2.
inline double copy_cost(double elements) { return 4 * vector_cost(elements); }

/// Of reading or writing a byte, where `footprint` bytes pass between two uses of it. Caches do not fill at
/// one stroke, so it rises evenly with the logarithm from one level to the next.
inline double byte_cost(double footprint) {
  struct Level {
    double bytes;
    double cost;
  };
  // L2, twice that, a share of L3, and memory. The last stands for the paging that gigabytes would bring on.
  constexpr Level levels[] = {
      {l2_bytes * 0.75, 0.02}, {l2_bytes * 2.0, 0.12}, {8 << 20, 0.15}, {64 << 20, 0.3}, {1 << 30, 2}};
  if (footprint <= levels[0].bytes) return levels[0].cost;
  for (const Level* level = levels; level + 1 != std::end(levels); ++level) {
    if (footprint > level[1].bytes) continue;
    return std::lerp(level->cost, level[1].cost,
                     std::log(footprint / level->bytes) / std::log(level[1].bytes / level->bytes));
  }
  return std::end(levels)[-1].cost;
}

/// The same from one launch to the next, where even a small tensor may be in another core's cache.
inline double stored_byte_cost(double bytes) { return std::max(byte_cost(bytes), 0.06); }

/// Of starting the threads on a kernel and waiting for the last, which is a microsecond or two.
inline constexpr double launch_cost = 6000;

/// Of all of a group's arithmetic.
double arithmetic_cost(const Group& group, const Batches& batches = {});

/// Of the bytes that it reads and writes, if it is a launch of its own.
double memory_cost(const Group& group);

/// Its shuffles, and reading or writing memory in short pieces, which is slow beyond the caches.
inline double transpose_cost(double elements) {
  constexpr double bytes_each = 8;  // An f32, read and written.
  return (3 * copy_cost(elements)) + (elements * bytes_each * byte_cost(elements * bytes_each / 2));
}

}  // namespace opsmith::detail
