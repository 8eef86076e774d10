#pragma once

#include "opsmith/schedules/ir/loop_nest.h"

namespace opsmith::detail {

/// Takes any group with reduction axes whose points may come in any order.
LoopNest gpu_reduction_rule(const Group& group);

}  // namespace opsmith::detail
