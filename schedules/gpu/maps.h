#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// A part of a recurrence has no shared memory for a transpose.
LoopNest gpu_map_rule(const Group& group, bool is_part);

}  // namespace opsmith::detail
