#pragma once

#include "opsmith/schedules/loops.h"
#include "opsmith/schedules/machine.h"

namespace opsmith::detail {

/// Schedules any group, by the first rule that accepts its structure.
LoopNest schedule_group(const Group& original, const Machine& machine);

}  // namespace opsmith::detail
