#pragma once

// Rules for groups whose reduction axes have to be taken in order.

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Every task looks at every update, and applies those that fall in its own part of the result. So no two
/// threads write one element, and repeated indices combine in order.
LoopNest scatter_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// Running totals: a lane for each row where rows are contiguous, and otherwise a row at a time.
LoopNest scan_rule(const Group& group, const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
