#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Schedules any group, by the first rule that accepts its structure.
LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs);

/// The same by any rule but the contraction's. Each of the rows `tasks` is taken one at a time.
LoopNest schedule_by_rows(const Group& original, const std::vector<Dim>& tasks, const Machine& machine,
                          Knobs& knobs);

}  // namespace opsmith::detail
