#pragma once

// Memory is idle during the multiplies, so each register tile prefetches its part of the next block of B: a
// cache line or two in each iteration of its loop, since a burst would stall.

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

struct Prefetches {
  Body at_the_start;  // Where the iterations are too short to hide them.
  std::function<Body(const Dim& iteration)> in_each_iteration;
};

/// After the last block of K, the next is the first of the next task along the nest's grid.
Prefetches prefetches_of(const MatmulBlocking& blocking, const KBlock& block, const TilePlace& tile,
                         LoopNest& nest, const Machine& machine);

/// Asks for the part of C that MR of a task's rows will write, if that is likely to be in no cache.
Body prefetch_c(const MatmulBlocking& blocking, const Dim& first_row);

}  // namespace opsmith::detail
