#pragma once

#include "opsmith/schedules/knobs.h"
#include "opsmith/schedules/loops.h"
#include "opsmith/schedules/machine.h"

namespace opsmith::detail {

/// Schedules any group, by the first rule that accepts its structure.
LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs);

/// Schedules for sizes that the general one serves badly, each with the `when` that picks it at run time.
std::vector<LoopNest> special_cases(const Group& group, const Machine& machine);

}  // namespace opsmith::detail
