#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// A few terms for each result, as over colour channels. They are unrolled, and the lanes run across the
/// results.
LoopNest short_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// A reduction down an outer axis, with a lane for each result.
LoopNest column_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs);

/// Lanes along the reduction axes. It takes anything: where those are not contiguous, the loads become
/// gathers.
LoopNest row_reduction_rule(const Group& group, const Machine& machine, Knobs& knobs);

}  // namespace opsmith::detail
