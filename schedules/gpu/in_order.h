#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Each thread takes a row through all of its points in turn: that of a scan, of a scatter's slices, or of
/// terms that may not change places.
LoopNest gpu_in_order_rule(const Group& group);

/// A block takes a row of a scan. Nothing, if the rows are short, or many and side by side in memory.
std::optional<LoopNest> gpu_block_scan_rule(const Group& group);

}  // namespace opsmith::detail
