#pragma once

#include "opsmith/schedules/tiles/cluster.h"

namespace opsmith::detail {

/// What running a cluster block by block saves, in the units of analysis/cost.h. It is negative for a loss.
double gain_of(const Cluster& cluster);

/// Whether the groups also have to be able to run one by one, for when there are more threads than blocks.
/// They need not if a task's blocks follow the threads, or if a block takes only a few microseconds.
bool needs_fallback(const Cluster& cluster);

/// Whether a part's matmul has a B to pack that the blocks of the band share. A task then packs it only once.
bool shares_b(const Cluster& cluster, const Part& part);

}  // namespace opsmith::detail
