#pragma once

// Memory is idle during a contraction's multiplies, so each tile asks for its part of the next block of the
// packed factor: a cache line or two in each turn of its loop, since a burst would stall.

#include "opsmith/schedules/cpu/matmul/blocking.h"

namespace opsmith::detail {

struct Prefetches {
  Body at_the_start;  // Where the turns are too short to hide them.
  std::function<Body(const Dim& turn)> in_turn;
};

/// After the last block, the next is the first of the next task along `grid`.
Prefetches prefetches_of(const ContractionShape& shape, const SweepBlock& block, const TilePart& part,
                         const std::vector<Dim>& grid, const Machine& machine);

}  // namespace opsmith::detail
