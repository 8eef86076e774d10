#pragma once

#include "opsmith/schedules/ir/knobs.h"
#include "opsmith/schedules/ir/loop_nest.h"
#include "opsmith/schedules/ir/machine.h"

namespace opsmith::detail {

/// Schedules a classified group by the rule for its pattern. Rules read structure and a `Machine`, never a
/// table of shapes.
LoopNest schedule_group(const Group& group, const Machine& machine, Knobs& knobs);

/// The same by any rule but the matmul's, with a task for each point of `task_axes`.
LoopNest schedule_in_tasks(const Group& group, const std::vector<Dim>& task_axes, const Machine& machine,
                           Knobs& knobs);

}  // namespace opsmith::detail
